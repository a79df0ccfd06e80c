import json

import numpy as np
import pytest

import headrace as hr
from tests.sources import Noisy, assert_same_batches, joined, numbers, run


def test_batches_hold_the_fields_with_index_and_valid():
    batches = list(hr.Loader(numbers(10), 4))
    assert [b["index"].tolist() for b in batches] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    for batch in batches:
        assert list(batch) == ["x", "label", "index", "valid"]
        assert batch["index"].dtype == np.int64
        assert batch["valid"].dtype == bool
        assert batch["valid"].all()
        assert np.array_equal(batch["x"][:, 0], batch["index"] * 3)


def test_fields_gives_a_tuple_and_computes_no_others():
    class Watched(Noisy):
        def read(self, request, out):
            assert list(out) == ["value"]
            super().read(request, out)

    index, value = next(iter(hr.Loader(Watched(8), 4, fields=("index", "value"))))
    assert index.tolist() == value[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_threads_change_nothing(threads, shuffle):
    source = Noisy(37, delay=0.0003)
    expected = run(hr.Loader(source, 5, shuffle=shuffle, threads=0), epochs=2)
    assert_same_batches(run(hr.Loader(source, 5, shuffle=shuffle, threads=threads), 2), expected)


def test_random_draws_never_repeat_across_samples_epochs_seeds_or_ranks():
    source = Noisy(40).map(lambda sample, rng: {**sample, "mapped": rng.random()})
    draws = [
        value
        for seed in (0, 1)
        for rank in (0, 1)
        for batch in run(hr.Loader(source, 4, seed=seed, threads=3, rank=rank, world_size=2), 3)
        for value in (*batch["draw"], *batch["mapped"])
    ]
    assert len(set(draws)) == len(draws) == 2 * 3 * 40 * 2


def test_global_random_state_is_neither_read_nor_changed():
    np.random.seed(1)
    first = run(hr.Loader(Noisy(9), 4, shuffle=True))
    assert np.random.random() == np.random.RandomState(1).random()
    np.random.seed(2)
    assert_same_batches(run(hr.Loader(Noisy(9), 4, shuffle=True)), first)


def test_each_pass_is_the_next_epoch_even_after_a_break():
    loader = hr.Loader(Noisy(12), 4, shuffle=True)
    assert_same_batches(list(loader), [loader.batch(0, step) for step in range(3)])
    assert_same_batches([next(iter(loader))], [loader.batch(1, 0)])
    iter(loader)
    assert_same_batches(list(loader), [loader.batch(2, step) for step in range(3)])
    loader.set_epoch(7)
    assert_same_batches(list(loader), [loader.batch(7, step) for step in range(3)])
    with pytest.raises(IndexError, match="no step 3"):
        loader.batch(0, 3)


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("length", "world"), [(21, 2), (24, 3), (50, 4), (13, 6)])
def test_ranks_joined_equal_one_process(length, world, drop_last):
    options = {"shuffle": True, "drop_last": drop_last, "seed": 5}
    ranks = [hr.Loader(Noisy(length), 2, rank=r, world_size=world, **options) for r in range(world)]
    one = hr.Loader(Noisy(length), 2 * world, **options)
    assert {len(loader) for loader in ranks} == {len(one)}
    assert_same_batches(joined([run(loader, 2) for loader in ranks]), run(one, 2))


def test_21_samples_on_2_ranks_are_counted_once_each():
    ranks = [list(hr.Loader(numbers(21), 4, rank=rank, world_size=2)) for rank in range(2)]
    assert [[len(b["index"]) for b in batches] for batches in ranks] == [[4, 4, 3]] * 2
    assert ranks[1][-1]["valid"].tolist() == [True, True, False]
    assert np.concatenate([b["index"] for b in joined(ranks)]).tolist() == list(range(21))


def test_fewer_samples_than_ranks():
    ranks = [list(hr.Loader(numbers(3), 2, rank=rank, world_size=8)) for rank in range(8)]
    assert [b["valid"].tolist() for (b,) in ranks] == [[True]] * 3 + [[False]] * 5
    assert [b["index"].item() for (b,) in ranks] == [0, 1, 2, 0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("environment", "first"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, 2),
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "3", "SLURM_STEP_ID": "0"}, 4),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "8", "SLURM_STEP_NUM_TASKS": "2"}, 2),
    ],
)
def test_rank_is_found_at_first_use(monkeypatch, environment, first):
    loader = hr.Loader(numbers(12), 2)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert next(iter(loader))["index"][0] == first


