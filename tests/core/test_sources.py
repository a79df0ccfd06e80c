import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.core.random import uniforms
from headrace.testing import check_source
from tests.sources import Noisy, numbers, run


@dataclasses.dataclass(frozen=True)
class Shift(hr.Transform):
    most: float = 1.0

    def outputs(self, spec):
        return {"x": spec["x"]}

    def draw(self, keys, spec):
        return {"by": uniforms(keys, 0, 0, self.most)}

    def apply(self, batch, draws, out, spec):
        out["x"][...] = batch["x"] + draws["by"][:, None]


def jitter(sample, rng):
    return {"x": sample["x"][:2] + rng.random(), "name": f"n{sample['label']}"}


def unchanged(sample, rng):
    return sample


def column(source, name):
    return hr.Loader(source, len(source), threads=0).batch(0, 0)[name]


RAGGED = [np.arange(n * 2).reshape(n, 2) for n in (3, 0, 5, 1)]
SOURCES = {
    "arrays": lambda: numbers(9),
    "strided": lambda: hr.from_arrays({"x": np.arange(24, dtype=">i2").reshape(4, 6).T}),
    "ragged": lambda: hr.from_arrays({"v": RAGGED, "text": list("abcd")}),
    "dataset": lambda: hr.from_dataset([(np.full(3, i), i / 2) for i in range(5)]),
    "subset": lambda: Noisy(20).subset([4, 4, -1, 0, 7]),
    "concat": lambda: hr.concat([Noisy(5), Noisy(0), Noisy(7)]),
    "large concat": lambda: hr.concat(Noisy(3, width=40_000), Noisy(2, width=40_000)),
    "ragged concat": lambda: hr.concat([hr.from_arrays({"v": RAGGED})] * 2),
    "mix": lambda: hr.mix([Noisy(5), Noisy(3)], [1, 2]),
    "transform": lambda: numbers(9).transform(Shift(), Shift().fixed(by=2)),
    "map": lambda: numbers(9).map(jitter),
    "ragged map": lambda: hr.from_arrays({"v": RAGGED}).map(unchanged),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_keeps_the_contract(name):
    check_source(SOURCES[name]())


class Unwritten(Noisy):
    def read(self, request, out):
        super().read(
            request, {name: rows[:, :1] if rows.ndim > 1 else rows for name, rows in out.items()}
        )


class Unseeded(Noisy):
    def read(self, request, out):
        for rows in out.values():
            rows[...] = np.random.random()


class ByRow(Noisy):
    def read(self, request, out):
        for rows in out.values():
            rows.T[...] = np.arange(len(request))


class Replacing(Noisy):
    def read(self, request, out):
        out["draw"] = np.zeros(len(request))


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Unwritten, "not written completely"),
        (Unseeded, "differs between two reads"),
        (ByRow, "order of the rows"),
        (Replacing, "not replace them"),
    ],
)
def test_the_contract_catches_faulty_sources(kind, message):
    with pytest.raises(AssertionError, match=message):
        check_source(kind(9))


def test_indexing_gives_the_loaders_sample():
    source = Noisy(9)
    batch = hr.Loader(source, 9, shuffle=True, seed=2).batch(3, 0)
    for index, draw in zip(batch["index"], batch["draw"], strict=True):
        assert source.sample(index, seed=2, epoch=3)["draw"] == draw
    assert source[-1]["value"][0] == 8
    assert len(list(source)) == 9
    with pytest.raises(IndexError, match="no sample 9"):
        source[9]


@pytest.mark.parametrize(
    "chosen", [[3, -1, 3], slice(7, 1, -2), range(2, 5), range(-2, 0), np.arange(9) % 2 == 0]
)
def test_subsets_choose_as_numpy_does(chosen):
    subset = numbers(9).subset(chosen)
    expected = np.arange(9)[chosen]
    assert np.array_equal(column(subset, "x")[:, 0], 3 * expected)
    assert np.array_equal(subset.labels(), expected % 3)


