"""Every public name is in the manual's reference, with an example that runs."""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from tests.test_docs import marks_for

REFERENCE = "".join(page.read_text() for page in Path(__file__).parents[1].glob("docs/reference/*"))


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from public(value)
        else:
            yield f"{module.__name__}.{name}", value


def examples(name, value):
    """Those of a function, or of a class and its methods."""
    found = doctest.DocTestFinder().find(value, name, globs={"hr": hr, "np": np})
    return [test for test in found if test.examples]


def case(test):
    code = "".join(example.source for example in test.examples)
    return pytest.param(test, id=test.name, marks=marks_for(code))


PUBLIC = dict(public(hr))
# The classes of the sources that `open` returns are in the reference, though they are not exported.
SHOWN = {name: pkgutil.resolve_name(name) for name in re.findall(r"^::: (\S+)", REFERENCE, re.M)}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_in_the_reference_with_an_example(name):
    assert name in SHOWN
    assert ">>> " in PUBLIC[name].__doc__


@pytest.mark.parametrize(
    "test", [case(test) for pair in (SHOWN | PUBLIC).items() for test in examples(*pair)]
)
def test_the_example_prints_what_it_shows(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append).failed, "".join(report)
