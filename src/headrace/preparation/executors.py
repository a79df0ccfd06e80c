"""Where the work of a pass runs: on threads, as one of several parts, or on a Ray cluster."""

from __future__ import annotations

import collections
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from headrace.base import machine
from headrace.base.checks import check_choice, check_int
from headrace.base.errors import import_extra
from headrace.base.locks import user_code
from headrace.io.threads import DaemonPool

T = TypeVar("T")
R = TypeVar("R")

Part: TypeAlias = str | Sequence[int]

_EXECUTORS = ("threads", "ray")
_QUEUED_A_WORKER = 2
# An autoscaling cluster grows only if more tasks wait than it has cores for.
_LEAST_QUEUED_ON_RAY = 32
_RAY_RETRIES = 8


def check_executor(executor: str, threads: int | None) -> int:
    """Accept the options of those names; returns the number of threads."""
    check_choice("executor", executor, _EXECUTORS)
    return machine.default_threads() if threads is None else check_int("threads", threads, 0)


def check_part(part: Part | None) -> slice:
    """Accept "i/n" or (i, n), counted from 0; returns the items of a list that are this part's."""
    if part is None:
        return slice(0, None, 1)
    numbers: Any = part
    if isinstance(part, str) and (match := re.fullmatch(r"(\d+)/(\d+)", part.strip())):
        numbers = tuple(map(int, match.groups()))
    if not isinstance(numbers, tuple | list) or len(numbers) != 2:
        raise ValueError(f"part takes 'i/n' or (i, n), such as '0/8'; got {part!r}.")
    count = check_int("The number of parts", numbers[1], 1)
    return slice(check_int("The part, counted from 0,", numbers[0], 0, count - 1), None, count)


def on_threads(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` on some threads, which run only a few items ahead."""
    if threads < 2 or user_code.is_held_here():  # Other threads would wait for this one.
        yield from map(function, items)
        return
    with DaemonPool(threads, "headrace") as pool:
        futures = (pool.submit(function, item) for item in items)
        yield from (future.result() for future in ahead(futures, _QUEUED_A_WORKER * threads))


def on_ray(function: Callable[..., R], items: Iterable[Any], *shared: Any) -> Iterator[R]:
    """`function(*shared, item)` for each item in order, as Ray tasks of one core each.

    A task whose worker or node dies is run again, so it must bear that. A task's own error is
    raised once the others that were submitted have ended.
    """
    ray = connected_ray()
    task = ray.remote(_run_task).options(num_cpus=1, max_retries=_RAY_RETRIES)
    references = [ray.put(value) for value in (function, *shared)]
    cores = int(ray.cluster_resources().get("CPU", 0))
    unfinished = set()

    def submit(item: Any) -> Any:
        unfinished.add(reference := task.remote(*references, item))
        return reference

    try:
        for reference in ahead(map(submit, items), _LEAST_QUEUED_ON_RAY + _QUEUED_A_WORKER * cores):
            result = ray.get(reference)
            unfinished.remove(reference)
            yield result
    except ray.exceptions.RayTaskError as error:
        # Cancelling a task just as it ends can make Ray abort this process, and lose the error.
        ray.wait(list(unfinished), num_returns=len(unfinished), fetch_local=False)
        unfinished.clear()
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray could not finish a task. Run this again to go on. {error}") from error
    finally:
        for reference in unfinished:
            ray.cancel(reference)


def ahead(started: Iterable[T], count: int) -> Iterator[T]:
    """The items of a lazy iterable, each taken from it `count` items before it is given."""
    queued: collections.deque[T] = collections.deque()
    for item in started:
        queued.append(item)
        if len(queued) > count:
            yield queued.popleft()
    while queued:
        yield queued.popleft()


def _run_task(function: Callable[..., R], *arguments: Any) -> R:
    """Ray would make an actor of a class."""
    return function(*arguments)


def connected_ray(address: str | None = None) -> Any:
    """The module `ray`, connected to a cluster that is already running. None is ever started."""
    ray = import_extra("ray", "ray")
    if not ray.is_initialized():
        address = address or os.environ.get("RAY_ADDRESS") or "auto"
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except ConnectionError as error:
            raise ConnectionError(
                f"No Ray cluster was found at {address!r}. Start one, and name it with "
                "--ray-address, RAY_ADDRESS or ray.init(address=...)."
            ) from error
    return ray
