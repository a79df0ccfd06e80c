"""After a bucket's first reply, requests pass botocore's client by."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import headrace as hr
from headrace.io.files import MissingFileError, read_file
from headrace.io.remote import s3_shortcut
from headrace.io.remote.buckets import S3Store
from tests.remote import servers
from tests.remote.support import write_bytes

pytestmark = pytest.mark.slow

SIZE = 1000


@pytest.fixture
def long_ways(monkeypatch):
    """The keys that were fetched through botocore's client."""
    keys, get = [], S3Store._get_through_botocore

    def noting(store, url, start, stop):
        keys.append(url.key)
        return get(store, url, start, stop)

    monkeypatch.setattr(S3Store, "_get_through_botocore", noting)
    return keys


@pytest.mark.heavy
def test_a_real_server_accepts_the_signature_for_any_key(bucket, s3, long_ways):
    for name in ("a b/é.bin", "plain", "x+y=z&w", "100%25~", "a b/(1),;@$!'"):
        (bucket / name).parent.mkdir(exist_ok=True)
        data = write_bytes(bucket / name, SIZE + len(name))
        assert read_file(f"s3://bucket/{name}", 2 * SIZE) == data
    with pytest.raises(MissingFileError):
        read_file("s3://bucket/absent", SIZE)
    assert long_ways == ["a b/é.bin"]


@pytest.mark.parametrize("anonymous", [False, True])
def test_it_sends_what_botocore_would(bucket, web, monkeypatch, long_ways, anonymous):
    sent, answer = [], servers._WebHandler.answer
    monkeypatch.setattr(
        servers._WebHandler, "answer", lambda h, *rest: sent.append(h.headers) or answer(h, *rest)
    )
    who = {"anon": True} if anonymous else {"token": "made-up-token"}
    options = {**servers.s3_options(web.url), **who, "requester_pays": True}
    hr.configure_remote("s3://", storage_options=options)
    data = write_bytes(bucket / "file", SIZE)
    assert [read_file("s3://bucket/file", SIZE) for _ in range(2)] == [data, data]
    assert len(long_ways) == 1
    first, second = ({n.lower(): v for n, v in h.items() if "sdk" not in n} for h in sent)
    assert first.keys() == second.keys()
    assert {n for n in first if first[n] != second[n]} <= {"authorization", "x-amz-date"}
    assert ("authorization" in second) != anonymous


def test_a_refusal_is_left_to_botocore_from_then_on(bucket, web, long_ways):
    hr.configure_remote("s3://", storage_options=servers.s3_options(web.url))
    data = write_bytes(bucket / "file", SIZE)
    web.fail_with(None, None, 403)
    assert [read_file("s3://bucket/file", SIZE) for _ in range(4)] == [data] * 4
    assert (len(long_ways), web.requests) == (3, 5)


@pytest.mark.parametrize("lost", ["session", "credentials"])
def test_botocore_takes_over_if_its_insides_have_changed(bucket, web, monkeypatch, long_ways, lost):
    after = s3_shortcut.Shortcut.after
    monkeypatch.setattr(
        s3_shortcut.Shortcut, "after", lambda *given: replace(after(*given), **{lost: object()})
    )
    hr.configure_remote("s3://", storage_options=servers.s3_options(web.url))
    data = write_bytes(bucket / "file", SIZE)
    assert [read_file("s3://bucket/file", SIZE) for _ in range(3)] == [data] * 3
    assert (len(long_ways), web.requests) == (3, 3)


def test_there_is_no_shortcut_from_a_client_of_another_kind():
    request = SimpleNamespace(headers={}, url="http://127.0.0.1/bucket/file")
    assert s3_shortcut.Shortcut.after(object(), request, "file") is None


@pytest.mark.parametrize(
    ("checksum", "fits"), [("y/Q5Jg==", True), ("y/Q5Jw==", False), ("AAAAAA==-3", True)]
)
def test_a_whole_object_must_fit_its_checksum(checksum, fits):
    assert s3_shortcut._fits_checksum(b"123456789", {"x-amz-checksum-crc32": checksum}) == fits
