"""The public interface as text: python -m tests.compatibility.interface > .../interface.txt

Write it again only to add to it. A line that changes or goes breaks somebody's program.
"""

import contextlib
import inspect
import io
import re
import tempfile
from pathlib import Path

import headrace as hr
from headrace.cli.main import COMMANDS, main
from headrace.core.cache import Cache
from headrace.core.request import Context
from headrace.loader.report import Report
from tests.compatibility.write import arrays, sources

CONTEXT_METHODS = ("parallel", "record", "scratch", "stage")
SHARED_BASES = (hr.Source, hr.Transform, hr.events.EventTransform, Exception, OSError)


def signature(function):
    """Names, kinds and defaults. Annotations may be refined."""
    try:
        found = inspect.signature(function)
    except ValueError:  # An exception with no constructor of its own.
        return ""
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(title, value):
    """The public attributes of a class or instance, without those of the `SHARED_BASES`."""
    kind = value if inspect.isclass(value) else type(value)
    bases = [base for base in kind.__mro__[1:] if base in SHARED_BASES]
    inherited = {name for base in bases for name in dir(base)}
    # A dataclass's fields are in its signature.
    inherited |= set(getattr(kind, "__dataclass_fields__", ()))
    for name in dir(value):
        if not name.startswith("_") and name not in inherited:
            member = inspect.getattr_static(value, name)
            is_method = inspect.isroutine(member)
            yield f"{title}.{name}{signature(getattr(kind, name)) if is_method else ''}"


def exports(module):
    for name in module.__all__:
        value, title = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from exports(value)
            continue
        yield title + signature(value)
        if inspect.isclass(value):
            yield from members(title, value)


def flags(command):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return " ".join(re.findall(r"^  (--[\w-]+)", text.getvalue(), re.MULTILINE))


def lines(folder):
    yield from exports(hr)
    yield from (f"loader.{name}" for name in vars(hr.Loader(arrays(), 1)) if name[0] != "_")
    yield f"loader.report() {' '.join(Report.__dataclass_fields__)}"
    yield from members("loader.report()", Report)
    for name in CONTEXT_METHODS:
        yield f"request.context.{name}{signature(getattr(Context, name))}"
    yield f"request.context.cache.get{signature(Cache.get)}"
    for name, source in sources(folder).items():
        if name in hr._DOMAINS:
            own = members(f"{name} source", source if name == "images" else source.base)
            # `source` is the next one down in a chain of wrappers.
            yield from (line for line in own if not line.endswith(".source"))
    yield from (f"headrace {command} {flags(command)}" for command in COMMANDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as raw:
        print(*lines(Path(raw)), sep="\n")
