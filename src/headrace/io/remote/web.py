"""Web servers. A folder is a page of links at an address that ends with a slash."""

from __future__ import annotations

import base64
import contextlib
import urllib.parse
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from headrace.base.errors import import_extra
from headrace.io.remote.addresses import Url
from headrace.io.remote.faults import RemoteError, ReplyError
from headrace.io.remote.pages import IndexPage
from headrace.io.remote.settings import Settings
from headrace.io.remote.store import (
    Reply,
    Store,
    Version,
    has_proxy,
    options_for,
    range_header,
    silence_limit,
    whole_size,
)

_MOST_PAGE_BYTES = 1 << 28
_MOST_PAGES = 10_000
_LEFT_AS_GIVEN = "/%:@!$&'()*,;="


class WebStore(Store):
    """HTTP and HTTPS, on the session of fsspec's file system."""

    def __init__(self, settings: Settings) -> None:
        self._cut = import_extra("aiohttp", "remote").ClientPayloadError
        file_system = import_extra("fsspec.implementations.http", "remote").HTTPFileSystem
        options = options_for(file_system, settings)
        options["client_kwargs"] = {
            "timeout": silence_limit(settings),
            "trust_env": has_proxy(),
            **(options.get("client_kwargs") or {}),
        }
        self._files = file_system(**{**options, "encoded": True})

    async def get(self, url: Url, start: int, stop: int) -> Reply:
        async with self._request(url, "", {"Range": range_header(start, stop)}) as response:
            _require_success(response)
            if _is_page_of_links(response):
                raise ReplyError(status=HTTPStatus.NOT_FOUND)
            tag = response.headers.get("ETag") or response.headers.get("Last-Modified", "")
            is_ranged = response.status == HTTPStatus.PARTIAL_CONTENT
            if is_ranged:
                size = whole_size(response.headers.get("Content-Range", ""), start)
                data, _ = await self._body(response, 0, min(stop, size) - start)
            elif (size := response.content_length) is not None:
                data, _ = await self._body(response, start, min(stop, size))
            else:
                _require_known_end(response, url)
                data, size = await self._body(response, start, stop, to_end=True)
            return Reply(data, Version(size, tag), is_ranged)

    async def is_folder(self, url: Url) -> bool:
        async with self._request(url, "", {"Range": range_header(0, 1)}) as response:
            is_unsure = response.status == HTTPStatus.NOT_FOUND or _ends_with_slash(response)
            if not is_unsure:
                if response.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # It is empty.
                    _require_success(response)
                if response.content_type != "text/html":
                    return False
            elif response.ok:
                return _is_page_of_links(response)
        if not is_unsure:
            return await self._lists_files(url)
        async with self._page(url):
            return True

    async def _lists_files(self, url: Url) -> bool:
        """Whether a page is a folder's index, which some servers send without adding the slash."""
        try:
            return bool(await self.entries(url))
        except ReplyError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False

    async def entries(self, url: Url) -> dict[str, str]:
        async with self._page(url) as response:
            folder = f"{response.url.origin()}{response.url.raw_path}"
            page, room = await self._index_page(response, url, folder, _MOST_PAGE_BYTES)
        found, addresses, seen = page.entries, page.further, {folder}
        for address in addresses:  # It grows.
            if address in seen:
                continue
            seen.add(address)
            path, _, query = address.partition("?")
            if not f"{path}/".startswith(folder):
                raise _incomplete(url, "goes on at a page outside the folder")
            if len(seen) > _MOST_PAGES:
                raise _incomplete(url, f"has over {_MOST_PAGES:,} pages")
            async with self._request(url, f"/{path[len(folder) :]}", {}, query) as response:
                if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                    raise _incomplete(url, "goes on at a page that is missing")
                _require_success(response)
                page, room = await self._index_page(response, url, folder, room)
            found |= {name: mark for name, mark in page.entries.items() if not found.get(name)}
            addresses += page.further
        return found

    async def _index_page(
        self, response: Any, url: Url, folder: str, room: int
    ) -> tuple[IndexPage, int]:
        """A page of at most `room` bytes, and the room that it leaves."""
        _require_known_end(response, url)
        text, size = await self._body(response, 0, room, to_end=True)
        if size > room:
            raise RemoteError(f"{url}: Its list of files is over {_MOST_PAGE_BYTES:,} bytes long.")
        page = IndexPage(folder, f"{response.url.origin()}{response.url.raw_path}")
        page.feed(text.decode(errors="replace"))
        if onward := response.links.get("next"):
            page.further.append(str(onward["url"]))
        return page, room - size

    @contextlib.asynccontextmanager
    async def _page(self, url: Url) -> AsyncIterator[Any]:
        async with self._request(url, "/", {}) as response:
            # Servers that keep their folders' contents to themselves answer in either way.
            is_hidden = response.status == HTTPStatus.FORBIDDEN
            if is_hidden or (response.ok and not _is_page_of_links(response)):
                raise ReplyError(status=HTTPStatus.NOT_FOUND)
            _require_success(response)
            yield response

    @contextlib.asynccontextmanager
    async def _request(
        self, url: Url, end: str, headers: dict[str, str], query: str = ""
    ) -> AsyncIterator[Any]:
        secret = url.secret
        if secret is None:
            raise RemoteError(f"{url}: This stands for a URL with credentials. Give that URL.")
        options = dict(self._files.kwargs)
        options.pop("asynchronous", None)
        # Offsets count the bytes as they are stored.
        headers = {**options.pop("headers", {}), **headers, "Accept-Encoding": "identity"}
        if secret.login:
            user, _, password = secret.login.partition(":")
            login = urllib.parse.unquote_to_bytes(f"{user}:{password}")
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        path = urllib.parse.quote(f"/{url.key}".rstrip("/") + end, _LEFT_AS_GIVEN)
        words = dict.fromkeys(filter(None, f"{secret.query}&{query}".split("&")))
        query = "&".join(words) if query else secret.query
        address = self._files.encode_url(
            f"{url.scheme}://{url.host}{path}{'?' * bool(query)}{query}"
        )
        session = await self._files.set_session()
        async with session.get(address, headers=headers, auto_decompress=False, **options) as reply:
            yield reply

    async def _body(
        self, response: Any, start: int, stop: int, *, to_end: bool = False
    ) -> tuple[bytes, int]:
        """A range of the body, or what came of it before a cut; and how many bytes were read."""
        pieces, position = [], 0
        try:
            while (to_end or position < stop) and (piece := await response.content.readany()):
                if start < position + len(piece) and position < stop:
                    pieces.append(piece[max(0, start - position) : stop - position])
                position += len(piece)
        except self._cut:
            if to_end:
                raise
        return b"".join(pieces), position


def _incomplete(url: Url, why: str) -> RemoteError:
    return RemoteError(
        f"{url}: Its index {why}, so files would be left out. Give a list of the files instead."
    )


def _require_success(response: Any) -> None:
    if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
        wait = response.headers.get("Retry-After", "")
        raise ReplyError(status=response.status, wait=float(wait) if wait.isdecimal() else 0.0)


def _require_known_end(response: Any, url: Url) -> None:
    if response.content_length is None and "Transfer-Encoding" not in response.headers:
        raise RemoteError(
            f"{url}: The server does not say how long its replies are, so one that is cut would "
            "pass for whole. Download the data instead."
        )


def _ends_with_slash(response: Any) -> bool:
    return bool(response.url.path.endswith("/"))


def _is_page_of_links(response: Any) -> bool:
    return _ends_with_slash(response) and bool(response.content_type == "text/html")
