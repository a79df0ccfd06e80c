"""`headrace COMMAND DOMAIN PATH`, with the keywords of that domain's `open` as flags."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import importlib
import inspect
import json
import re
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import ModuleType, NoneType, UnionType
from typing import Any

import numpy.typing as npt

import headrace
from headrace.base.text import printable
from headrace.cli import COMMANDS
from headrace.core.source import Source
from headrace.core.transform import Transform

DOMAINS = tuple(sorted(headrace._DOMAINS))
PREPARED = "prepared"

_OPEN_PREFIX = "open:"
_WORDS = {"true": True, "false": False, "none": None}
_LISTS = {Sequence, list, Collection, Iterable}
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


@dataclasses.dataclass(frozen=True)
class Data:
    """The data that a command line names.

    Attributes:
        path: One path, or a list if several were given.
        options: The keywords of `open` that were given as flags.
    """

    domain: str
    path: str | list[str]
    options: dict[str, Any]

    def open(self, **defaults: Any) -> Source:
        """Open it, with those of `defaults` that its `open` takes and no flag outranks."""
        opener = _opener(self.domain)
        taken = {n: v for n, v in defaults.items() if n in inspect.signature(opener).parameters}
        source: Source = opener(self.path, **{**taken, **self.options})
        return source


def command_parser(command: str) -> argparse.ArgumentParser:
    """A subcommand's parser, with the `--json` flag that they all have."""
    summary = COMMANDS[command]
    parser = argparse.ArgumentParser(
        prog=f"headrace {command}",
        description=f"{summary[0].upper()}{summary[1:]}.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def parse_with_data(
    parser: argparse.ArgumentParser,
    argv: Sequence[str],
    defaults: Mapping[str, Any] | None = None,
    domains: Sequence[str] = DOMAINS,
) -> tuple[argparse.Namespace, Data]:
    """Parse DOMAIN, PATH, the domain's flags and whatever flags `parser` already has.

    Args:
        defaults: Keywords of `open` to use where no flag gives them.
        domains: What DOMAIN may be. `PREPARED` stands for a folder of prepared data.
    """
    defaults = defaults or {}
    parser.add_argument("domain", choices=domains, metavar="DOMAIN", help=", ".join(domains))
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, a folder or a glob")
    parser.epilog = f"Run '{parser.prog} DOMAIN --help' for a domain's options."
    domain = next((word for word in argv if word in domains), None)
    if domain is not None and domain != PREPARED:
        add_open_flags(parser, domain, known=defaults)
    arguments, options = parse_with_options(parser, argv)
    path = arguments.paths[0] if len(arguments.paths) == 1 else arguments.paths
    return arguments, Data(arguments.domain, path, {**defaults, **options})


def add_open_flags(
    parser: argparse.ArgumentParser,
    domain: str,
    *,
    known: Collection[str] = (),
    without: Collection[str] = (),
) -> None:
    """Add a flag for each keyword of a domain's `open`, typed by its annotation.

    Args:
        known: Keywords that the command can do without, even if `open` cannot.
        without: Keywords to leave out.
    """
    opener = _opener(domain)
    helps, hints = _argument_docs(opener), typing.get_type_hints(opener)
    group = parser.add_argument_group(f"{domain} options", "Separate a list's items with commas.")
    for name, parameter in inspect.signature(opener).parameters.items():
        if parameter.kind != parameter.KEYWORD_ONLY or name in without:
            continue
        kinds, items = _kinds(hints[name]), _kinds(hints[name], within={*_LISTS, tuple})
        if items <= {Callable, Transform, NoneType}:  # Code cannot be given as a flag.
            continue
        if Mapping in kinds and Transform in _kinds(hints[name], within={*_LISTS, Mapping}):
            kinds = items = kinds - {Mapping}  # Nor can chains by name, but their number can.
        settings: dict[str, Any] = {
            "dest": _OPEN_PREFIX + name,
            "default": argparse.SUPPRESS,
            "required": parameter.default is parameter.empty and name not in known,
            "help": helps.get(name, "").replace("%", "%%"),
        }
        if kinds - {NoneType} == {bool}:
            settings["action"] = argparse.BooleanOptionalAction
        else:
            settings.update(type=_value_parser(kinds, items), metavar=name.upper())
            if bool in kinds:
                settings.update(nargs="?", const=True)
        group.add_argument("--" + name.replace("_", "-"), **settings)


