"""A process's place in a job, and its share of what the job may use."""

import logging
import os
import pty
import resource
import subprocess

import pytest

import headrace as hr
from headrace.base import limits, machine
from tests.sources import numbers

SRUN = {"SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 4}
SHELL = {**SRUN, "SLURM_PTY_PORT": 40000}


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Lays out the files of /proc/self and /sys/fs/cgroup, and sets variables, on 64 cores."""
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def lay_out(files=None, **variables):
        for name, text in (files or {}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return lay_out


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (SRUN, (0, 4)),
        (SHELL, (0, 1)),
        ({**SHELL, "PMI_RANK": 0, "PMI_SIZE": 4}, (0, 1)),
        ({**SHELL, "SLURM_PROCID": 2}, (2, 4)),
        ({**SHELL, "RANK": 1, "WORLD_SIZE": 2}, (1, 2)),
        ({**SRUN, "OMPI_COMM_WORLD_RANK": 5, "OMPI_COMM_WORLD_SIZE": 8}, (5, 8)),
        ({**SHELL, "PMI_RANK": 0, "PMI_SIZE": 3, "MPI_LOCALNRANKS": 3}, (0, 3)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(system, variables, place):
    system(**variables)
    assert machine.place()[:2] == place


@pytest.mark.skipif(not os.path.exists("/proc/self/stat"), reason="Needs Linux's /proc.")
@pytest.mark.parametrize("has_terminal", [True, False])
def test_srun_inside_a_slurm_shell_starts_real_ranks(system, has_terminal):
    own, theirs = pty.openpty()
    # A session's leader gets the first terminal that it opens.
    script = f"exec 3<{os.ttyname(theirs)};" * has_terminal + "echo; read line"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], start_new_session=True, **pipes) as task:
        task.stdout.readline()
        system(**SHELL, SLURM_TASK_PID=task.pid)
        assert machine.place().world_size == (1 if has_terminal else 4)
    os.close(own)
    os.close(theirs)


def test_ranks_that_start_later_are_noticed_and_logged_once(system, caplog):
    system(**SRUN)
    loader = hr.Loader(numbers(80), 5)
    with caplog.at_level(logging.INFO, "headrace"):
        assert len(loader) == len(loader) == 4
        system(RANK=5, WORLD_SIZE=8)
        assert (len(loader), next(iter(loader))["index"][0]) == (2, 25)
    assert [message for message in caplog.messages if "rank" in message] == [
        "Loading as rank 0 of 4, from srun's SLURM_PROCID.",
        "Loading as rank 5 of 8, from RANK and WORLD_SIZE.",
    ]


@pytest.mark.parametrize(
    ("files", "variables"),
    [
        ({"memory.max": 2**30}, {}),
        ({"cgroup": "0::/job/step", "job/memory.max": 2**30, "job/step/memory.max": "max"}, {}),
        ({"cgroup": "0::/job", "job/memory.high": 2**30, "job/memory.max": 2**31}, {}),
        ({"cgroup": "4:memory:/a/b\n1:cpu:/", "memory/a/memory.limit_in_bytes": 2**30}, {}),
        ({"cgroup": "4:memory:/not/mounted", "memory/memory.limit_in_bytes": 2**30}, {}),
        ({}, {"SLURM_MEM_PER_NODE": 1024}),
        ({}, {"SLURM_MEM_PER_CPU": 256, "SLURM_CPUS_ON_NODE": 4}),
        ({}, {"SLURM_MEM_PER_GPU": 1024, "SLURM_GPUS_ON_NODE": 2, "LOCAL_WORLD_SIZE": 2}),
    ],
)
def test_default_memory_is_a_quarter_of_a_jobs_gigabyte(system, files, variables):
    system(files, **variables)
    assert machine.default_memory() == 2**28


def test_default_memory_fits_in_the_address_space_that_is_left(system, monkeypatch):
    system({"statm": f"{2**30 // resource.getpagesize()} 5 5"})
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (2**31, 2**31))
    assert machine.default_memory() == 2**28


VERSION_1 = {"cgroup": "2:cpu,cpuacct:/a", "cpu,cpuacct/a/cpu.cfs_period_us": 100}


@pytest.mark.parametrize(
    ("files", "variables", "threads"),
    [
        ({"cgroup": "0::/a/b", "a/cpu.max": "250 100", "a/b/cpu.max": "max 100"}, {}, 3),
        ({**VERSION_1, "cpu,cpuacct/a/cpu.cfs_quota_us": 400}, {}, 4),
        ({**VERSION_1, "cpu,cpuacct/a/cpu.cfs_quota_us": -1}, {}, 64),
        ({"cpu.max": "200 100"}, {"SLURM_CPUS_PER_TASK": 8}, 2),
        ({}, {**SRUN, "SLURM_CPUS_PER_TASK": 8, "SLURM_STEP_TASKS_PER_NODE": "4(x2)"}, 8),
        ({}, {**SRUN, "SLURM_CPUS_PER_TASK": 32, "LOCAL_WORLD_SIZE": 4}, 8),
        ({}, {"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 16),
    ],
)
def test_default_threads_follow_quotas_and_ranks(system, files, variables, threads):
    system(files, **variables)
    assert machine.default_threads() == threads
