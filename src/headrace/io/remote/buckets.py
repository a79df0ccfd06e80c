"""S3 and Google Cloud Storage, through s3fs and gcsfs."""

from __future__ import annotations

import contextvars
import gzip
from http import HTTPStatus
from typing import Any

from headrace.base.errors import import_extra
from headrace.io.remote.addresses import Url
from headrace.io.remote.faults import fault_of
from headrace.io.remote.s3_shortcut import Shortcut, s3_reply
from headrace.io.remote.settings import Settings
from headrace.io.remote.store import (
    FOLDER,
    MOST_REQUESTS,
    Reply,
    Store,
    has_proxy,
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
        options = {"requests_timeout": silence_limit(settings)} | options_for(file_system, settings)
        session = options.get("session_kwargs") or {}
        options["session_kwargs"] = {
            "trust_env": has_proxy(),
            **session,
            # Google then inflates an object that is stored with gzip encoding, and sends it whole.
            "headers": {**dict(session.get("headers") or {}), "Accept-Encoding": "identity"},
            "auto_decompress": False,
        }
        self._files = file_system(**options)

    async def get(self, url: Url, start: int, stop: int) -> Reply:
        address = self._files.url(_name(url))
        try:
            wanted = {"Range": range_header(start, stop)}
            headers, data = await self._files._call("GET", address, headers=wanted)
            is_gzip_piece = headers.get("Content-Encoding") == "gzip" and "Content-Range" in headers
        except Exception as error:
            is_beyond = fault_of(error).status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            if not (is_gzip_piece := is_beyond and start > 0):
                raise
        # One that is marked "no-transform" comes as it is stored, and ranges count those bytes.
        if is_gzip_piece:
            headers, data = await self._files._call("GET", address)
        if headers.get("Content-Encoding") == "gzip":
            data = gzip.decompress(data)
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
