import os

import numpy as np
import pytest

import headrace as hr
from tests.adapters.ranks import run_ranks
from tests.adapters.support import TimeFirst, halves, pooled, regression
from tests.sources import numbers

pytestmark = pytest.mark.heavy


def sharding(*spec, **mesh):
    """A sharding over a mesh with the given axis sizes."""
    import jax

    devices = np.reshape(jax.devices()[: np.prod([*mesh.values()])], [*mesh.values()])
    return jax.NamedSharding(jax.sharding.Mesh(devices, tuple(mesh)), jax.P(*spec))


def shard_shapes(array):
    return {shard.data.shape for shard in array.addressable_shards}


def test_batches_go_to_the_device_named():
    import jax

    for device, expected in [(None, 0), ("cpu", 0), (jax.devices()[2], 2)]:
        batch = hr.Loader(numbers(8), 4, framework="jax", device=device).batch(0, 1)
        assert batch["x"].devices() == {jax.devices()[expected]}
        assert batch["x"][:, 0].tolist() == [12, 15, 18, 21]


def test_a_sharded_loader_trains_and_fills_its_last_batch():
    import jax

    @jax.jit
    def step(weights, batch):
        def loss(weights):
            return ((batch["x"] @ weights - batch["y"])[:, 0] ** 2 * batch["valid"]).mean()

        return weights - 0.2 * jax.grad(loss)(weights)

    device = sharding("data", data=4)
    loader = hr.Loader(regression(), 8, shuffle=True, framework="jax", device=device)
    plain = hr.Loader(regression(), 8, shuffle=True)
    weights = np.zeros((3, 1), np.float32)
    for _ in range(10):
        for batch, expected in zip(loader, plain, strict=True):
            assert shard_shapes(batch["x"]) == {(2, 3)}
            assert np.array_equal(np.asarray(batch["x"])[np.asarray(batch["valid"])], expected["x"])
            weights = step(weights, batch)
    assert batch["valid"].tolist() == [True] * 5 + [False] * 3
    assert loader.state_dict() == plain.state_dict()
    assert np.allclose(weights[:, 0], [1, -2, 3], atol=0.05)


def test_the_sharding_follows_each_arrays_axes():
    device = sharding("data", None, "model", data=2, model=2)
    batch = hr.Loader(TimeFirst(), 4, framework="jax", device=device).batch(0, 0)
    assert shard_shapes(batch["x"]) == {(3, 2, 1)}
    assert shard_shapes(batch["index"]) == {(2,)}
    assert np.array_equal(batch["x"], hr.Loader(TimeFirst(), 4).batch(0, 0)["x"])


def test_normalised_values_keep_their_sharding():
    ones = np.ones((4, 1), np.float32)
    source = hr.from_arrays({"x": np.full((4, 6), 5, np.int16), "x_mean": ones, "x_std": 2 * ones})
    device = sharding("data", "model", data=2, model=2)
    x = hr.Loader(source, 4, framework="jax", device=device, normalize=True).batch(0, 0)["x"]
    assert shard_shapes(x) == {(2, 3)}
    assert (x == 2).all()


def test_bfloat16_arrives_as_bfloat16():
    source, values = halves()
    x = hr.Loader(source, 4, framework="jax", device=sharding("data", data=4)).batch(0, 0)["x"]
    assert x.dtype == "bfloat16"
    assert np.array_equal(np.asarray(x).astype(np.float32), values)


@pytest.mark.parametrize("shards", [1, 2])
def test_memory_is_reused_but_never_under_an_array(shards):
    device = sharding("data", data=shards)
    loader = hr.Loader(pooled(), 2, fields=("value",), framework="jax", device=device, threads=0)
    kept = {step: values for step, (values,) in enumerate(loader) if step % 5 == 0}
    for step, values in kept.items():
        assert (np.asarray(values) == [[2 * step], [2 * step + 1]]).all()
    assert loader.report().pool_bytes < loader.report().bytes / 2


def test_integers_are_never_wrapped_round():
    import jax

    source = hr.from_arrays({"seconds": [2**40], "time": np.array([1], "M8[h]")})
    with pytest.raises(ValueError, match="'seconds' holds values that do not fit"):
        hr.Loader(source, 1, framework="jax").batch(0, 0)
    with jax.enable_x64(True):
        batch = hr.Loader(source, 1, framework="jax").batch(0, 0)
    assert batch["seconds"].tolist() == [2**40]
    assert batch["time"].dtype == "M8[h]"


def test_bad_options_are_refused_when_the_loader_is_built():
    for device, message in [
        (sharding("data", data=4), "multiple of that"),
        ("abacus", "no device 'abacus'"),
        (3, "NamedSharding"),
    ]:
        with pytest.raises(ValueError, match=message):
            hr.Loader(numbers(8), 6, framework="jax", device=device)


def load_global_arrays(folder):
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(os.environ["LOCAL_RANK"]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )

    def own_rows(batch_size, device):
        return [
            (
                len(index),
                {
                    shard.index[0].start or 0: shard.data.tolist()
                    for shard in index.addressable_shards
                },
            )
            for (index,) in hr.Loader(
                numbers(11), batch_size, fields=("index",), framework="jax", device=device
            )
        ]

    table = hr.from_arrays({"x": np.arange(32.0).reshape(4, 8)})
    by_column = sharding("data", "space", data=1, space=4)
    columns = next(iter(hr.Loader(table, 4, framework="jax", device=by_column)))["x"]
    return {
        "by data": own_rows(4, sharding("data", data=4)),
        "by model": own_rows(8, sharding("data", model=2, data=2)),
        "unsharded": own_rows(4, None),
        "by column": [columns.shape, columns.addressable_shards[0].data[0].tolist()],
    }


def test_two_processes_each_load_their_part_of_a_global_array(tmp_path):
    first, second = run_ranks(load_global_arrays, tmp_path)
    assert first["by data"] == [[8, {"0": [0, 1], "2": [2, 3]}], [4, {"0": [8], "1": [9]}]]
    assert second["by data"] == [[8, {"4": [4, 5], "6": [6, 7]}], [4, {"2": [10], "3": [0]}]]
    assert first["by model"] == second["by model"]
    assert first["by model"][0] == [8, {"0": [0, 1, 2, 3], "4": [4, 5, 6, 7]}]
    assert second["unsharded"][0] == [4, {"0": [4, 5, 6, 7]}]
    assert (first["by column"], second["by column"]) == ([[4, 8], [0, 1]], [[4, 8], [4, 5]])
