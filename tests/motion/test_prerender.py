import json
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import headrace as hr
from headrace.base.fingerprint import digest_repr
from headrace.cli.main import main
from headrace.formats.records.tfrecord import RecordFile
from headrace.motion import generate
from headrace.motion.options import MotionOptions
from headrace.motion.tools import prerender
from tests.motion.helpers import small_features, write_examples


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Five records with three targets each."""
    folder = tmp_path_factory.mktemp("records")
    generate.write_scenes(folder / "a.tfrecord.gz", 3, roads=1, agents=3, scenario=True)
    generate.write_scenes(folder / "b.tfrecord", 2, seed=3, roads=1, agents=3)
    return folder


@pytest.fixture
def run(capsys):
    def run_command(data, out, *flags):
        assert (
            main(["prerender", f"--data={data}", f"--out={out}", "--json", "--n-jobs=1", *flags])
            == 0
        )
        return json.loads(capsys.readouterr().out)

    return run_command


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--no-valid --use-vectorize", {"agents": "all", "vectors": True}),
        (
            "--size 40,60 --metres-per-pixel 2 --agent-position 9,9 --road-rule subpixel "
            "--no-draw-agent-zero --fixes last_size,driveways --agent-types vehicle",
            {
                "size": (40, 60),
                "metres_per_pixel": 2,
                "agent_position": (9, 9),
                "road_rule": "subpixel",
                "draw_agent_zero": False,
                "fixes": ["last_size", "driveways"],
                "agent_types": ["vehicle"],
            },
        ),
    ],
)
def test_files_hold_the_samples(data, tmp_path, run, flags, options):
    out, source = tmp_path / "missing" / "parents", hr.motion.open(data, **options)
    assert run(data, out, *flags.split())["written"] == len(os.listdir(out)) == len(source) > 0
    for sample in source:
        kind = source.classes[int(sample["self_type"][0])]
        (path,) = out.glob(f"{kind}_{sample['scenario_id']}_{sample['object_id']:.0f}_*.npz")
        with zipfile.ZipFile(path) as archive:
            assert archive.testzip() is None
        with np.load(path) as saved:
            assert set(saved) == set(sample)
            for name, value in sample.items():
                np.testing.assert_array_equal(saved[name], value, name, strict=True)


def test_a_second_run_writes_only_what_is_missing_or_stale(data, tmp_path, run):
    run(data, tmp_path)
    whole = contents(tmp_path)
    lost, cut = sorted(tmp_path.iterdir())[:2]
    leftover = lost.rename(tmp_path / f".{lost.name}.0123456789ab.partial")
    os.utime(leftover, (0, 0))
    cut.write_bytes(cut.read_bytes()[:-100])
    result = run(data, tmp_path)
    assert (result["written"], result["kept"]) == (2, 13)
    assert contents(tmp_path) == whole
    assert run(data, tmp_path, "--use-vectorize")["written"] == len(os.listdir(tmp_path)) == 15


def test_equal_ids_get_different_files(tmp_path, run):
    features = small_features() | {"scenario/id": b"../a b"}
    features["state/id"][:] = 7
    run(write_examples(tmp_path / "x.tfrecord", features, features), tmp_path / "out", "--size=8")
    assert len(list((tmp_path / "out").glob("*_---a-b_7_*.npz"))) == 16


def test_shards_deal_out_the_records_of_all_files(data, tmp_path, run):
    scenarios = [str(sample["scenario_id"]) for sample in hr.motion.open(data, size=8)][::3]
    for shard in range(2):
        run(data, tmp_path / str(shard), "--n-shards=2", f"--each={shard}", "--size=8")
        names = os.listdir(tmp_path / str(shard))
        assert sorted(name.split("_")[1] for name in names) == sorted(scenarios[shard::2] * 3)
    assert (
        main(["prerender", f"--data={data}", f"--out={tmp_path}", "--n-shards=2", "--each=2"]) == 1
    )


def test_a_job_can_be_sent_elsewhere(data, tmp_path, monkeypatch):
    (job,) = prerender.plan(
        [RecordFile(str(data / "a.tfrecord.gz"))], str(tmp_path), MotionOptions()
    )
    monkeypatch.setenv("HEADRACE_CACHE", str(tmp_path / "another machine"))
    assert prerender.render(pickle.loads(pickle.dumps(job))) == prerender.JobResult(written=9)


def test_damage_is_named_or_skipped(tmp_path, run, capsys):
    features, data, out = small_features(), tmp_path / "data", tmp_path / "out"
    write_examples(data / "x.tfrecord", features, {"image": b""}, features)
    (data / "notes.txt").write_text("Some driving scenes.")
    for path, words in ((data, "notes.txt: In record 0"), (data / "x.tfrecord", "In record 1")):
        assert main(["prerender", f"--data={path}", f"--out={out}", "--n-jobs=1"]) == 1
        message = capsys.readouterr().err
        assert words in message
        assert "--on-error skip" in message
    assert run(data, out, "--on-error=skip")["faults"] == 2
    assert len(os.listdir(out)) == 16


@pytest.mark.slow
def test_a_killed_run_leaves_no_process_and_resumes(tmp_path, run):
    data = write_examples(tmp_path / "x.tfrecord", *[small_features()] * 40)
    run(data, tmp_path / "whole")
    out = tmp_path / "killed"
    command = [sys.executable, "-m", "headrace", "prerender", f"--data={data}", f"--out={out}"]
    with subprocess.Popen([*command, "--n-jobs=2"], stdout=subprocess.PIPE) as process:
        while process.poll() is None and not any(out.glob("*.npz")):
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
        # The workers share the pipe, so it ends only when they have.
        process.communicate(timeout=60)
    time.sleep(0.02)
    assert run(data, out)["kept"] > 0
    assert contents(out) == contents(tmp_path / "whole")


def test_the_stamp_of_the_options_is_that_of_released_files():
    assert digest_repr((5, MotionOptions())) == "e0c17f08a0b34182"
