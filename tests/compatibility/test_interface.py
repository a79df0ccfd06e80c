"""The public interface is frozen, and the domains use its words alike."""

import inspect
from pathlib import Path

import pytest

import headrace as hr
from tests.compatibility import interface

REQUIRED = {"events": {"dataset": "nmnist"}, "images": {"dataset": "cifar100"}}


def keywords(domain):
    return inspect.signature(getattr(hr, domain).open).parameters.values()


def test_names_signatures_and_flags_are_those_that_were_released(tmp_path):
    frozen = Path(__file__).with_name("interface.txt").read_text().splitlines()
    assert list(interface.lines(tmp_path)) == frozen


@pytest.mark.parametrize("domain", hr._DOMAINS)
def test_every_open_takes_a_path_and_then_keywords(domain):
    path, *rest = keywords(domain)
    assert path.name == "path"
    assert all(keyword.kind == keyword.KEYWORD_ONLY for keyword in rest)
    assert {"dtype", "layout"} <= {keyword.name for keyword in rest}


@pytest.mark.parametrize("domain", hr._DOMAINS)
def test_no_switch_takes_a_word_for_on(domain, tmp_path):
    switches = [k.name for k in keywords(domain) if k.annotation in ("bool", "bool | None")]
    assert switches
    for name in switches:
        with pytest.raises(ValueError, match=f"{name} must be True or False; got 'false'"):
            getattr(hr, domain).open(tmp_path, **REQUIRED.get(domain, {}), **{name: "false"})
