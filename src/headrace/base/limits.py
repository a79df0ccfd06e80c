"""The memory and processor time that the system and the job's scheduler allow this process."""

from __future__ import annotations

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_PROCESS = Path("/proc/self")
_ASSUMED_MEMORY = 8 << 30


def node_memory() -> int:
    """Bytes for the job's processes on this node: the least of the machine's and every limit."""
    limits = [_ASSUMED_MEMORY]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    cores = variable("SLURM_CPUS_ON_NODE") or variable("SLURM_CPUS_PER_TASK") or 1
    limits += [
        variable("SLURM_MEM_PER_NODE") << 20,
        variable("SLURM_MEM_PER_CPU") * cores << 20,
        variable("SLURM_MEM_PER_GPU") * (variable("SLURM_GPUS_ON_NODE") or 1) << 20,
    ]
    return min(limit for limit in limits if limit > 0)


def address_space() -> float:
    """Bytes that this process can still map under `ulimit -v`; infinite if there is no limit."""
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    if limit == resource.RLIM_INFINITY:
        return math.inf
    pages, *_ = _numbers(_PROCESS / "statm") or [0]
    return max(0, limit - pages * resource.getpagesize())


def node_cores() -> int:
    """The cores that this process may run on, or fewer if a quota allows less time than that."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    for folder in _cgroups("cpu"):
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        match _numbers(folder / "cpu.max") or version_1:
            case [quota, period] if quota > 0 and period > 0:
                limits.append(math.ceil(quota / period))
    return min(limits)


def variable(name: str) -> int:
    """An environment variable's leading integer, as in Slurm's "4(x2)"; 0 if it is not set."""
    text = os.environ.get(name) or "0"
    try:
        return int(text.split("(")[0].split(",")[0])
    except ValueError:
        raise ValueError(f"The variable {name} must be a number; it is {text!r}.") from None


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and its parents, in version 1 or 2. Some of them may not be mounted."""
    yield _CGROUPS
    with contextlib.suppress(OSError, ValueError):
        for line in (_PROCESS / "cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_CGROUPS / controllers / each for each in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """The integers in a file; none if it is absent, or says "max"."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
