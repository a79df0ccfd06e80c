"""This process's place in a distributed job, and its share of the machine."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from headrace.base import limits
from headrace.base.limits import variable

# Slurm numbers its batch, extern and interactive steps from here up; `srun` steps are below.
_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0
_LARGEST_DEFAULT_MEMORY = 16 << 30
# The variables for the rank, the world size and the ranks on this node. One launcher can run inside
# another, as torchrun does inside srun, so the innermost come first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)


class Place(NamedTuple):
    """A process's rank among those that share the data.

    Attributes:
        origin: Where the numbers came from, for the log.
        is_final: Whether they are a framework's or the user's own word, which no launcher's
            variables outrank.
    """

    rank: int
    world_size: int
    origin: str
    is_final: bool = False


def place() -> Place:
    """From torch.distributed if it is set up, else from torchrun, mpirun or srun, else alone."""
    if (torch := _distributed_torch()) is not None:
        ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
        return Place(*ranks, "torch.distributed", is_final=True)
    for rank, size, _ in _LAUNCHERS:
        # srun sets PMI's variables too, even for a shell.
        is_shells = rank == "PMI_RANK" and "MPI_LOCALNRANKS" not in os.environ and _in_slurm_shell()
        if rank in os.environ and size in os.environ and not is_shells:
            return Place(variable(rank), variable(size), f"{rank} and {size}")
    if _started_by_srun():
        tasks = variable("SLURM_STEP_NUM_TASKS") or variable("SLURM_NTASKS")
        return Place(variable("SLURM_PROCID"), tasks, "srun's SLURM_PROCID")
    return Place(0, 1, "an interactive Slurm shell" if _in_slurm_shell() else "no launcher")


def default_threads() -> int:
    """This process's share of the cores that it may use."""
    cores, ranks = limits.node_cores(), _local_processes()
    if "SLURM_CPUS_PER_TASK" in os.environ:
        # A task's cores are its own, but ranks that were started inside it share them.
        cores = min(cores, variable("SLURM_CPUS_PER_TASK") or cores)
        ranks //= min(
            ranks, variable("SLURM_STEP_TASKS_PER_NODE") or variable("SLURM_TASKS_PER_NODE") or 1
        )
    return max(1, cores // ranks)


def default_memory() -> int:
    """This process's share of a quarter of the memory that the job may use, up to 16 GiB."""
    share = min(limits.node_memory() // _local_processes(), limits.address_space())
    return min(int(share) // 4, _LARGEST_DEFAULT_MEMORY)


def _started_by_srun() -> bool:
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, though it is a single process.
    in_step = "SLURM_STEP_ID" in os.environ or "SLURM_STEP_NUM_TASKS" in os.environ
    ordinary = 0 <= variable("SLURM_STEP_ID") < _FIRST_SPECIAL_SLURM_STEP
    return in_step and ordinary and "SLURM_PROCID" in os.environ and not _in_slurm_shell()


def _in_slurm_shell() -> bool:
    """Whether this runs in `srun --pty`, whose other tasks do not run what is typed there."""
    if "SLURM_PTY_PORT" not in os.environ or variable("SLURM_PROCID"):
        return False
    # An srun that is typed into that shell may inherit its variables, but not its terminal.
    try:
        status = Path(f"/proc/{variable('SLURM_TASK_PID')}/stat").read_bytes()
    except OSError:
        return True
    _state, _parent, _group, _session, terminal, *_ = status.rpartition(b")")[2].split()
    return int(terminal) != 0


def _local_processes() -> int:
    if launched := next(filter(None, (variable(local) for _, _, local in _LAUNCHERS)), 0):
        return launched
    slurm = variable("SLURM_STEP_TASKS_PER_NODE") if _started_by_srun() else 0
    if (torch := _distributed_torch()) is None:
        return slurm or 1
    ranks: int = torch.distributed.get_world_size()
    if slurm:
        return slurm * max(1, ranks // (variable("SLURM_STEP_NUM_TASKS") or ranks))
    # A guess for launchers that do not say, such as Lightning's: a rank for each GPU, or all.
    return min(ranks, torch.cuda.device_count() or ranks)


def _distributed_torch() -> Any:
    """PyTorch, if this process has set up its `distributed`; else None."""
    distributed = sys.modules.get("torch.distributed")
    is_set_up = distributed and distributed.is_available() and distributed.is_initialized()
    return sys.modules["torch"] if is_set_up else None
