"""Indexes of several pages, and Google's proxies and encodings."""

import gzip
import re

import pytest

import headrace as hr
from headrace.io import paths
from headrace.io.files import File
from headrace.io.remote import web as web_store
from tests.remote import servers
from tests.remote.support import write_bytes

pytestmark = pytest.mark.slow


class Paged(servers.GoogleHandler):
    """Answers with `server.pages`, which are (text, headers) by address."""

    def answer(self, name, query):
        if self.path in self.server.pages:
            text, headers = self.server.pages[self.path]
            self.send(200, text.encode(), {"Content-Type": "text/html", **headers})
        else:
            self.send(404)


def listed(pages):
    with servers.WebServer(None, Paged) as server:
        server.pages = pages
        return [entry.name for entry in paths.list_folder(paths.resolve(f"{server.url}/d"))]


@pytest.mark.parametrize(
    ("link", "headers", "address"),
    [
        ('<a rel="next" href="?x=2"></a>', {}, "/d/?x=2"),
        ('<link rel="next" href="more/2.html">', {}, "/d/more/2.html"),
        ('<a rel="nofollow next" href="2.html">2</a>', {}, "/d/2.html"),
        ('<a href="/d/?sort=name&amp;page=2">2</a>', {}, "/d/?sort=name&page=2"),
        ('<a href="?x=2"><b>Next</b></a>', {}, "/d/?x=2"),
        ("", {"Link": '<?x=2>; rel="next"'}, "/d/?x=2"),
    ],
)
def test_every_page_of_an_index_is_read(link, headers, address):
    first = f'<a href="a">a</a> <a href="?C=N">Name</a> <a href="next/">next</a> {link}'
    last = f'<a href="/d/b">b</a> <a rel="next" href="{address}">Again</a>'
    assert listed({"/d/": (first, headers), address: (last, {})}) == ["a", "b", "next"]


@pytest.mark.parametrize(
    ("target", "why"), [("/other/", "outside"), ("?page=9", "missing"), ("?page=1", "over 3 pages")]
)
def test_an_index_that_cannot_be_read_to_its_end_is_refused(monkeypatch, target, why):
    monkeypatch.setattr(web_store, "_MOST_PAGES", 3)
    pages = {f"/d/?page={n}": (f'<a href="?page={n + 1}"></a>', {}) for n in range(5)}
    with pytest.raises(hr.RemoteError, match=f"{why}.*files would be left out"):
        listed({"/d/": (f'<a rel="next" href="{target}"></a>', {}), **pages})


class Proxy(servers.GoogleHandler):
    def answer(self, name, query):
        super().answer(re.sub("^http://[^/]*", "", name), query)


def test_google_is_reached_through_the_proxy_of_the_environment(google, bucket, monkeypatch):
    write_bytes(bucket / "a", 100)
    with servers.WebServer(bucket.parent, Proxy) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        assert File("gs://bucket/a").head(100) == (bucket / "a").read_bytes()
    assert google.requests == 0


class Zipped(servers.GoogleHandler):
    """Its files are objects stored with gzip encoding."""

    def send_file(self, path):
        if self.server.transcodes and "gzip" not in self.headers["Accept-Encoding"]:
            self.send(200, gzip.decompress(path.read_bytes()), {"ETag": "1"})
        else:
            super().send_file(path)

    def send(self, status, body=b"", headers=None):
        is_stored = status < 300 and (headers or {}).get("ETag", "1") != "1"
        super().send(
            status, body, {**(headers or {}), **({"Content-Encoding": "gzip"} if is_stored else {})}
        )


@pytest.mark.parametrize("transcodes", [True, False])
def test_a_google_object_stored_with_gzip_encoding(bucket, transcodes):
    content = bytes(range(251)) * 4000
    (bucket / "a").write_bytes(gzip.compress(content))
    with servers.WebServer(bucket.parent, Zipped) as server:
        server.transcodes = transcodes
        hr.configure_remote("gs://", storage_options={"token": "anon", "endpoint_url": server.url})
        file = File("gs://bucket/a")
        assert file.read(900_000, 9).tobytes() == content[900_000:900_009]
        assert file.read().tobytes() == content
