"""A web server's index of a folder, which may run over several pages."""

from __future__ import annotations

import contextlib
import html.parser
import re
import urllib.parse

from headrace.io.remote.store import FOLDER

# Decoded, these would mean something else in a path.
_STAY_ESCAPED = re.compile("[%?#/]")
_PAGING_QUERY = re.compile(
    r"(^|[&;])(p|pg|start|skip|from|\w*(page|offset|marker|cursor|after|continuation)[\w-]*)=", re.I
)
_ONWARD_TEXT = re.compile(r"\b(next|more)\b|[>»›→]", re.I)


class IndexPage(html.parser.HTMLParser):
    """Sorts the links of the page at `address`, which lists `folder`.

    Attributes:
        entries: What lies directly inside the folder, as `Store.entries` gives it.
        further: The addresses of other pages of the index.
    """

    def __init__(self, folder: str, address: str) -> None:
        super().__init__()
        self.entries: dict[str, str] = {}
        self.further: list[str] = []
        self._folder, self._address = urllib.parse.unquote(folder), address
        self._other_view = ""  # The open link's address, if it shows this folder another way.
        self._entry = ""  # The name that the open link leads to, if it is inside the folder.

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("a", "link"):
            with contextlib.suppress(ValueError):
                self._add(tag, dict(attrs))

    def handle_data(self, data: str) -> None:
        if self._other_view and _ONWARD_TEXT.search(data):
            self.further.append(self._other_view)
        elif self._entry and data.strip().endswith("/"):  # Some servers mark folders only so.
            self.entries[self._entry] = FOLDER

    def handle_endtag(self, tag: str) -> None:
        if tag == "a":
            self._other_view = self._entry = ""

    def _add(self, tag: str, attributes: dict[str, str | None]) -> None:
        address = urllib.parse.urljoin(self._address, attributes.get("href")).partition("#")[0]
        link, _, query = address.partition("?")
        parent, _, name = link.rstrip("/").rpartition("/")
        self._other_view = self._entry = ""
        if "next" in (attributes.get("rel") or "").lower().split():
            self.further.append(address)
        elif tag != "a":
            return
        elif query and urllib.parse.unquote(f"{parent}/{name}/") == self._folder:
            self._other_view = address
            if _PAGING_QUERY.search(query):
                self.further.append(address)
        elif urllib.parse.unquote(f"{parent}/") == self._folder:
            name = urllib.parse.unquote(name)
            name = _STAY_ESCAPED.sub(lambda match: f"%{ord(match[0]):02X}", name)
            self.entries[name] = FOLDER if link.endswith("/") else self.entries.get(name, "")
            self._entry = name
