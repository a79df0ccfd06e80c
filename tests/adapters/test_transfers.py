"""The order of copies to a device, on a stand-in that does everything as late as it may."""

import collections
import contextlib
import ctypes
import gc
import itertools
import pickle
import threading
import time
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import headrace as hr
from headrace.core.buffers import aligned_bytes
from headrace.loader.delivery.torch import CudaDevice, StreamedDelivery, TorchDelivery
from tests.adapters.support import pooled
from tests.sources import assert_same_batches, run


class Stream:
    """Queued work, which runs only when somebody waits for it."""

    def __init__(self):
        self.queue = collections.deque()
        self.finished = 0

    def mark(self):
        return Event(self, self.finished + len(self.queue))


class Event:
    def __init__(self, stream, position):
        self.stream, self.position = stream, position

    def query(self):
        return self.stream.finished >= self.position

    def synchronize(self):
        while not self.query():
            self.stream.queue.popleft()()
            self.stream.finished += 1


class FakeDevice:
    """Like CUDA, it copies from pinned memory by address, and keeps no array alive."""

    def __init__(self):
        self.side, self.compute = Stream(), Stream()
        self.blocks, self.unpinned = [], []
        self.copies_started = 0
        self.fails_at = None

    def pinned_bytes(self, size):
        self.blocks.append(aligned_bytes(size))
        return self.blocks[-1]

    def pin(self, memory):
        block = np.ctypeslib.as_array(
            (ctypes.c_uint8 * len(memory)).from_address(memory.ctypes.data)
        )
        self.blocks.append(block)
        return lambda: self.unpinned.append(block)

    def start_copy(self, array):
        self.copies_started += 1
        if self.copies_started == self.fails_at:
            raise MemoryError
        if not any(np.shares_memory(array, block) for block in self.blocks):
            return array.copy()
        tensor, address = np.full_like(array, -1), array.ctypes.data
        self.side.queue.append(lambda: ctypes.memmove(tensor.ctypes.data, address, tensor.nbytes))
        return tensor

    def mark_copies(self):
        return self.side.mark()

    def hand_over(self, tensors, copied):
        self.compute.queue.append(copied.synchronize)
        return self.compute.mark()

    def queue_step(self, batch, results):
        """Queue work that appends the batch's values to `results`."""
        self.compute.queue.append(lambda: results.append({k: v.copy() for k, v in batch.items()}))

    def finish(self):
        self.compute.mark().synchronize()


def on_device(device, source=None, **options):
    loader = hr.Loader(source or pooled(), 2, shuffle=True, **options)
    loader._delivery = StreamedDelivery(lambda: device)
    return loader


def expected_batches(epochs=1):
    return run(hr.Loader(pooled(), 2, shuffle=True, threads=0), epochs)


def first_with_the_next_sent_ahead(loader, device):
    """Takes batches, slowly, until the copy of the next has begun. Returns how many it took."""
    for taken, batch in enumerate(loader, 1):
        if device.copies_started > taken * len(batch):
            return taken
        time.sleep(0.02)
    raise AssertionError("No copy started ahead of its step.")


@pytest.mark.parametrize("threads", [0, 1, 3])
@pytest.mark.parametrize("memory", [0, None])
def test_memory_is_reused_only_after_its_copy(threads, memory):
    device, results = FakeDevice(), []
    loader = on_device(device, pooled(delay=0.0002), threads=threads, memory=memory)
    for _ in range(3):
        for batch in loader:
            device.queue_step(batch, results)
    device.finish()
    assert_same_batches(results, expected_batches(3))
    assert device.copies_started <= 4 * (len(results) + 1)
    assert loader.report().pool_bytes <= 22 * results[0]["value"].nbytes


def test_the_host_neither_waits_for_the_latest_step_nor_runs_far_ahead():
    device, results = FakeDevice(), []
    for step, batch in enumerate(on_device(device, threads=0)):
        assert len(results) == max(0, step - 1)
        device.queue_step(batch, results)
    assert len(device.blocks) <= 2


