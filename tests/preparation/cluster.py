"""What is checked on a two-node Ray cluster. `test_ray.py` runs this where only loopback exists."""

import http.server
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace.base.dtypes import as_dtype
from headrace.cli.main import main as command
from headrace.motion.generate import write_scenes
from headrace.weather.generate import write_fourcastnet
from tests.preparation.support import Rows, assert_same_source, contents, stamps, wait_for
from tests.sources import Noisy

SHARD_BYTES = 250_000  # 6 rows.
NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}


def commands_write_what_they_write_locally(folder, cluster):
    import ray

    write_fourcastnet(folder / "years", {2015: 9, 2016: 8}, 3, (8, 16))
    scenes = write_scenes(folder / "a.tfrecord", 2, roads=2)
    for words in (
        ["prepare", "weather", folder / "years", "--shard-bytes", "5k", "--compress"],
        ["stats", "weather", folder / "years"],
        ["prerender", "--data", scenes, "--size", "32", "--n-jobs", "1"],
    ):
        local, remote = folder / f"{words[0]}-local", folder / f"{words[0]}-ray"
        assert command([*map(str, words), "--out", str(local)]) == 0
        assert (
            command([*map(str, words), "--out", str(remote), "--ray-address", cluster.address]) == 0
        )
        assert contents(remote) == contents(local)
        assert len(contents(local)) > 4
        assert not ray.is_initialized()


def statistics_outlive_a_killed_worker(folder, cluster):
    os.environ["RAY_ADDRESS"] = cluster.address
    note = folder / "note"
    source = Rows(2000, stall_at=900, note=str(note))
    with ThreadPoolExecutor() as pool:
        job = pool.submit(hr.statistics, source, axis=None, executor="ray")
        wait_for(note)
        os.kill(int(note.read_text()), signal.SIGKILL)
        found, expected = job.result(), hr.statistics(source, axis=None)
    assert source.rows_read == len(source)
    assert (found.mean, found.std, found.count) == (expected.mean, expected.std, expected.count)


def bad_data_is_named(folder, cluster):
    source = Noisy(50, damaged=[31])
    del source.spec["draw"]
    with pytest.raises(hr.DataError, match=r"^part31\.bin.*sample 31") as caught:
        hr.prepare(source, folder, executor="ray")
    assert caught.value.path == "part31.bin"


def any_source_is_a_ray_dataset(folder, cluster):
    arrays = {
        "x": np.arange(600, dtype=np.float32).reshape(100, 2, 3),
        "half": np.arange(100).astype(as_dtype("bfloat16")),
        "ragged": [np.full((n % 4, 2), n, np.int16) for n in range(100)],
        "name": np.array([f"n{n}" for n in range(100)]),
    }
    source = hr.from_arrays(arrays).map(lambda sample, rng: {**sample, "draw": rng.random()})
    rows = hr.adapters.to_ray_data(source, seed=3, epoch=2).take_all()
    assert sorted(row["index"] for row in rows) == list(range(100))
    for row in rows:
        for name, value in source.sample(row["index"], seed=3, epoch=2).items():
            assert np.asarray(row[name]).tolist() == np.asarray(value).tolist(), name
    batch = hr.adapters.to_ray_data(source, fields=["x"]).take_batch(8)
    assert (list(batch), batch["x"].shape, batch["x"].dtype) == (["x", "index"], (8, 2, 3), "f4")


def prepare_outlives_a_killed_worker(folder, cluster):
    hr.prepare(Rows(), folder / "local", shard_bytes=SHARD_BYTES, version=1)
    note, out = folder / "note", folder / "ray"
    source = Rows(stall_at=32, note=str(note))
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            hr.prepare, source, out, shard_bytes=SHARD_BYTES, executor="ray", version=1
        )
        wait_for(note)
        # Its node has one core, so the shards that follow can only come from the other node.
        wait_for(next(out.glob("*/.table.lock")).with_name("000010.npz"))
        before = stamps(out)
        os.kill(int(note.read_text()), signal.SIGKILL)
        prepared = job.result()
    assert source.rows_read == 0
    assert before.items() < stamps(out).items()
    assert contents(out) == contents(folder / "local")
    assert_same_source(prepared, source)


CHECKS = [
    commands_write_what_they_write_locally,
    statistics_outlive_a_killed_worker,
    bad_data_is_named,
    any_source_is_a_ray_dataset,
    prepare_outlives_a_killed_worker,
]


class Reports(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.end_headers()


def go_offline(home):
    """Switch off each contact that Ray would make, before it is imported."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    reports = http.server.HTTPServer(("127.0.0.1", 0), Reports)
    threading.Thread(target=reports.serve_forever, daemon=True).start()
    # With this file, Ray asks no cloud's metadata service where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ.update(
        HOME=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{reports.server_port}/",
        # Or it would learn its own address by connecting to a public name server.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )


def main(folder):
    go_offline(folder)
    import ray
    from ray.cluster_utils import Cluster

    # So that the cluster is shut down even if the test runs out of time.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    cluster, results = Cluster(), {}
    try:
        cluster.add_node(**NODE)
        cluster.add_node(**NODE)
        for check in CHECKS:
            (folder / check.__name__).mkdir()
            try:
                check(folder / check.__name__, cluster)
                results[check.__name__] = None
            except (Exception, pytest.fail.Exception):
                results[check.__name__] = traceback.format_exc()
    finally:
        ray.shutdown()
        cluster.shutdown()
    (folder / "results.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
