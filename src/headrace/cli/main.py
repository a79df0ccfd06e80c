"""Picks the subcommand, and turns expected errors into one message and an exit status.

A subcommand is a module here with `main(argv)`, which returns the exit status or None for 0. It
is imported only when chosen, which keeps `--help` quick.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

import headrace
from headrace.base.errors import DataError
from headrace.base.text import printable
from headrace.cli import COMMANDS

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="headrace",
        description="Raw scientific and sensor files to training batches.",
        epilog="Run 'headrace COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"headrace {headrace.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    parser.parse_args(argv[:1] or ["--help"])
    return _run(argv[0], argv[1:])


def print_remark(text: str) -> None:
    """Put one line on stderr."""
    print(printable(text), file=sys.stderr)


def _run(command: str, argv: Sequence[str]) -> int:
    from headrace.io.remote.faults import RemoteError

    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a letter.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            words = [_without_credentials(word) for word in argv]
            return importlib.import_module(f"headrace.cli.{command}").main(words) or 0
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (DataError, RemoteError, ValueError, ImportError, OSError) as error:
        if os.environ.get("HEADRACE_TRACEBACK"):
            raise
        print_remark(f"headrace {command}: {error}")
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _without_credentials(word: str) -> str:
    """Commands print and store their arguments, so a URL's secrets are taken out first."""
    from headrace.io.remote.addresses import is_remote, to_url

    flag, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
    return f"{flag}{equals}{to_url(value)}" if is_remote(value) else word


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    print_remark(f"warning: {message}")
