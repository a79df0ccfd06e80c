"""`prepare` and `open_prepared`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import overload

from headrace.base.checks import check_int, check_switches
from headrace.base.progress import progress_bar
from headrace.base.types import PathLike
from headrace.core.source import Source
from headrace.io import paths
from headrace.preparation import executors
from headrace.preparation import folder as folders
from headrace.preparation.executors import Part
from headrace.preparation.manifest import NAME, Manifest, read_manifest, restore
from headrace.preparation.reading import pass_context
from headrace.preparation.shards import Builder, lay_out

SHARD_BYTES = 1 << 28


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one job did.

    Attributes:
        source: None while shards of other parts are missing.
        written, kept: This job's shards that it wrote, and that were sound already.
        missing: Shards that other parts have yet to write.
    """

    source: Source | None
    written: int
    kept: int
    missing: int


@overload
def prepare(
    source: Source,
    directory: PathLike,
    *,
    executor: str = ...,
    part: None = ...,
    compress: bool = ...,
    shard_bytes: int = ...,
    threads: int | None = ...,
    progress: bool = ...,
    version: str | int | None = ...,
) -> Source: ...


@overload
def prepare(
    source: Source,
    directory: PathLike,
    *,
    executor: str = ...,
    part: Part | None,
    compress: bool = ...,
    shard_bytes: int = ...,
    threads: int | None = ...,
    progress: bool = ...,
    version: str | int | None = ...,
) -> Source | None: ...


def prepare(
    source: Source,
    directory: PathLike,
    *,
    executor: str = "threads",
    part: Part | None = None,
    compress: bool = False,
    shard_bytes: int = SHARD_BYTES,
    threads: int | None = None,
    progress: bool = True,
    version: str | int | None = None,
) -> Source | None:
    """Store the deterministic part of a source, and return a source that reads from there.

    Its batches equal those of `source`: random transforms and maps still run afresh on top. Only
    shards that are missing, damaged or out of date are written, so it is safe to call on every
    run, and from several processes at once.

    Args:
        directory: A folder for this source alone. What was prepared there before is replaced.
        executor: "threads", or "ray" for a running Ray cluster whose nodes all see the files.
        part: "i/n" or (i, n), from 0: write every n-th shard. The part that ends last completes
            the folder, and the others return None.
        compress: Deflate the shards. They become smaller and slower to read.
        shard_bytes: About how much a shard holds before compression; 256 MiB by default. A shard
            is what a part or a Ray task takes on, and what is lost if the job is killed.
        threads: By default, this process's share of the cores. The result does not depend on it.
        progress: Draw a bar if stderr is a terminal.
        version: Your own name for this state of the data: another one writes it anew. With it,
            no rows of your code are made again as evidence, and files' change times do not count.

    Examples:
        >>> source = hr.from_arrays({"x": np.arange(6).reshape(3, 2)})
        >>> prepared = hr.prepare(source, "prepared")
        >>> prepared[2]
        {'x': array([4, 5])}
        >>> prepared.fingerprint() == source.fingerprint()
        True
    """
    return run(
        source,
        directory,
        executor=executor,
        part=part,
        compress=compress,
        shard_bytes=shard_bytes,
        threads=threads,
        progress=progress,
        version=version,
    ).source


def open_prepared(directory: PathLike, *, code: Sequence[object] = (), mmap: bool = True) -> Source:
    """The source that `prepare` stored, with its augmentation. The original files are not needed.

    Args:
        directory: A local folder or a URL.
        code: Your own functions and transforms that run on top of the stored part, in the order
            in which they are applied. Code is never stored.
        mmap: Map uncompressed shards into memory. False copies them, which is slower but
            survives a shard that another program cuts short in mid-read.

    Examples:
        >>> def double(sample, rng):
        ...     return {"x": 2 * sample["x"]}
        >>> _ = hr.prepare(hr.from_arrays({"x": np.arange(3)}).map(double), "prepared")
        >>> hr.open_prepared("prepared", code=[double])[2]
        {'x': np.int64(4)}
    """
    check_switches(mmap=mmap)
    return read_manifest(paths.resolve(directory), code, bool(mmap))


def run(
    source: Source,
    directory: PathLike,
    *,
    executor: str,
    part: Part | None,
    compress: bool,
    shard_bytes: int,
    threads: int | None,
    progress: bool,
    version: str | int | None,
) -> Outcome:
    """`prepare`, with an account of what it did."""
    if not isinstance(source, Source):
        raise ValueError(f"prepare takes a Source, not {type(source).__name__}.")
    check_switches(compress=compress)
    if not isinstance(version, str | numbers.Integral | None):
        raise ValueError(f"version takes a text or a whole number; got {version!r}.")
    threads, share = executors.check_executor(executor, threads), executors.check_part(part)
    folder = folders.local_folder(directory)
    with folders.changing(folder):
        pass  # The folder must be known as ours before inputs that hold it are listed.
    manifest = Manifest(
        source,
        functools.partial(
            lay_out,
            shard_bytes=check_int("shard_bytes", shard_bytes, 1),
            compressed=bool(compress),
            version=None if version is None else str(version),
            threads=threads,
        ),
    )
    layouts = [layout for _, layout in manifest.tables.values()]
    with folders.changing(folder):
        leases = [folders.lease(folder / key, create=True) for key in manifest.tables]
        if not _holds(folder / NAME, manifest.files[NAME]):
            (folder / NAME).unlink(missing_ok=True)  # Or it would be opened while it is stale.

    shards = {(t.key, n): folder / t.name(n) for t in layouts for n in range(t.shards)}
    own, written = list(shards)[share], 0
    with progress_bar("Preparing", len(own), show=progress) as advance:
        for is_new in _build(Builder(folder, manifest.tables), own, executor, threads):
            written += is_new
            advance(1)

    with folders.changing(folder) as guard:
        missing = sum(not path.exists() for path in shards.values())
        if missing and part is None:
            raise OSError(
                f"{missing} shards that were written are not in {folder}. Run this again."
            )
        if not missing:
            for name, content in manifest.files.items():
                if not _holds(folder / name, content):
                    with folders.writing(folder / name) as file:
                        file.write(content)
            folders.remove_unused(folder, [*manifest.tables, *manifest.files], guard)
    # From memory, because another job may already have replaced the manifest with its own.
    prepared = None if missing else restore(str(folder), manifest.files, manifest.code, mmap=True)
    del leases
    return Outcome(prepared, written, len(own) - written, missing)


def _build(
    builder: Builder, shards: Sequence[tuple[str, int]], executor: str, threads: int
) -> Iterator[bool]:
    if executor == "ray":
        return executors.on_ray(Builder.build, shards, builder)
    context = pass_context(threads)
    return (builder.build(shard, threads, context) for shard in shards)


def _holds(path: Path, content: bytes) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size == len(content) and path.read_bytes() == content
    return False
