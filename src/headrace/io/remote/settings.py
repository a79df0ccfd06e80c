"""How each store is reached. Settings may hold credentials, so they live in memory alone."""

from __future__ import annotations

import dataclasses
import functools
import os
import uuid
from collections.abc import Mapping
from typing import Any

from headrace.base import inherited, storage
from headrace.base.checks import check_int, check_number
from headrace.base.types import PathLike

SCHEMES = ("s3://", "gs://", "https://", "http://")

_RETRIES = 10
_TIMEOUT_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """What `configure_remote` was given.

    Attributes:
        prefix: Ends with a slash.
        identity: Equal in copies, which therefore share connections.
    """

    prefix: str = ""
    storage_options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    cache_bytes: int = 0
    cache_directory: str | None = None
    retries: int = _RETRIES
    timeout: float = _TIMEOUT_SECONDS
    identity: str = ""

    @property
    def cache_location(self) -> str:
        """The disk cache's folder on this machine."""
        return self.cache_directory or str(storage.cache_folder() / "remote")


_DEFAULTS = Settings()
_configured: dict[str, Settings] = {}
_inherited: dict[str, Settings] = {}


def configure_remote(
    prefix: str,
    *,
    storage_options: Mapping[str, Any] | None = None,
    cache_bytes: float = 0,
    cache_directory: PathLike | None = None,
    retries: int = _RETRIES,
    timeout: float = _TIMEOUT_SECONDS,
) -> None:
    """Say how to reach the files at or below `prefix`, in place of any earlier call for it.

    The longest matching prefix counts, alone. A pickled source takes its settings along.

    Args:
        prefix: Such as "s3://", "gs://bucket" or "https://example.org/data".
        storage_options: Keywords for fsspec's file system: keys, an endpoint, headers.
        cache_bytes: Keep up to this much of what is fetched on a local disk. 0 keeps nothing.
        cache_directory: Where to keep it. By default in `remote`, in headrace's cache folder.
        retries: How often a request that meets a passing fault is made again.
        timeout: Seconds of silence after which a request has failed.

    Examples:
        This reads a public bucket without credentials, and keeps up to 50 GB of it on disk.

        >>> hr.configure_remote("s3://example", storage_options={"anon": True}, cache_bytes=50e9)
    """
    if not isinstance(prefix, str) or not prefix.startswith(SCHEMES):
        raise ValueError(f"The prefix must start with one of {', '.join(SCHEMES)}.")
    if "?" in prefix or "@" in prefix.split("/")[2]:
        raise ValueError("Give the prefix without a query, a user name or a password.")
    if not isinstance(storage_options, Mapping | None):
        raise ValueError(f"storage_options must be a dict; got {type(storage_options).__name__}.")
    size = int(check_number("cache_bytes", cache_bytes, 0))
    if cache_directory is not None:
        if not size or "://" in str(cache_directory):
            raise ValueError("cache_directory must be a local folder, and needs cache_bytes.")
        cache_directory = os.path.abspath(os.path.expanduser(cache_directory))
    prefix = prefix.removesuffix("/") + "/"
    _configured[prefix] = Settings(
        prefix,
        dict(storage_options or {}),
        size,
        cache_directory,
        check_int("retries", retries, 0),
        check_number("timeout", timeout, 0.001),
        uuid.uuid4().hex,
    )


def settings_at(location: str) -> Settings:
    """The settings for a URL that has no user name."""
    known = {**_inherited, **_configured}
    matching = [prefix for prefix in known if f"{location}/".startswith(prefix)]
    return known[max(matching, key=len)] if matching else _DEFAULTS


def inherit(settings: Settings) -> None:
    """Take on another process's settings. This one's own for the same prefix outrank them."""
    if settings.prefix:
        _inherited[settings.prefix] = settings


inherited.sources.append(
    lambda: [functools.partial(inherit, each) for each in {**_inherited, **_configured}.values()]
)
