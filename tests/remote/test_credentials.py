"""Credentials reach the server, other processes that are handed a source, and nothing else."""

import base64
import json
import logging
import multiprocessing
import pickle
import subprocess
import sys
import traceback

import pytest

import headrace as hr
from headrace.cli.main import main
from headrace.io import paths
from headrace.io.files import File
from tests.remote import servers
from tests.remote.support import assert_same_batches, batches, write_bytes, write_fields

pytestmark = pytest.mark.slow

TOKEN = "Sesame123"


@pytest.fixture(params=["query", "password", "header"])
def private(request, bucket, web, url):
    """The URL of a folder that the server shows only with credentials."""
    write_fields(bucket / "2020.h5", chunks=(1, 1, 64, 64))
    if request.param == "query":
        web.required = f"sig=a%2Fb%3D{TOKEN}&expires=1"
        return f"{url}/?{web.required}"
    if request.param == "password":
        web.required = "Basic " + base64.b64encode(f"me:/{TOKEN}".encode()).decode()
        return url.replace("://", f"://me:%2F{TOKEN}@")
    web.required = f"Bearer {TOKEN}"
    hr.configure_remote(url, storage_options={"headers": {"Authorization": web.required}})
    return url


def whole_story(error):
    """An error's traceback, with even the errors that `from None` would hide."""
    earlier = error.__cause__ or error.__context__
    text = repr(error) + "".join(traceback.format_exception(error))
    return text + (whole_story(earlier) if earlier else "")


def test_they_are_never_shown_or_stored(
    bucket, web, private, tmp_path, monkeypatch, caplog, capsys
):
    caplog.set_level(logging.WARNING, "numba")
    caplog.set_level(logging.DEBUG)
    source, local = hr.weather.open(private), hr.weather.open(bucket)
    web.fail_with(503, "drop", "cut")
    assert_same_batches(batches(source), batches(local))
    assert hr.Loader(source, 2).state_dict() == hr.Loader(local, 2).state_dict()
    shown = [repr(source), source.describe(0), json.dumps([source.summary(), source.fingerprint()])]
    hr.prepare(source, tmp_path / "prepared")
    assert main(["inspect", "--check", private]) == 0
    assert main(["inspect", "weather", private, f"--stats={private}"]) == 1
    assert main(["download", "images", private, "--dataset", "mnist"]) == 1
    for fault in (403, 404, 503, "drop"):
        web.fault = lambda fault=fault: fault
        with pytest.raises((hr.RemoteError, hr.DataError)) as caught:
            batches(source, threads=0)
        shown.append(whole_story(caught.value))
    shown += [caplog.text, *capsys.readouterr()]
    shown += [path.read_text("latin-1") for path in tmp_path.rglob("*") if path.is_file()]
    assert "Trying again" in caplog.text
    assert not [text for text in shown if TOKEN in text or web.required in text]


def test_a_pickled_source_works_in_a_new_process(bucket, private):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[5]['x'].sum().item())"
    pickled = pickle.dumps(hr.weather.open(private))
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert (done.stderr, float(done.stdout)) == (b"", hr.weather.open(bucket)[5]["x"].sum())


def test_reading_goes_on_in_both_sides_of_a_fork(bucket, store):
    write_fields(bucket / "2020.h5", (60, 2, 64, 128), chunks=(1, 1, 64, 64))
    source, expected = hr.weather.open(store), batches(hr.weather.open(bucket))
    with hr.Loader(source, 2) as busy:
        next(iter(busy))
        child = multiprocessing.get_context("fork").Process(
            target=lambda: assert_same_batches(batches(source), expected)
        )
        child.start()
        child.join(60)
        child.kill()
    assert child.exitcode == 0
    assert_same_batches(batches(source), expected)


def test_urls_that_differ_only_in_their_query_are_different_files(url):
    one, other = (paths.resolve(f"{url}/get?id={number}") for number in range(2))
    assert one != other
    assert paths.resolve(str(one)).secret.query == "id=0"


def test_a_signature_for_one_file_hides_its_neighbours(bucket, web, url):
    write_bytes(bucket / "file", 10)
    web.fault = lambda: 403
    path = paths.resolve(f"{url}/file?sig={TOKEN}")
    assert not paths.is_file(f"{path}.index")
    with pytest.raises(hr.RemoteError):
        paths.is_file(path)


@pytest.mark.parametrize(
    "given", ["s3://me:{}@bucket/a", "https://me:{}/x@127.0.0.1/a", "ftp://me:{}@127.0.0.1/a"]
)
def test_a_malformed_url_is_not_repeated(given):
    with pytest.raises(ValueError, match="://") as caught:
        hr.weather.open(given.format(TOKEN))
    assert TOKEN not in whole_story(caught.value)


@pytest.mark.heavy
def test_a_wrong_key_for_s3(bucket, s3, caplog):
    caplog.set_level(logging.INFO)
    write_fields(bucket / "2020.h5")
    hr.configure_remote("s3://", storage_options=servers.s3_options(s3, secret=TOKEN))
    for attempt in (hr.weather.open, File):
        with pytest.raises(hr.RemoteError, match="refused") as caught:
            attempt("s3://bucket/2020.h5")
        text = whole_story(caught.value) + caplog.text
        assert TOKEN not in text
        assert servers.KEY not in text
