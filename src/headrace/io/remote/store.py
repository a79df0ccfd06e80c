"""The three questions that every kind of store answers."""

from __future__ import annotations

import abc
import os
import re
from typing import Any, NamedTuple

from headrace.base.errors import import_extra
from headrace.io.remote.addresses import Url
from headrace.io.remote.faults import ReplyError
from headrace.io.remote.settings import Settings

MOST_REQUESTS = 64
FOLDER = "/"

_CONTENT_RANGE = re.compile(r"bytes ([0-9]+)-[0-9]+/([0-9]+)")


class Version(NamedTuple):
    """One state of a file.

    Attributes:
        tag: Its ETag, generation or date; "" if the server gives none.
    """

    size: int
    tag: str


class Reply(NamedTuple):
    """Bytes from the offset that was asked for.

    Attributes:
        is_ranged: False if the server sent the file from its start.
    """

    data: bytes
    version: Version
    is_ranged: bool = True


class Store(abc.ABC):
    """One of fsspec's file systems. Its methods run on the client's event loop, and do not retry.

    fsspec's `cat_file` is not used: it does not tell which version of a file the bytes are from,
    nor whether the server heeded the range.
    """

    @abc.abstractmethod
    def __init__(self, settings: Settings) -> None: ...

    @abc.abstractmethod
    async def get(self, url: Url, start: int, stop: int) -> Reply:
        """The bytes from `start` up to `stop`, or the first of them."""

    @abc.abstractmethod
    async def is_folder(self, url: Url) -> bool:
        """True for a folder and False for a file. For neither, it raises."""

    @abc.abstractmethod
    async def entries(self, url: Url) -> dict[str, str]:
        """By name, for each thing in a folder: `FOLDER`, or its version if known, or else ""."""


def options_for(file_system: Any, settings: Settings) -> dict[str, Any]:
    """A file system's keywords: those in fsspec's own configuration, then the user's."""
    config = import_extra("fsspec.config", "remote")
    options = config.apply_config(file_system, dict(settings.storage_options))
    return {
        **options,
        "asynchronous": True,
        "skip_instance_cache": True,
        "use_listings_cache": False,
    }


def has_proxy() -> bool:
    """aiohttp's `trust_env`. Consulting the environment costs each request a hop to a thread."""
    return any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ)


def silence_limit(settings: Settings) -> Any:
    """aiohttp's timeout. A slow transfer that keeps moving is never cut off."""
    aiohttp = import_extra("aiohttp", "remote")
    return aiohttp.ClientTimeout(sock_connect=settings.timeout, sock_read=settings.timeout)


def range_header(start: int, stop: int) -> str:
    """HTTP counts the last byte in."""
    return f"bytes={start}-{stop - 1}"


def whole_size(content_range: str, start: int) -> int:
    """The file's size, from the Content-Range of a reply that should begin at `start`."""
    match = _CONTENT_RANGE.fullmatch(content_range)
    if match is None or int(match[1]) != start:
        raise ReplyError("the server sent another range than was asked for")
    return int(match[2])


def reply_of(data: bytes, content_range: str | None, tag: str, start: int, stop: int) -> Reply:
    """The reply for a body that has been read to its end."""
    if content_range is None:
        return Reply(data[start:stop], Version(len(data), tag), is_ranged=False)
    return Reply(data[: stop - start], Version(whole_size(content_range, start), tag))
