"""Real processes that are killed, run out of room, or share a folder."""

import json
import shutil
import subprocess
import sys

import pytest

import headrace as hr
from tests.preparation.support import (
    ROOT,
    Rows,
    assert_same_source,
    contents,
    shards,
    stamps,
    wait_for,
)

SHARD_BYTES = 500_000  # 12 rows.
JOB = f"""
import json, sys
import headrace as hr
from tests.preparation.support import Rows

def job(folder, **options):
    source = Rows(**options)
    prepared = hr.prepare(source, folder, shard_bytes={SHARD_BYTES}, threads=2, version=1)
    rows_read = source.rows_read
    assert all((prepared[i]["x"] == source[i]["x"]).all() for i in range(len(source)))
    return rows_read
"""
# Kills a fork of the job before each change that it makes to the disk in turn, and runs it again.
EVERY_MOMENT = """
import os, shutil, signal
from tests.preparation.support import contents, stamps

def job_until(moment):
    events = iter(range(moment))

    def count(event, arguments):
        changes = ("open", "os.rename", "os.remove", "os.rmdir", "os.mkdir", "fcntl.flock")
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in changes and not is_read and next(events, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    job("work", length=24)
    os._exit(0)

os.chdir(sys.argv[1])
job("expected", length=24)
job("old", length=14, seed=1)
for moment in range(1000):
    shutil.rmtree("work", ignore_errors=True)
    shutil.copytree("old", "work")
    if not (child := os.fork()):
        job_until(moment)
    if (status := os.waitpid(child, 0)[1]) == 0:
        break
    assert os.WTERMSIG(status) == signal.SIGKILL
    if os.path.exists("work/prepared.json"):
        found = hr.open_prepared("work")
        source = Rows(len(found), seed=int(len(found) == 14))
        assert all((found[i]["x"] == source[i]["x"]).all() for i in range(len(found)))
        del found
    before = stamps("work")
    job("work", length=24)
    assert all(before.get(path, stamp) == stamp for path, stamp in stamps("work").items())
    assert contents("work") == contents("expected"), (moment, sorted(contents("work")))
print(moment)
"""


def start(folder, prefix=(), **options):
    program = f"{JOB}\nprint(job(sys.argv[1], **json.loads(sys.argv[2])))"
    command = [*prefix, sys.executable, "-c", program, str(folder), json.dumps(options)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, stdout=pipe, stderr=pipe, text=True)


def finish(process):
    output, errors = process.communicate(timeout=100)
    assert process.returncode == 0, errors
    return int(output)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    hr.prepare(Rows(), folder, shard_bytes=SHARD_BYTES, version=1)
    return contents(folder)


def test_a_kill_in_mid_shard_costs_only_that_shard(tmp_path, expected):
    folder, note = tmp_path / "out", tmp_path / "note"
    with start(folder, stall_at=46, note=str(note)) as process:
        wait_for(note)
        process.kill()
    before, source = stamps(folder), Rows()
    assert len(before) == 3
    assert list(folder.rglob("*.partial"))
    with pytest.raises(hr.DataError, match="has not finished"):
        hr.open_prepared(folder)
    hr.prepare(source, folder, shard_bytes=SHARD_BYTES, threads=0, version=1)
    assert source.rows_read == 64 - 36
    assert before.items() <= stamps(folder).items()
    assert contents(folder) == expected


@pytest.mark.slow
def test_a_kill_at_any_moment_corrupts_and_leaves_nothing(tmp_path):
    command = [sys.executable, "-c", JOB + EVERY_MOMENT, str(tmp_path)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 25


def test_two_jobs_share_the_work_and_one_outlives_the_other(tmp_path, expected):
    folder, note = tmp_path / "out", tmp_path / "note"
    with start(folder, stall_at=30, note=str(note)) as stalled:
        wait_for(note)
        before, others = stamps(folder), [start(folder), start(folder)]
        stalled.kill()
    assert sum(map(finish, others)) <= 64 - 24
    assert before.items() <= stamps(folder).items()
    assert contents(folder) == expected


@pytest.mark.slow
def test_two_jobs_with_different_data_each_get_their_own(tmp_path):
    folder, note = tmp_path / "out", tmp_path / "note"
    with start(folder, stall_at=30, note=str(note)) as stalled:
        wait_for(note)
        before = stamps(folder)
        assert_same_source(hr.prepare(Rows(9, seed=1), folder), Rows(9, seed=1))
        stalled.kill()
    assert before.items() <= stamps(folder).items()
    for process in [start(folder), start(folder, seed=2)]:
        finish(process)
    found = hr.open_prepared(folder)
    assert_same_source(found, Rows(**found.fingerprint()))


def test_a_full_disk_keeps_what_was_finished(tmp_path, expected):
    disk, saved = tmp_path / "disk", tmp_path / "saved"
    disk.mkdir()
    mount = f'mount -t tmpfs -o size=1200k none "{disk}"'
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*namespace, mount]).returncode:
        pytest.skip("Mounting a small file system needs user namespaces.")
    prefix = [*namespace, f'{mount} && ! "$@" && cp -r "{disk}" "{saved}"', "sh"]
    errors = start(disk, prefix=prefix).communicate()[1]
    assert "No space left on device. What is finished has been kept" in errors
    assert "000002.npz" in errors.splitlines()[-1]
    assert len(shards(saved)) == 2
    assert not list(saved.rglob("*.partial"))
    source = Rows()
    hr.prepare(source, saved, shard_bytes=SHARD_BYTES, threads=0, version=1)
    assert source.rows_read == 64 - 24
    assert contents(saved) == expected
