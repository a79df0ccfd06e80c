import hashlib
import http.server
import io
import json
import stat
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace.cli.main import main
from headrace.datasets import unpack
from headrace.datasets.download import PublishedFile, download

CONTENT = np.random.default_rng(0).bytes(30_000)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.requests.append(wanted)
        start = int(wanted[6:-1]) if wanted and server.ranges else 0
        status = 416 if start and start >= len(server.body) else 206 if start else server.status
        body = server.body[start:]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.most])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=CONTENT, status=200, ranges=True, most=None, requests=[])
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def published(server, body=CONTENT, name="data.bin", **options):
    server.body = body
    url = f"http://127.0.0.1:{server.server_port}/{name}"
    return PublishedFile(name, url, hashlib.md5(body).hexdigest(), **options)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, **attributes):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for attribute, value in attributes.items():
                setattr(member, attribute, value)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def files_below(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return sorted(str(path.relative_to(folder)) for path in found)


def test_a_file_is_fetched_once_even_by_many_callers(server, tmp_path):
    archive = published(server, folder="raw")
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: download([archive], tmp_path), range(4)))
    assert sorted(results) == [[], [], [], ["data.bin"]]
    assert (tmp_path / "raw/data.bin").read_bytes() == CONTENT
    assert server.requests == [None]


def test_a_dropped_connection_resumes(server, tmp_path):
    server.most = 7000
    download([published(server)], tmp_path)
    assert server.requests == [None, *(f"bytes={n}-" for n in range(7000, 30_000, 7000))]
    assert files_below(tmp_path) == ["data.bin"]


@pytest.mark.parametrize(
    ("left", "ranges", "requests"),
    [
        (CONTENT[:100], True, ["bytes=100-"]),
        (CONTENT[:100], False, ["bytes=100-"]),
        (CONTENT, True, ["bytes=30000-"]),
        (b"wrong", True, ["bytes=5-", None]),
    ],
    ids=["part", "no ranges", "whole", "stale"],
)
def test_an_earlier_run_is_continued(server, tmp_path, left, ranges, requests):
    (tmp_path / ".data.bin.partial").write_bytes(left)
    server.ranges = ranges
    download([published(server)], tmp_path)
    assert (tmp_path / "data.bin").read_bytes() == CONTENT
    assert server.requests == requests


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": b"", "status": 202}, r"empty reply \(HTTP 202\).*in a browser"),
        ({"body": b"<html>Sign in</html>"}, "20 bytes with the MD5 sum"),
        ({"status": 404}, "answered 404"),
        ({"most": 0}, "connection failed"),
        ({"most": 10, "ranges": False}, "closed after 10 of 30,000"),
    ],
)
def test_a_failed_transfer_is_explained(server, tmp_path, fault, message):
    archive = published(server)
    vars(server).update(fault)
    with pytest.raises(hr.DataError, match=message):
        download([archive], tmp_path)
    assert not (tmp_path / "data.bin").exists()


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar.gz", tarred)])
def test_unpacking_keeps_what_is_there(server, tmp_path, name, pack):
    body = pack({"Train/0/1.bin": b"one", "notes.txt": b"new", "__MACOSX/._x": b""})
    archive = published(server, body, name, creates="Train")
    (tmp_path / "notes.txt").write_bytes(b"mine")
    download([archive], tmp_path)
    assert files_below(tmp_path) == ["Train/0/1.bin", name, "notes.txt"]
    assert (tmp_path / "notes.txt").read_bytes() == b"mine"
    (tmp_path / name).unlink()
    assert download([archive], tmp_path) == []


def test_inner_archives(server, tmp_path):
    body = zipped({"cat.zip": zipped({"cat/1": b""}), "dog.tar.gz": tarred({"1": b"", "2": b""})})
    archive = published(server, body, "a.zip", creates="all", unpack_into="all", nested=True)
    download([archive], tmp_path)
    assert files_below(tmp_path) == ["a.zip", "all/cat/1", "all/dog/1", "all/dog/2"]


def test_fetching_by_hand(server, tmp_path):
    body = zipped({"cars/1.dat": b""})
    archive = published(server, body, "a.zip", creates="cars", folder="set", by_hand=True)
    with pytest.raises(hr.DataError, match="by hand.*a.zip"):
        download([archive], tmp_path)
    (tmp_path / "a.zip").write_bytes(body[:-1])
    with pytest.raises(hr.DataError, match="MD5"):
        download([archive], tmp_path)
    (tmp_path / "a.zip").write_bytes(body)
    download([archive], tmp_path)
    assert files_below(tmp_path) == ["a.zip", "set/cars/1.dat"]
    assert server.requests == []


def test_unsafe_and_damaged_archives_leave_nothing(server, tmp_path):
    link = zipfile.ZipInfo("top/link")
    link.external_attr = stat.S_IFLNK << 16
    cases = [
        ("a.zip", zipped({"top/1": b"", "../../out": b""}), "outside"),
        ("b.zip", zipped({"top/1": b"", link: b".."}), "link"),
        ("c.zip", zipped({"top/1": CONTENT})[:-30], "cannot be unpacked"),
        ("d.tar.gz", tarred({"top/1": b"", str(tmp_path / "out"): b""}), "outside"),
        ("e.tar.gz", tarred({"top/1": b""}, type=tarfile.SYMTYPE, linkname=".."), "link"),
        ("f.tar.gz", tarred({"top/1": CONTENT})[:9000], "cannot be unpacked"),
    ]
    for name, body, message in cases:
        with pytest.raises(hr.DataError, match=message):
            download([published(server, body, name, creates="top")], tmp_path / "root")
    assert files_below(tmp_path) == [f"root/{name}" for name, _, _ in cases]


def test_a_member_larger_than_the_disk_is_refused(tmp_path):
    member = tarfile.TarInfo("huge")
    member.size = 2**60
    (tmp_path / "a.tar").write_bytes(member.tobuf())
    with pytest.raises(hr.DataError, match="no room"):
        unpack.unpack(tmp_path / "a.tar", tmp_path / "out")


def test_the_command(server, tmp_path, monkeypatch, capsys):
    assert main(["download", "events", "--list"]) == 0
    assert "by hand" in capsys.readouterr().out
    monkeypatch.setattr(
        "headrace.events.datasets.downloads.ARCHIVES", {"nmnist": [published(server)]}
    )
    assert main(["download", "events", str(tmp_path), "--dataset", "nmnist", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"path": str(tmp_path), "added": ["data.bin"]}
    assert main(["download", "events", str(tmp_path), "--dataset", "mnist"]) == 1
    assert "Did you mean 'nmnist'" in capsys.readouterr().err
