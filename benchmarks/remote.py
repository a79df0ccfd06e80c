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
import statistics
import tempfile
import time
from unittest import mock

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import fsspec
import h5py
import numpy as np

import headrace as hr
from benchmarks.peers import remote as peers
from benchmarks.results import Comparison, Cost, Role
from headrace.images.generate import write_class_folders
from headrace.io import paths
from headrace.io.remote import client, ranges
from headrace.weather.generate import frame
from tests.remote import servers

DELAY_SECONDS = 0.03
STEPS, CHANNELS, GRID = 257, 2, (256, 512)
CHUNK, CROP = 64, 96
BATCH = 16
FILLING_BATCHES = 4
ROUNDS = 3
PEER_CROPS = 32
SERIAL = "headrace, one request at a time"

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def data(folder):
    return harness.generated(folder.parent / "remote", write)


def write(root):
    write_class_folders(root / "bucket" / "pictures" / "train", 64)
    with h5py.File(root / "bucket" / "2020.h5", "w") as file:
        storage = {"chunks": (1, 1, CHUNK, CHUNK), "compression": 1, "shuffle": True}
        fields = file.create_dataset("fields", (STEPS, CHANNELS, *GRID), np.float32, **storage)
        for step in range(STEPS):
            fields[step] = frame(step, CHANNELS, GRID)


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
    """The bucket's URL, a maker of fsspec's file system, and a count of the bytes received."""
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
        connect = functools.partial(fsspec.filesystem, protocol, **options)
        # A forked worker would otherwise drop this one, and try to close its connections.
        _inherited = connect()
        try:
            yield url, connect, received
        finally:
            process.kill()


def steady_rate(source):
    """Samples a second in a new loader's first epoch, once its queue of requests has filled."""
    with hr.Loader(source, BATCH, shuffle=True) as loader:
        times = [time.perf_counter() for _ in loader]
    return BATCH * (len(times) - FILLING_BATCHES) / (times[-1] - times[FILLING_BATCHES - 1])


def serially(source, count):
    with mock.patch.object(client, "MOST_REQUESTS", 1):
        return harness.drain(source.subset(range(0, 8 * count, 8)), count, threads=0)


def check(remote, local):
    for name, values in local[3].items():
        np.testing.assert_array_equal(remote[3][name], values)


def rows(name, source, serial_samples, peer, fetch):
    """`fetch` gets the same bytes through fsspec, 64 requests at a time, and decodes nothing."""
    workers = peers.loader(peer)
    works = {
        "peer": lambda: sum(map(len, workers)),
        "serial": lambda: serially(source, serial_samples),
        "fetch": fetch,
    }
    rates = harness.rates(works, ROUNDS - 1)
    ours = statistics.median(steady_rate(source) for _ in range(ROUNDS))
    row = functools.partial(Comparison, name, ours=ours, cores=2)
    yield row(f"{peer.name} in DataLoader", theirs=rates["peer"])
    yield row("fsspec, bytes only", theirs=rates["fetch"], role=Role.LIMIT)
    yield row(SERIAL, theirs=rates["serial"], target=8, role=Role.OTHER)


def pictures(protocol, folder):
    root = data(folder)
    opened = functools.partial(hr.images.open, dataset="folder", size=224, dtype="uint8")
    with served(protocol, root) as (url, connect, _):
        source = opened(f"{url}/pictures", augment=False)
        check(source, opened(root / "bucket" / "pictures", augment=False))
        files = [str(path) for path in paths.find_files(f"{url}/pictures")]
        peer = peers.Images(connect, files)
        np.testing.assert_allclose(peer[0][3], source[3]["image"].astype(int), atol=2)
        name = f"JPEG files over {protocol.upper()}"
        yield from rows(name, source, BATCH, peer, lambda: len(connect().cat(files, batch_size=64)))


def crop_boxes(source, indices):
    """Each sample's x and y in the stored array."""
    corners = [source.draws(index)["corner"].tolist() for index in indices]
    return [
        np.s_[index : index + 2, 0:CHANNELS, top : top + CROP, left : left + CROP]
        for index, (top, left) in zip(indices, corners, strict=True)
    ]


def open_crops(path):
    return hr.weather.open(f"{path}/2020.h5", crop=(CROP, CROP), augment=True)


def chunk_spans(root, boxes):
    """For each box, the (start, stop) in the file of the chunks that it touches."""
    with h5py.File(root / "bucket" / "2020.h5") as file:
        fields = file["fields"]

        def span(part):
            corner = [s.start - s.start % n for s, n in zip(part, fields.chunks, strict=True)]
            chunk = fields.id.get_chunk_info_by_coord(tuple(corner))
            return chunk.byte_offset, chunk.byte_offset + chunk.size

        return [[span(part) for part in fields.iter_chunks(box)] for box in boxes]


def crops(protocol, folder):
    root = data(folder)
    local = open_crops(root / "bucket")
    # The same few in every round, so that h5py has their part of the index, but no chunks.
    boxes = crop_boxes(local, range(0, len(local), len(local) // PEER_CROPS))
    spans = [span for own in chunk_spans(root, boxes) for span in ranges.joined(own)]
    with served(protocol, root) as (url, connect, _):
        source, path = open_crops(url), f"{url}/2020.h5"
        check(source, local)
        np.testing.assert_array_equal(peers.Crops(connect, path, boxes)[0][0][0], source[0]["x"])

        def fetch():
            starts, stops = map(list, zip(*spans, strict=True))
            connect().cat_ranges(
                [path] * len(spans), starts, stops, batch_size=64, on_error="raise"
            )
            return len(boxes)

        name = f"HDF5 crops over {protocol.upper()}"
        yield from rows(name, source, 2, peers.Crops(connect, path, boxes), fetch)


def crop_bytes(folder):
    """Bytes on the wire, headers included, beside those of the chunks touched."""
    root = data(folder)
    indices = range(0, STEPS - 1, 4)
    spans = chunk_spans(root, crop_boxes(open_crops(root / "bucket"), indices))
    touched = sum(stop - start for own in spans for start, stop in own)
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
    yield Cost("HDF5 crop over S3, bytes fetched", fetched / touched, "× its chunks", most=2)
    yield Cost("HDF5 file over S3, fetched to open", once / 1e6, "MB")


WORKLOADS = {
    f"{workload.__name__}-{protocol}": functools.partial(workload, protocol)
    for workload in (pictures, crops)
    for protocol in ("s3", "http")
} | {"crop-bytes": crop_bytes}

if __name__ == "__main__":
    harness.main(WORKLOADS)
