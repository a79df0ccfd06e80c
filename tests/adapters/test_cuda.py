"""The device path on a real GPU. They skip without one."""

import json

import numpy as np
import pytest

import headrace as hr
from headrace.cli.main import main
from tests.adapters.support import TimeFirst, halves, pooled, write_packed_weather
from tests.sources import Noisy

pytestmark = pytest.mark.heavy

# About 10 ms, far longer than the loader needs to refill a buffer.
BUSY_CYCLES = 20_000_000


@pytest.fixture(autouse=True)
def torch():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("No CUDA device.")
    return torch


def on_gpu(source, batch_size, **options):
    return hr.Loader(source, batch_size, framework="torch", device="cuda", **options)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("own_stream", [False, True])
def test_queued_steps_see_their_own_batch(torch, threads, own_stream):
    loader = on_gpu(Noisy(80, width=1 << 22), 2, shuffle=True, threads=threads)
    wrong = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for batch in loader:
            torch.cuda._sleep(BUSY_CYCLES)
            wrong.append((batch["value"] != batch["index"][:, None]).sum())
        assert torch.stack(wrong).tolist() == [0] * 40
    assert loader.report().pool_bytes < loader.report().bytes / 4


def test_host_memory_waits_for_a_slow_copy(torch):
    loader = on_gpu(pooled(), 2, fields=("value",), threads=2)
    kept = []
    for (values,) in loader:
        with torch.cuda.stream(loader._delivery._transfers._device._side_stream):
            torch.cuda._sleep(BUSY_CYCLES)
        kept.append(values)
    loader.close()
    assert (torch.cat(kept).cpu() == torch.arange(40)[:, None]).all()


def test_the_pool_is_pinned(torch):
    pool = on_gpu(pooled(), 2)._prefetcher.maker.pool
    assert torch.from_numpy(pool.empty((1 << 20,), np.dtype(np.uint8))).is_pinned()


def test_bfloat16_arrives_on_the_current_device(torch):
    source, values = halves()
    x = next(iter(on_gpu(source, 4)))["x"]
    assert (x.dtype, x.device.index) == (torch.bfloat16, torch.cuda.current_device())
    assert np.array_equal(x.float().cpu(), values)


def test_a_repeated_axis_is_sent_once():
    source = pooled(4)
    source.spec = {"value": hr.Field((5,), "float32", repeated_axis=0)}
    value = on_gpu(source, 2).batch(0, 1)["value"]
    assert value.stride(1) == 0
    assert value.tolist() == [[2] * 5, [3] * 5]


def test_compact_values_are_normalised_on_the_device():
    options = {"normalize": {"x": ([3, 40], [7, 0.3])}}
    x = on_gpu(TimeFirst(), 4, **options).batch(0, 1)["x"]
    assert x.is_cuda
    expected = hr.Loader(TimeFirst(), 4, **options).batch(0, 1)["x"]
    np.testing.assert_array_max_ulp(x.cpu().numpy(), expected, 1)


def test_bench_includes_the_step(tmp_path, capsys):
    write_packed_weather(tmp_path)
    assert main(["bench", "weather", str(tmp_path), "--device", "cuda", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["step"] == "sum(x·y) on cuda"
