"""S3 and Google Cloud Storage, through s3fs and gcsfs."""

from __future__ import annotations

import contextvars
from typing import Any

from headrace.base.errors import import_extra
from headrace.io.remote.addresses import Url
from headrace.io.remote.s3_shortcut import Shortcut, s3_reply
from headrace.io.remote.settings import Settings
from headrace.io.remote.store import (
    FOLDER,
    MOST_REQUESTS,
    Reply,
    Store,
    options_for,
    range_header,
    reply_of,
    silence_limit,
)

# The request that botocore sent last for this task.
_sent: contextvars.ContextVar[Any] = contextvars.ContextVar("sent", default=None)


class _Buckets(Store):
    """fsspec's manual, under "Async", names each method's coroutine with a leading underscore.

    So `_info`, `_ls`, `_call_s3` and `_call` are the public `info`, `ls`, `call_s3` and `call`.
    """

    _files: Any

    async def is_folder(self, url: Url) -> bool:
        return bool((await self._files._info(_name(url)))["type"] == "directory")

    async def entries(self, url: Url) -> dict[str, str]:
        folder = _name(url)
        found = {
            entry["name"][len(folder) :].strip("/"): _mark(entry)
            for entry in await self._files._ls(folder, detail=True)
        }
        found.pop("", None)  # Consoles mark a folder with an empty object of its own name.
        return found


class S3Store(_Buckets):
    """Amazon S3, and whatever speaks its protocol."""

    def __init__(self, settings: Settings) -> None:
        file_system = import_extra("s3fs", "remote").S3FileSystem
        options = options_for(file_system, settings)
        options["config_kwargs"] = {
            "max_pool_connections": MOST_REQUESTS,
            "connect_timeout": settings.timeout,
            "read_timeout": settings.timeout,
            "retries": {"total_max_attempts": 1},
            **(options.get("config_kwargs") or {}),
        }
        self._files = file_system(**options)
        self._files.retries = 1  # Its attempts would multiply the client's.
        self._shortcuts: dict[str, Shortcut | None] = {}

    async def get(self, url: Url, start: int, stop: int) -> Reply:
        shortcut = self._shortcuts.get(url.host)
        if shortcut and (reply := await shortcut.get(url.key, start, stop)):
            return reply
        await self._files.set_session()
        client = await self._files.get_s3(url.host)
        client.meta.events.register("before-send.s3.GetObject", _note_request, "headrace")
        reply = await self._get_through_botocore(url, start, stop)
        if shortcut:
            self._shortcuts[url.host] = None  # It does not serve where botocore does.
        elif url.host not in self._shortcuts and (request := _sent.get()):
            self._shortcuts[url.host] = Shortcut.after(client, request, url.key)
        return reply

    async def _get_through_botocore(self, url: Url, start: int, stop: int) -> Reply:
        response = await self._files._call_s3(
            "get_object", Bucket=url.host, Key=url.key, Range=range_header(start, stop)
        )
        try:
            data = await response["Body"].read()
        finally:
            response["Body"].close()
        return s3_reply(data, response["ResponseMetadata"]["HTTPHeaders"], start, stop)


class GoogleStore(_Buckets):
    """Google Cloud Storage, by its JSON interface."""

    def __init__(self, settings: Settings) -> None:
        file_system = import_extra("gcsfs.core", "remote").GCSFileSystem
        options = {"requests_timeout": silence_limit(settings)}
        self._files = file_system(**options | options_for(file_system, settings))

    async def get(self, url: Url, start: int, stop: int) -> Reply:
        headers, data = await self._files._call(
            "GET", self._files.url(_name(url)), headers={"Range": range_header(start, stop)}
        )
        tag = headers.get("X-Goog-Generation") or headers.get("ETag", "")
        return reply_of(data, headers.get("Content-Range"), tag, start, stop)


def _note_request(request: Any, **_: object) -> None:
    _sent.set(request)


def _mark(entry: dict[str, Any]) -> str:
    if entry["type"] == "directory":
        return FOLDER
    tag = entry.get("generation") or entry.get("ETag", "").strip('"')
    return f"{entry['size']} {tag}" if tag else ""


def _name(url: Url) -> str:
    return f"{url.host}/{url.key}".rstrip("/")