def test_a_batch_sent_ahead_is_not_part_of_the_state():
    device, results = FakeDevice(), []
    loader = on_device(device, pooled(delay=0.001), threads=2)
    taken = first_with_the_next_sent_ahead(loader, device)
    assert device.copies_started == 4 * (taken + 1)
    resumed = hr.Loader(pooled(), 2, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert_same_batches(list(resumed), expected_batches()[taken:])

    for batch in loader:
        device.queue_step(batch, results)
    device.finish()
    assert_same_batches(results, expected_batches(2)[20:])


@pytest.mark.parametrize("closes", [False, True])
def test_a_batch_outlives_its_loader(closes):
    device = FakeDevice()
    loader = on_device(device, threads=0)
    batch = next(iter(loader))
    assert device.side.queue
    if closes:
        loader.close()
    else:
        del loader
        gc.collect()
    for block in device.blocks:
        block[:] = 0xAB  # Its next owner.
    device.finish()
    assert_same_batches([batch], expected_batches()[:1])


def test_a_closed_loader_starts_again():
    device, results = FakeDevice(), []
    loader = on_device(device, threads=2)
    for batch in loader:
        device.queue_step(batch, results)
        loader.close()
    device.finish()
    assert_same_batches(results, expected_batches())


def test_a_failed_copy_keeps_its_memory_and_hands_nothing_over():
    device = FakeDevice()
    device.fails_at = 2
    loader = on_device(device, threads=0)
    with pytest.raises(MemoryError):
        next(iter(loader))
    assert loader.position == 0
    next(iter(loader))
    assert len(device.blocks) == 2


def test_only_wanted_numbers_are_copied():
    device = FakeDevice()
    source = hr.from_arrays({"name": ["a", "a"], "x": [1, 1], "y": [3, 4]})
    name, x = next(iter(on_device(device, source, fields=("name", "x"), threads=0)))
    assert (name.tolist(), x.tolist(), device.copies_started) == (["a", "a"], [1, 1], 1)


def test_a_running_loader_can_be_pickled():
    loader = hr.Loader(pooled(), 2, fields=("index",))
    loader._delivery = StreamedDelivery(FakeDevice)
    next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader))))[0].tolist() == [0, 1]


def test_memory_is_pinned_only_up_front_and_on_the_consumers_thread():
    device, threads = FakeDevice(), []
    pinned_bytes = device.pinned_bytes
    device.pinned_bytes = lambda size: threads.append(threading.get_ident()) or pinned_bytes(size)
    batches = iter(on_device(device, pooled(delay=0.001), threads=2))
    next(batches)
    assert set(threads) == {threading.get_ident()}
    count = len(threads)
    assert len(list(batches)) == 19
    assert len(threads) == count


def test_every_call_to_cuda_is_made_with_the_chosen_gpu_current(monkeypatch):
    current, seen = [0], []

    @contextlib.contextmanager
    def device(chosen):
        current.append(chosen.index)
        yield
        current.pop()

    def note(*arguments, **options):
        seen.append(current[-1])
        return mock.MagicMock(record_event=note)

    cuda = SimpleNamespace(device=device, Stream=note, stream=note, current_stream=note)
    torch = SimpleNamespace(cuda=cuda, empty=note, from_numpy=note, uint8=None)
    torch.device = lambda kind, index: SimpleNamespace(index=index)
    monkeypatch.setattr("headrace.loader.delivery.torch._torch", lambda: torch)
    gpu = CudaDevice(torch.device("cuda", 3))
    gpu.pinned_bytes(8)
    gpu.hand_over([gpu.start_copy(np.ones(2))], gpu.mark_copies())
    assert seen == [3] * 7


def test_float64_stays_on_the_host_beside_an_apple_gpu(monkeypatch):
    tensor = lambda array: SimpleNamespace(to=lambda device: device.type)  # noqa: E731
    monkeypatch.setattr("headrace.loader.delivery.torch.as_tensor", tensor)
    batch = {"x": np.ones(2, np.float32), "shift": np.ones(2)}
    found = TorchDelivery(SimpleNamespace(type="mps")).convert(batch)
    assert (found["x"], type(found["shift"])) == ("mps", SimpleNamespace)


def test_the_shared_pool_of_processes_is_pinned_once():
    device, results = FakeDevice(), []
    with on_device(device, processes=1) as loader:
        for batch in itertools.chain(loader, loader):
            device.queue_step(batch, results)
        device.finish()
        assert device.side.finished == len(results)  # Each came from pinned memory.
        assert len(device.blocks) == len(loader._running.block_sizes()) / 2
        assert not device.unpinned
    assert_same_batches(results, expected_batches(2))
    del batch, loader
    gc.collect()
    assert len(device.unpinned) == len(device.blocks)
