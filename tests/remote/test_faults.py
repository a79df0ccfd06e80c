"""Servers that delay, fail, cut replies and ignore ranges."""

import gc
import itertools
import logging
import re
import shutil
import socket
import ssl
import subprocess

import h5py
import numpy as np
import pytest
import zarr

import headrace as hr
from headrace.cli.main import main
from headrace.formats.arrays.hdf5 import open_hdf5
from headrace.formats.arrays.zarr import open_zarr
from headrace.io import paths
from headrace.io.files import File, read_file
from headrace.io.remote import client
from tests.remote import servers
from tests.remote.support import assert_same_batches, batches, write_bytes, write_fields

pytestmark = pytest.mark.slow


@pytest.fixture(params=["http", "s3"])
def faulty(request, web, url):
    """The URL of `bucket` on the web server, for each client."""
    if request.param == "http":
        hr.configure_remote(url, retries=3, timeout=0.3)
        return url
    hr.configure_remote(
        "s3://", storage_options=servers.s3_options(web.url), retries=3, timeout=0.3
    )
    return "s3://bucket"


def test_passing_faults_are_retried(bucket, web, faulty):
    data = write_bytes(bucket / "file", 200_000)
    for fault in (500, 502, 503, 429, 408, "cut", "drop", "shift", "stall"):
        web.fail_with(fault)
        web.reset_counts()
        assert read_file(f"{faulty}/file", len(data)) == data, fault
        assert web.requests == 2


def test_google_faults_are_retried(bucket, google):
    data = write_bytes(bucket / "file", 200_000)
    google.fail_with("shift", 503)
    assert read_file("gs://bucket/file", len(data)) == data
    google.fail_with(403)
    with pytest.raises(hr.RemoteError, match="refused"):
        File("gs://bucket/file")


def test_pauses_grow_until_the_retries_run_out(bucket, web, url, monkeypatch, caplog):
    monkeypatch.setattr(client._jitter, "uniform", lambda low, high: 1.0)
    hr.configure_remote(url, retries=4)
    web.fault = lambda: 503
    caplog.set_level(logging.INFO, "headrace")
    with pytest.raises(hr.RemoteError, match=r"file: .* in 5 attempts \(HTTP 503\)"):
        File(f"{url}/file")
    assert [record.args[-1] for record in caplog.records] == [0.001, 0.002, 0.004, 0.008]
    assert web.requests == 5


def test_a_refusal_is_not_retried(web, faulty):
    web.fault = lambda: 403
    with pytest.raises(hr.RemoteError, match="refused"):
        File(f"{faulty}/file")
    assert web.requests == 1


def test_a_server_that_is_down():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hr.configure_remote(url, retries=1)
        with pytest.raises(hr.RemoteError, match="2 attempts.*refused"):
            hr.weather.open(f"{url}/era5")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate.")
def test_https_needs_a_trusted_certificate(bucket, tmp_path):
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    data = write_bytes(bucket / "file", 200_000)
    with servers.WebServer(bucket, tls=tls) as server:
        with pytest.raises(hr.RemoteError, match="cannot be fetched.*Certificate"):
            File(f"{server.url}/file")
        trusting = ssl.create_default_context(cafile=certificate)
        hr.configure_remote(server.url, storage_options={"ssl": trusting})
        assert [File(path).read().tobytes() for path in paths.find_files(server.url)] == [data]


def test_an_unknown_storage_option(web):
    hr.configure_remote("s3://", storage_options={**servers.s3_options(web.url), "regoin": "x"})
    with pytest.raises(hr.RemoteError, match="regoin"):
        File("s3://bucket/file")


def test_a_cut_listing_never_passes_for_whole(bucket, web, url):
    for number in range(30):
        write_bytes(bucket / f"{number}", 1)
    web.fail_with("cut", "cut")
    assert len(paths.list_folder(url)) == 30


@pytest.mark.parametrize("ranges", ["ignored", "chunked"])
def test_servers_that_ignore_ranges(bucket, web, url, ranges, caplog):
    data = write_bytes(bucket / "file", 5_000_000)
    web.ranges = ranges
    web.fail_with("cut", None, "cut")
    file = File(f"{url}/file")
    assert file.read(4_000_000, 100).tobytes() == data[4_000_000:4_000_100]
    assert read_file(file.path, len(data)) == data
    web.reset_counts()
    spans = [(4_900_000, 4_900_010), (5, 9), (2_000_000, 2_000_001)]
    assert [part.tobytes() for part in file.read_ranges(spans)] == [data[a:b] for a, b in spans]
    assert web.requests == 1
    assert caplog.text.count("ignores byte ranges") == 1


def test_replies_of_unknown_length_are_refused(bucket, web, url):
    write_bytes(bucket / "file", 100)
    web.ranges = "unsized"
    with pytest.raises(hr.RemoteError, match="how long"):
        File(f"{url}/file")


def test_faults_never_become_skipped_samples(bucket, web, url):
    write_fields(bucket / "2020.h5", chunks=(1, 1, 32, 32), compression="gzip")
    hr.configure_remote(url, retries=1)
    source = hr.weather.open(url)
    expected = batches(hr.weather.open(bucket))
    assert_same_batches(batches(source), expected)
    for fault in (503, 403, "drop"):
        web.fault = lambda fault=fault: fault
        with pytest.raises(hr.RemoteError, match="2020.h5"):
            batches(source, on_error="skip")
    web.fail_with()
    assert_same_batches(batches(source), expected)


def test_an_outage_at_any_point_of_a_header_is_no_damage(bucket, web, url):
    with h5py.File(bucket / "file.h5", "w") as file:
        for number in range(5):
            file[f"group{number}/values"] = np.zeros(20_000)
            file[f"group{number}/values"].attrs["note"] = np.arange(1000)
    hr.configure_remote(url, retries=0)
    for good in itertools.count():
        (bucket / "file.h5").touch()
        web.fail_with(*[None] * good, *[503] * 100)
        try:
            container = open_hdf5(File(f"{url}/file.h5"))
            break
        except hr.RemoteError:
            assert gc.isenabled()
    assert good > 3
    assert [len(array.attrs["note"]) for array in container.arrays.values()] == [1000] * 5


def test_a_failed_chunk_is_not_an_absent_one(bucket, web, url):
    stored = zarr.create_array(bucket / "a.zarr", shape=(8,), chunks=(2,), dtype="i4", fill_value=7)
    stored[:2] = 1
    hr.configure_remote(url, retries=0)
    array = open_zarr(f"{url}/a.zarr").arrays["data"]
    web.fault = lambda: 503
    with pytest.raises(hr.RemoteError):
        array.read()
    web.fail_with()
    assert array.read().tolist() == [1, 1, *[7] * 6]


def test_the_command_line_gives_one_message(web, url, capsys):
    web.fault = lambda: 401
    assert main(["inspect", url]) == 1
    assert re.fullmatch(r"headrace inspect: .*refused \(HTTP 401\).*\n", capsys.readouterr().err)
