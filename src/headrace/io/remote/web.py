"""Web servers. A folder is a page of links at an address that ends with a slash."""

from __future__ import annotations

import base64
import contextlib
import html.parser
import os
import re
import urllib.parse
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from headrace.base.errors import import_extra
from headrace.io.remote.addresses import Url
from headrace.io.remote.faults import RemoteError, ReplyError
from headrace.io.remote.settings import Settings
from headrace.io.remote.store import (
    FOLDER,
    Reply,
    Store,
    Version,
    options_for,
    range_header,
    silence_limit,
    whole_size,
)

_MOST_PAGE_BYTES = 1 << 28
_PROXY_VARIABLES = ("http_proxy", "https_proxy")
_LEFT_AS_GIVEN = "/%:@!$&'()*,;="
# Decoded, these would mean something else in a path.
_STAY_ESCAPED = re.compile("[%?#/]")


class WebStore(Store):
    """HTTP and HTTPS, on the session of fsspec's file system."""

    def __init__(self, settings: Settings) -> None:
        self._cut = import_extra("aiohttp", "remote").ClientPayloadError
        file_system = import_extra("fsspec.implementations.http", "remote").HTTPFileSystem
        options = options_for(file_system, settings)
        options["client_kwargs"] = {
            "timeout": silence_limit(settings),
            # Consulting the environment costs each request a hop to another thread.
            "trust_env": any(name.lower() in _PROXY_VARIABLES for name in os.environ),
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
                return False
            if response.ok:
                return _is_page_of_links(response)
        async with self._page(url):
            return True

    async def entries(self, url: Url) -> dict[str, str]:
        async with self._page(url) as response:
            _require_known_end(response, url)
            page, size = await self._body(response, 0, _MOST_PAGE_BYTES, to_end=True)
            if size > len(page):
                raise RemoteError(f"{url}: Its list of files is over {len(page):,} bytes long.")
            links = _Links(f"{response.url.origin()}{response.url.raw_path}")
        links.feed(page.decode(errors="replace"))
        return links.entries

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
    async def _request(self, url: Url, end: str, headers: dict[str, str]) -> AsyncIterator[Any]:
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
        query = f"?{secret.query}" if secret.query else ""
        address = self._files.encode_url(f"{url.scheme}://{url.host}{path}{query}")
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


class _Links(html.parser.HTMLParser):
    """Collects the links that lead to something directly inside a folder."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self.entries: dict[str, str] = {}
        self._folder = folder

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag != "a":
            return
        with contextlib.suppress(ValueError):
            link = re.split("[?#]", urllib.parse.urljoin(self._folder, dict(attrs).get("href")))[0]
            parent, _, name = link.rstrip("/").rpartition("/")
            if urllib.parse.unquote(f"{parent}/") == urllib.parse.unquote(self._folder):
                name = urllib.parse.unquote(name)
                name = _STAY_ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", name)
                self.entries[name] = FOLDER if link.endswith("/") else self.entries.get(name, "")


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
