"""Remote files with 30 ms added to each request: python -m benchmarks.remote

It needs rclone on the PATH, which serves the files on loopback through a proxy that delays.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import multiprocessing
import os
import socket
import tempfile
from unittest import mock

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import fsspec
import h5py
import numpy as np

import headrace as hr
from benchmarks.results import Comparison
from headrace.images.generate import write_class_folders
from headrace.io import paths
from headrace.io.remote import client
from headrace.weather.generate import frame
from tests.remote import servers

DELAY_SECONDS = 0.03
STEPS, CHANNELS, GRID = 257, 2, (256, 512)
CHUNK, CROP = 64, 96
BATCH = 16
ROUNDS = 3
SERIAL = "headrace, one request at a time"

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def data(folder):
    root = folder.parent / "remote"
    if root.exists():
        return root
    partial = root.with_name("remote.partial")
    write_class_folders(partial / "bucket" / "pictures" / "train", 64)
    with h5py.File(partial / "bucket" / "2020.h5", "w") as file:
        storage = {"chunks": (1, 1, CHUNK, CHUNK), "compression": 1, "shuffle": True}
        fields = file.create_dataset("fields", (STEPS, CHANNELS, *GRID), np.float32, **storage)
        for step in range(STEPS):
            fields[step] = frame(step, CHANNELS, GRID)
    return partial.rename(root)


def proxy(listener, port, received):
    """Holds each request back, and adds the bytes of each reply to `received`."""

    async def pipe(reader, writer, is_request):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while piece := await reader.read(1 << 20):
                if is_request:
                    await asyncio.sleep(DELAY_SECONDS)
                else:
                    received.value += len(piece)
                writer.write(piece)
                await writer.drain()

    async def connect(reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies, requests = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(pipe(reader, requests, True), pipe(replies, writer, False))

    async def serve():
        await (await asyncio.start_server(connect, sock=listener, backlog=256)).serve_forever()

    asyncio.run(serve())


@contextlib.contextmanager
def served(protocol, root):
    """The bucket's URL, fsspec's file system for it, and a count of the bytes received."""
    processes = multiprocessing.get_context("fork")
    received = processes.RawValue("q")
    # rclone would read megabytes ahead of each range, and a whole file for each ETag.
    flags = ["--buffer-size", "0", *(["--etag-hash", ""] if protocol == "s3" else [])]
    with (
        harness.cores(2),
        servers.rclone(protocol, root, *flags) as port,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        process = processes.Process(target=proxy, args=(listener, port, received), daemon=True)
        process.start()
        endpoint = f"http://127.0.0.1:{listener.getsockname()[1]}"
        url, options = f"{endpoint}/bucket", {}
        if protocol == "s3":
            url, options = "s3://bucket", servers.s3_options(endpoint)
            hr.configure_remote(url, storage_options=options)
            options = {**options, "config_kwargs": {"max_pool_connections": 64}}
        try:
            yield url, fsspec.filesystem(protocol, **options), received
        finally:
            process.kill()


def epoch(source):
    return harness.drain(source, BATCH, shuffle=True)


def serially(source, count):
    with mock.patch.object(client, "MOST_REQUESTS", 1):
        return harness.drain(source.subset(range(0, 8 * count, 8)), count, threads=0)


def check(remote, local):
    for name, values in local[3].items():
        np.testing.assert_array_equal(remote[3][name], values)


def rows(title, works, targets):
    rates = harness.rates(works, ROUNDS)
    ours = rates.pop("")
    for peer, theirs in rates.items():
        yield Comparison(title, peer, ours, theirs, targets.get(peer), cores=2)


def pictures(protocol, folder):
    root = data(folder)
    opened = functools.partial(hr.images.open, dataset="folder", size=224, dtype="uint8")
    with served(protocol, root) as (url, file_system, _):
        source = opened(f"{url}/pictures")
        check(source, opened(root / "bucket" / "pictures"))
        files = [str(path) for path in paths.find_files(f"{url}/pictures")]
        works = {
            "": lambda: epoch(source),
            SERIAL: lambda: serially(source, BATCH),
            "fsspec's concurrent `cat`, no decoding": lambda: len(file_system.cat(files)),
        }
        yield from rows(f"JPEG files, {protocol}", works, {SERIAL: 8})


def crop_boxes(source, indices):
    """Each sample's x and y in the stored array."""
    corners = [source.draws(index)["corner"].tolist() for index in indices]
    return [
        np.s_[index : index + 2, :, top : top + CROP, left : left + CROP]
        for index, (top, left) in zip(indices, corners, strict=True)
    ]


def open_crops(path):
    return hr.weather.open(f"{path}/2020.h5", crop=(CROP, CROP), augment=True)


def crops(protocol, folder):
    root = data(folder)
    local = open_crops(root / "bucket")
    # The same few in every round, so that h5py has their part of the index, but no chunks.
    boxes = crop_boxes(local, range(0, len(local), 43))
    with served(protocol, root) as (url, file_system, _):
        source = open_crops(url)
        check(source, local)
        # With this block size, h5py needs a single request for each sample.
        with (
            file_system.open(f"{url}/2020.h5", block_size=3 << 19) as stream,
            h5py.File(stream, rdcc_nbytes=0) as file,
        ):
            fields = file["fields"]
            np.testing.assert_array_equal(fields[crop_boxes(local, [3])[0]][0], source[3]["x"])
            works = {
                "": lambda: epoch(source),
                SERIAL: lambda: serially(source, 2),
                "h5py on an fsspec file": lambda: len([fields[box] for box in boxes]),
            }
            yield from rows(f"HDF5 crops, {protocol}", works, {SERIAL: 8})


def crop_bytes(folder):
    """Bytes on the wire, headers included, over those of the chunks touched. Under 2 is the aim."""
    root = data(folder)
    indices = range(0, STEPS - 1, 4)
    touched = 0
    with h5py.File(root / "bucket" / "2020.h5") as file:
        fields = file["fields"]
        for box in crop_boxes(open_crops(root / "bucket"), indices):
            for part in fields.iter_chunks((box[0], slice(0, CHANNELS), *box[2:])):
                corner = [s.start - s.start % n for s, n in zip(part, fields.chunks, strict=True)]
                touched += fields.id.get_chunk_info_by_coord(tuple(corner)).size
    with (
        served("s3", root) as (url, _, received),
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, HEADRACE_CACHE=cache),
    ):
        source = open_crops(url)
        source[1]
        once = received.value
        for index in indices:
            source[index]
        fetched = received.value - once
    size = (root / "bucket" / "2020.h5").stat().st_size
    each = [amount / len(indices) / 1000 for amount in (fetched, touched)]
    yield Comparison("Fetched for a crop", "the chunks that it touches", *each, unit="kB", cores=2)
    title = "Fetched to open a file and list its chunks"
    yield Comparison(title, "the file", once / 1e6, size / 1e6, unit="MB", cores=2)


WORKLOADS = {
    f"{workload.__name__}-{protocol}": functools.partial(workload, protocol)
    for workload in (pictures, crops)
    for protocol in ("s3", "http")
} | {"crop-bytes": crop_bytes}

if __name__ == "__main__":
    harness.main(WORKLOADS)
