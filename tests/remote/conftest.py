import os
import shutil

import pytest

import headrace as hr
from headrace.io.remote import client, settings
from tests.remote import servers

# No client may look for a cloud's metadata server, or for the user's own credentials.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "FSSPEC_")):
            monkeypatch.delenv(name)
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(settings, "_configured", {})
    monkeypatch.setattr(settings, "_inherited", {})
    monkeypatch.setattr(client, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(client, "_LONGEST_PAUSE_SECONDS", 0.01)


@pytest.fixture
def bucket(tmp_path):
    """The folder that every server shows as `bucket`."""
    (tmp_path / "served" / "bucket").mkdir(parents=True)
    return tmp_path / "served" / "bucket"


@pytest.fixture
def web(bucket):
    with servers.WebServer(bucket.parent) as server:
        yield server


@pytest.fixture
def url(web):
    return f"{web.url}/bucket"


@pytest.fixture
def s3(bucket):
    if shutil.which("rclone") is None and not os.environ.get("HEADRACE_REQUIRE_RCLONE"):
        pytest.skip("rclone is not on the PATH; see .ci/run.")
    with servers.rclone("s3", bucket.parent, "--dir-cache-time", "0s") as port:
        endpoint = f"http://127.0.0.1:{port}"
        hr.configure_remote("s3://", storage_options=servers.s3_options(endpoint))
        yield endpoint


@pytest.fixture
def google(bucket):
    with servers.WebServer(bucket.parent, servers.GoogleHandler) as server:
        options = {"token": "anon", "endpoint_url": server.url, "project": "made-up"}
        hr.configure_remote("gs://", storage_options=options)
        yield server


@pytest.fixture(params=["http", "gs", pytest.param("s3", marks=pytest.mark.heavy)])
def store(request):
    """The URL of `bucket`, in each kind of store."""
    if request.param == "http":
        return request.getfixturevalue("url")
    request.getfixturevalue({"gs": "google", "s3": "s3"}[request.param])
    return f"{request.param}://bucket"