@pytest.mark.parametrize("chosen", [[9], [-10], [0.5], [[1]], [True], range(5, 11)])
def test_bad_subsets_are_refused(chosen):
    with pytest.raises(ValueError, match="sample|subset"):
        numbers(9).subset(chosen)


def test_views_keep_groups():
    assert Noisy(12).subset(range(2, 9)).groups().edges.tolist() == [0, 2, 6, 7]
    assert hr.concat(Noisy(5), Noisy(4)).groups().edges.tolist() == [0, 4, 5, 9]


def test_concat_needs_equal_fields():
    with pytest.raises(ValueError, match="equal fields.*'value'"):
        hr.concat(Noisy(2), Noisy(2, width=3))


@given(st.lists(st.tuples(st.integers(1, 30), st.integers(1, 5)), min_size=1, max_size=4))
def test_a_mix_holds_every_sample_in_proportion(parts):
    sources = [hr.from_arrays({"label": np.arange(n) + 100 * i}) for i, (n, _) in enumerate(parts)]
    weights = np.array([weight for _, weight in parts])
    mixed = hr.mix(sources, weights)
    labels = column(mixed, "label")
    assert np.array_equal(labels, mixed.labels())
    assert set(labels) == {label for source in sources for label in source.labels()}
    for end in (len(labels) // 2, len(labels)):
        counts = np.bincount(labels[:end] // 100, minlength=len(parts))
        assert np.abs(counts - end * weights / weights.sum()).max() <= len(parts)


def test_a_mix_of_a_given_length():
    assert len(hr.mix([Noisy(50), Noisy(3)], [0.7, 0.3], length=20)) == 20


def test_draws_can_be_read_back_and_fixed():
    source = numbers(4).transform(Shift(), Shift())
    first, second = source.draws(2, epoch=1).values()
    assert first != second
    assert np.allclose(source.sample(2, epoch=1)["x"], np.array([6, 7, 8]) + first + second)
    assert numbers(4).transform(Shift()).draws(2, epoch=1) == {"Shift.by": first}
    assert numbers(4).transform(Shift().fixed(by=10))[1]["x"].tolist() == [13, 14, 15]
    with pytest.raises(ValueError, match="draws by, not 'angle'"):
        numbers(4).transform(Shift().fixed(angle=1))
    with pytest.raises(ValueError, match="source.map"):
        numbers(4).transform(abs)


def test_map_may_change_its_sample_without_changing_the_data():
    def double(sample, rng):
        sample["v"] *= 2
        return sample

    rows = [np.ones(2), np.ones(3)]
    batches = run(hr.Loader(hr.from_arrays({"v": rows}).map(double), 2), 2)
    assert batches[1]["v"].tolist() == [[2, 2, 0], [2, 2, 2]]
    assert rows[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    "items", [[np.ones(3), np.ones(1)], [1, 2.5], ["a", "b" * 300], [{"a": 1}, {"b": 1}]]
)
def test_items_that_do_not_fit_the_first_are_never_bent(items):
    with pytest.raises(hr.DataError, match="sample 1"):
        run(hr.Loader(hr.from_dataset(items), 2))


def test_a_data_set_with_a_variable_axis():
    spec = {"tokens": hr.Field((None,), "int32"), "label": hr.Field((), "int64")}
    source = hr.from_dataset([([1, 2], 0), ([3], 1)], spec=spec)
    assert column(source, "tokens").tolist() == [[1, 2], [3, 0]]


def test_a_data_set_whose_first_file_is_missing_can_be_skipped(tmp_path):
    class Files:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return np.load(tmp_path / f"{index}.npy")

    for index in (1, 2):
        np.save(tmp_path / f"{index}.npy", index)
    source = hr.from_dataset(Files())
    with pytest.raises(hr.DataError, match="0.npy"):
        source[0]
    assert run(hr.Loader(source, 3, on_error="skip"))[0]["valid"].tolist() == [False, True, True]


@pytest.mark.heavy
def test_pytorchs_own_loader_stacks_variable_axes_and_text():
    import torch

    source = hr.from_arrays({"v": RAGGED, "text": [["a", "b"]] * 4, "label": np.arange(4)})
    batch = next(iter(torch.utils.data.DataLoader(source, 4)))
    for name in ("v", "v_length", "label"):
        assert np.array_equal(batch[name].numpy(), column(source, name))
    assert [list(texts) for texts in batch["text"]] == [["a"] * 4, ["b"] * 4]


def test_arrays_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="equal lengths"):
        hr.from_arrays({"a": [1, 2], "b": [1]})


def test_sources_describe_themselves():
    assert "9 samples; x: float32(3)" in repr(numbers(9))
    assert "<th>label</th>" in numbers(9)._repr_html_()


class Replacing(hr.Source):
    def __init__(self):
        self.spec = numbers(4).spec

    def __len__(self):
        return 4

    def fingerprint(self):
        return {}

    def read(self, request, out):
        for name in out:
            out[name] = np.ones_like(out[name])


class ReplacingStep(Shift):
    def apply(self, batch, draws, out, spec):
        out["x"] = batch["x"] + 1


@pytest.mark.parametrize(
    "source",
    [
        Replacing(),
        Replacing().subset([1, 0]),
        Replacing().transform(Shift()),
        hr.concat(Replacing(), numbers(4)),
        hr.mix([numbers(4), Replacing()]),
        numbers(4).transform(ReplacingStep()),
    ],
)
def test_replacing_an_output_is_refused_and_never_gives_stale_memory(source):
    for read in (lambda: column(source, "x"), lambda: list(source), lambda: hr.statistics(source)):
        with pytest.raises(ValueError, match=r"replaced out\['\w+'\] instead of filling it"):
            read()


@pytest.mark.parametrize("edges", [[0, 2], [1, 4], [0, 3, 2, 4], [0, 9], []])
def test_groups_that_would_lose_samples_are_refused(edges):
    source = numbers(4)
    source.groups = lambda: hr.Groups(edges)
    with pytest.raises(ValueError, match="must rise from 0 to its length, 4"):
        hr.Loader(source, 2, shuffle="block")


def test_text_of_different_widths_is_joined_whole():
    parts = [hr.from_arrays({"name": names}) for names in (["a", "b"], ["three", "four"], ["xy"])]
    assert column(hr.concat(parts), "name").tolist() == ["a", "b", "three", "four", "xy"]
    check_source(hr.mix(parts))


def test_text_needs_a_width():
    with pytest.raises(ValueError, match="needs a width"):
        hr.Field((), str)


class Series:
    """Like a column of text in pandas, this is no array but becomes one of objects."""

    def __array__(self, dtype=None, copy=None):
        return np.array(["a", "bcd"], object)


@pytest.mark.parametrize("names", [Series(), np.array(["a", "bcd"], np.dtypes.StringDType())])
def test_text_may_come_as_objects(names):
    assert column(hr.from_arrays({"name": names}), "name").tolist() == ["a", "bcd"]


def test_a_mask_is_never_dropped_in_silence():
    hr.from_arrays({"t": np.ma.masked_equal([1, 2], -999)})
    with pytest.warns(hr.DataWarning, match="mask of 't'"):
        hr.from_arrays({"t": np.ma.masked_equal([1, -999], -999)})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: numbers(3).map(lambda sample: sample), r"map calls function\(sample, rng\)"),
        (lambda: numbers(3).map(3), r"map calls function\(sample, rng\)"),
        (lambda: hr.from_dataset([[np.ones(2), 3]]), "may be a tuple or a dict"),
        (lambda: hr.from_arrays({"note": [None, 1]}), "'note' holds Python objects"),
    ],
)
def test_common_mistakes_say_what_to_do(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