def parse_with_options(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The command's own arguments, and the keywords of `open` that `add_open_flags` took."""
    arguments = parser.parse_args(_with_negative_values_joined(argv))
    given = [name for name in vars(arguments) if name.startswith(_OPEN_PREFIX)]
    return arguments, {name.removeprefix(_OPEN_PREFIX): vars(arguments).pop(name) for name in given}


def domain_module(domain: str, name: str) -> ModuleType:
    """One of the modules that every domain has under the same name, such as "tools.plot"."""
    return importlib.import_module(f"headrace.{domain}.{name}")


def print_result(as_json: bool, values: Mapping[str, Any], *lines: str) -> None:
    """Put a command's result on stdout, for a script or for a person."""
    print(json.dumps(values, indent=2) if as_json else "\n".join(map(printable, lines)))


def byte_count(text: str) -> int:
    """An argparse type for sizes such as 4G, 1.5GiB or 500MB."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\d+)?) *([kmgt]?)(i?)b?", text.strip().lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 4G; got {text!r}")
    number, prefix, binary = match.groups()
    unit = 1024 ** list(_UNITS).index(prefix) if binary else _UNITS[prefix]
    return int(float(number) * unit)


def _with_negative_values_joined(argv: Sequence[str]) -> list[str]:
    """argparse takes the value in `--latitude -30,30` for a flag."""
    words: list[str] = []
    for word in argv:
        if words and re.fullmatch(r"--[\w-]+", words[-1]) and re.match(r"-\.?\d", word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _opener(domain: str) -> Callable[..., Any]:
    if domain == PREPARED:
        return headrace.open_prepared
    opener: Callable[..., Any] = importlib.import_module(f"headrace.{domain}").open
    return opener


def _kinds(hint: Any, within: Collection[Any] = ()) -> set[Any]:
    """The classes that a type hint allows. Containers `within` give those of their items."""
    if hint == npt.DTypeLike:
        return {str}
    origin = typing.get_origin(hint)
    if origin in (typing.Union, UnionType, *within):
        return {kind for each in typing.get_args(hint) for kind in _kinds(each, within)}
    return {origin or hint}


def _value_parser(kinds: set[Any], items: set[Any]) -> Callable[[str], Any]:
    """Read a flag's text as one of `kinds`, whose single values or list items are of `items`."""
    is_text = items.isdisjoint({int, float, bool, Any})
    takes_list = not kinds.isdisjoint({*_LISTS, tuple})
    only_list = kinds <= {*_LISTS, NoneType}

    def item(text: str) -> Any:
        return text if is_text else _literal(text)

    def value(text: str) -> Any:
        if text.lower() == "none" and NoneType in kinds:
            return None
        if Mapping in kinds and (str not in kinds or "=" in text):
            pairs = (part.partition("=") for part in text.split(","))
            return {name.strip(): _literal(setting) for name, _, setting in pairs}
        if only_list or (takes_list and "," in text):
            return tuple(item(part.strip()) for part in text.split(",") if part.strip())
        return item(text)

    return value


def _literal(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
    return value if isinstance(value, int | float) else text


def _argument_docs(function: Callable[..., Any]) -> dict[str, str]:
    """The text for each name in a docstring's "Args:" sections, which may have titles."""
    docstring = inspect.getdoc(function) or ""
    section = "\n".join(re.findall(r"^Args:.*((?:\n(?: .*)?$)*)", docstring, re.MULTILINE))
    entries = re.findall(r"^ {4}(\w[\w, ]*): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {
        name.strip(): " ".join(text.split()) for names, text in entries for name in names.split(",")
    }
