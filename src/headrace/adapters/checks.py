"""What the adapters ask of their caller."""

from __future__ import annotations

import sys
from typing import Any

from headrace.loader.loader import Loader


def check_loader(loader: object, framework: str) -> None:
    """Accept a loader that delivers that framework's arrays."""
    if not isinstance(loader, Loader):
        raise ValueError(f"This adapter takes a hr.Loader, not {type(loader).__name__}.")
    if loader.framework != framework:
        raise ValueError(
            f"Build the loader with framework={framework!r} for this adapter, "
            f"not {loader.framework!r}."
        )


def already_imported(name: str) -> Any:
    """A module that the caller has imported. Ours might come before its settings are made."""
    if sys.modules.get(name) is None:
        raise ImportError(f"Import {name} before calling this adapter; headrace never imports it.")
    return sys.modules[name]
