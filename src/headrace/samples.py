"""Small synthetic data sets in each field's own file formats, for trying headrace."""

from __future__ import annotations

import importlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import headrace
from headrace.base.storage import building, cache_folder


def sample_data(name: str) -> Path:
    """Write a small synthetic data set, once, and return its folder.

    Nothing is downloaded, and the files are the same on every machine up to rounding. They are
    kept in the cache folder (`HEADRACE_CACHE`), so copy them elsewhere before you change them.

    Args:
        name: A domain, such as `"weather"`, or one of the other names that the manual's page on
            sample data lists.

    Raises:
        ValueError: There is no data set of that name. The message lists those that there are.

    Examples:
        >>> folder = hr.sample_data("images")
        >>> len(hr.images.open(folder, dataset="cifar10"))
        2000
    """
    write = _writer(name)
    folder = cache_folder().absolute() / "samples" / headrace.__version__ / name.replace("/", "-")
    with building(folder):
        if not folder.is_dir():
            _write_whole(folder, write)
    return folder


def sample_writers(domain: str) -> dict[str, Callable[[Path], None]]:
    """The function that writes each of a domain's data sets into a folder, by name."""
    return dict(importlib.import_module(f"headrace.{domain}.generate").SAMPLES)


def _writer(name: str) -> Callable[[Path], None]:
    domain = str(name).partition("/")[0]
    domains = [domain] if domain in headrace._DOMAINS else headrace._DOMAINS
    writers = {key: write for each in domains for key, write in sample_writers(each).items()}
    if name not in writers:
        raise ValueError(
            f"There is no sample data named {name!r}. Choose one of: {', '.join(sorted(writers))}."
        )
    return writers[name]


def _write_whole(folder: Path, write: Callable[[Path], None]) -> None:
    """Make `folder` appear whole or not at all, since its presence is all that is checked later."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=folder.parent)
    except OSError as error:
        raise OSError(
            f"Sample data cannot be written to {folder.parent}: {error.strerror}. "
            "Set HEADRACE_CACHE to a folder that you can write to."
        ) from error
    with scratch:
        partial = Path(scratch.name, folder.name)
        partial.mkdir()
        write(partial)
        if not folder.is_dir():  # Without locks, another rank may have finished first.
            partial.rename(folder)