def test_a_slurm_batch_script_is_one_process(monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert len(hr.Loader(numbers(12), 2)) == 6


def test_weights_draw_in_proportion_with_fresh_keys():
    batch = hr.Loader(Noisy(4000), 4000, weights=np.arange(4000) % 4).batch(0, 0)
    shares = np.bincount(batch["index"] % 4, minlength=4) / 4000
    assert shares[0] == 0
    assert np.allclose(shares[1:], [1 / 6, 2 / 6, 3 / 6], atol=0.025)
    assert len(set(batch["draw"])) == 4000


def test_balanced_weights_even_out_classes():
    source = hr.from_arrays({"label": np.repeat([7, 2, 9], [5000, 900, 100])})
    labels = hr.Loader(source, 6000, weights="balanced").batch(0, 0)["label"]
    assert np.allclose(np.unique(labels, return_counts=True)[1] / 6000, 1 / 3, atol=0.02)


def test_a_variable_axis_is_padded_with_zeros():
    rows = [np.full((2, n), n, np.float32) for n in (3, 0, 20000, 1, 15000, 2)]
    for batch in run(hr.Loader(hr.from_arrays({"v": rows}), 2, shuffle=True), 4):
        assert batch["v"].shape[2] == batch["v_length"].max()
        assert batch["v"].flags.c_contiguous
        for padded, length, index in zip(
            batch["v"], batch["v_length"], batch["index"], strict=True
        ):
            assert np.array_equal(padded[:, :length], rows[index])
            assert not padded[:, length:].any()


def test_time_first_and_repeated_axes():
    class Layouts(hr.Source):
        def __init__(self):
            self.spec = {
                "steps": hr.Field((3, 2), "int32", batch_axis=1),
                "ragged": hr.Field((None,), "int32", batch_axis=1),
                "still": hr.Field((5, 2), "bfloat16", repeated_axis=0),
            }

        def __len__(self):
            return 4

        def fingerprint(self):
            return {}

        def read(self, request, out):
            for row, index in enumerate(request.indices):
                out["steps"][row] = np.arange(6).reshape(3, 2) + 10 * index
                out["ragged"][row] = np.full(index, index, np.int32)
                out["still"][row] = index

    batch = next(iter(hr.Loader(Layouts(), 4)))
    assert batch["steps"].flags.c_contiguous
    assert batch["steps"][1, :, 0].tolist() == [2, 12, 22, 32]
    assert batch["ragged"].tolist() == [[0, 1, 2, 3], [0, 0, 2, 3], [0, 0, 0, 3]]
    assert batch["still"].shape == (4, 5, 2)
    assert batch["still"].strides[1] == 0
    assert (batch["still"][3] == 3).all()
    assert Layouts()[2]["still"].shape == (5, 2)


def test_a_value_that_depends_on_the_batch_sees_all_ranks_rows():
    class Centred(Noisy):
        def read(self, request, out):
            super().read(request, out)
            out["value"] -= request.whole_batch().indices.mean()

    source = Centred(30, delay=0.003).subset(range(3, 24))
    ranks = [hr.Loader(source, 4, shuffle=True, threads=2, rank=r, world_size=2) for r in (0, 1)]
    found = joined([run(loader) for loader in ranks])
    assert_same_batches(found, run(hr.Loader(source, 8, shuffle=True, threads=0)))
    assert all(abs(batch["value"].mean()) < 1e-5 for batch in found)


def test_report_counts_stages_and_waiting():
    def slow(sample, rng):
        return sample

    loader = hr.Loader(Noisy(10, delay=0.002).map(slow), 4, threads=0)
    assert "No batch" in str(loader.report())
    run(loader)
    report = loader.report()
    assert (report.batches, report.samples, report.skipped) == (3, 10, 0)
    assert report.seconds >= report.waited >= report.stages["read"] >= 0.02
    assert any("slow" in stage for stage in report.stages)
    assert "waited" in str(report)
    assert json.loads(json.dumps(report.as_dict()))["samples"] == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": 11, "drop_last": True}, "no batch"),
        ({"fields": ("lable",)}, "Did you mean 'label'"),
        ({"fields": "x"}, "one or more names"),
        ({"shuffle": "yes"}, "shuffle must be one of"),
        ({"threads": -1}, "threads"),
        ({"memory": -1}, "memory"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"rank": 1}, "together"),
        ({"on_error": "ignore"}, "on_error"),
        ({"framework": "pytorch"}, "Did you mean 'torch'"),
        ({"weights": [1, 2]}, "one value a sample"),
        ({"weights": [0] * 10}, "above zero"),
        ({"weights": [np.nan] * 10}, "finite"),
        ({"weights": "balanced", "shuffle": "block"}, "cannot go with"),
    ],
)
def test_bad_options_are_refused_when_the_loader_is_built(options, message):
    with pytest.raises(ValueError, match=message):
        hr.Loader(numbers(10), **{"batch_size": 2, **options})


def test_unusable_sources_are_refused():
    with pytest.raises(ValueError, match="from_dataset"):
        hr.Loader([1, 2], 1)
    with pytest.raises(ValueError, match="no samples"):
        hr.Loader(numbers(0), 1)
    with pytest.raises(ValueError, match="Rename"):
        hr.Loader(hr.from_arrays({"index": [1]}), 1)


def test_a_repeat_from_a_part_that_its_batch_lacks_still_has_a_batch():
    class Centred(Noisy):
        def read(self, request, out):
            super().read(request, out)
            out["value"] -= request.whole_batch().indices.max()

    ranks = [hr.Loader(hr.concat(Centred(4), Centred(5)), 2, rank=r, world_size=2) for r in (0, 1)]
    assert [run(loader)[-1]["valid"].tolist() for loader in ranks] == [[True], [False]]
