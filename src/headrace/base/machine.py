"""This process's place in a distributed job, and its share of the machine."""

from __future__ import annotations

import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any

_CGROUP = Path("/sys/fs/cgroup")
# Slurm numbers its batch, extern and interactive steps from here up; `srun` steps are below.
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0
_ASSUMED_MEMORY = 8 << 30
_LARGEST_DEFAULT_MEMORY = 16 << 30


def rank_and_world_size() -> tuple[int, int]:
    """From torch.distributed if it is set up, else from torchrun or `srun`, else (0, 1)."""
    if (torch := _distributed_torch()) is not None:
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return _number("RANK"), _number("WORLD_SIZE")
    if _started_by_srun():
        return _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
    return 0, 1


def default_threads() -> int:
    """This process's share of the cores that it may use."""
    present = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else present
    if "SLURM_CPUS_PER_TASK" in os.environ and "LOCAL_WORLD_SIZE" not in os.environ:
        return max(1, min(allowed, _number("SLURM_CPUS_PER_TASK")))
    with contextlib.suppress(OSError, ValueError):
        quota, period = (_CGROUP / "cpu.max").read_text().split()
        allowed = min(allowed, math.ceil(int(quota) / int(period)))
    return max(1, allowed // _local_processes())


def default_memory() -> int:
    """This process's share of a quarter of the machine's memory, up to 16 GiB."""
    total = _ASSUMED_MEMORY
    with contextlib.suppress(AttributeError, OSError, ValueError):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        total = min(total, int((_CGROUP / "memory.max").read_text()))
    total = min(total, _number("SLURM_MEM_PER_NODE") << 20 or total)
    return min(total // 4 // _local_processes(), _LARGEST_DEFAULT_MEMORY)


def _started_by_srun() -> bool:
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is a single process.
    in_step = "SLURM_STEP_ID" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ
    ordinary = 0 <= _number("SLURM_STEP_ID") < _FIRST_SPECIAL_SLURM_STEP
    return in_step and ordinary and "SLURM_PROCID" in os.environ


def _local_processes() -> int:
    slurm = _number("SLURM_STEP_TASKS_PER_NODE") if _started_by_srun() else 0
    return _number("LOCAL_WORLD_SIZE") or slurm or _local_torch_ranks()


def _local_torch_ranks() -> int:
    """A guess for launchers that do not say, such as Lightning's: a rank for each GPU, or all."""
    if (torch := _distributed_torch()) is None:
        return 1
    ranks: int = torch.distributed.get_world_size()
    return min(ranks, torch.cuda.device_count() or ranks)


def _distributed_torch() -> Any:
    """PyTorch, if this process has set up its `distributed`; else None."""
    distributed = sys.modules.get("torch.distributed")
    is_set_up = distributed and distributed.is_available() and distributed.is_initialized()
    return sys.modules["torch"] if is_set_up else None


def _number(variable: str) -> int:
    """An environment variable's leading integer, as in Slurm's "4(x2)"; 0 if it is not set."""
    text = os.environ.get(variable) or "0"
    try:
        return int(text.split("(")[0].split(",")[0])
    except ValueError:
        raise ValueError(f"The variable {variable} must be a number; it is {text!r}.") from None
