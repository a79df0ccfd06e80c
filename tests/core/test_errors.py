import errno
import gc
import logging
import pickle

import numpy as np
import pytest

import headrace as hr
from tests.sources import Noisy, assert_same_batches, run


@pytest.mark.parametrize("threads", [0, 3])
def test_the_first_damaged_sample_is_named_after_the_batches_before_it(threads):
    loader = hr.Loader(Noisy(20, damaged=[9, 11], delay=0.002), 4, threads=threads)
    batches = iter(loader)
    assert [next(batches)["index"][0] for _ in range(2)] == [0, 4]
    with pytest.raises(
        hr.DataError, match=r"part9.bin: The checksum is wrong. \[sample 9"
    ) as caught:
        next(batches)
    assert loader.state_dict()["position"] == 8
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_skipping_substitutes_logs_and_keeps_the_step_count(caplog):
    def loader(threads):
        source = Noisy(21, damaged=[3, 4, 20], delay=0.001)
        return hr.Loader(source, 4, shuffle=True, on_error="skip", threads=threads)

    skipping = loader(threads=3)
    with caplog.at_level(logging.WARNING, "headrace"):
        batches = run(skipping)
    assert len(batches) == len(skipping) == 6
    assert skipping.report().skipped == len(caplog.records) == 3
    assert "part20.bin" in caplog.text
    index, valid, value = (
        np.concatenate([b[n] for b in batches]) for n in ("index", "valid", "value")
    )
    assert sorted(index[valid]) == sorted(set(range(21)) - {3, 4, 20})
    assert np.array_equal(value[:, 0], index)
    assert_same_batches(run(loader(threads=0)), batches)


def test_a_skipped_sample_does_not_keep_its_batch_from_reuse():
    source = Noisy(200, width=1 << 15, damaged=range(0, 200, 4))
    loader = hr.Loader(source, 4, on_error="skip", threads=0, memory=0)
    gc.disable()
    try:
        assert sum(len(batch["index"]) for batch in loader) == 200
    finally:
        gc.enable()
    assert loader.report().pool_bytes == 2 * 4 * 4 << 15


def test_skipping_stops_past_its_budget_which_each_epoch_renews():
    source = Noisy(20, damaged=[1, 5, 9])
    assert len(run(hr.Loader(source, 4, on_error="skip", max_skipped=3), 2)) == 10
    with pytest.raises(hr.DataError, match="part9.bin.*max_skipped=2"):
        run(hr.Loader(source, 4, on_error="skip", max_skipped=2))


def test_data_that_is_all_damaged_is_not_skipped_for_ever():
    with pytest.raises(hr.DataError, match="other samples"):
        run(hr.Loader(Noisy(5, damaged=range(5)), 2, on_error="skip"))


@pytest.mark.parametrize("threads", [0, 2])
def test_a_bug_in_user_code_is_never_skipped(threads):
    source = Noisy(8).map(lambda sample, rng: {"r": 1 // int(sample["value"][0] - 6)})
    with pytest.raises(ZeroDivisionError, match="while reading sample 6"):
        run(hr.Loader(source, 4, on_error="skip", threads=threads))


def test_an_error_in_a_shared_part_reaches_the_consumer():
    class Parts(Noisy):
        def read(self, request, out):
            request.context.parallel(lambda _: Noisy.read(self, request, out), range(4))

    with pytest.raises(hr.DataError, match="part2.bin"):
        run(hr.Loader(Parts(4, damaged=[2]), 2, threads=2))


class Faulty:
    def __init__(self, faults):
        self.faults = faults

    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index in self.faults:
            raise OSError(self.faults[index], "made up", "a\n\x1b[31m\udce9.bin")
        return index


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE])
@pytest.mark.parametrize("first", [None, errno.ENOENT])
def test_a_fault_that_may_pass_is_never_skipped(number, first):
    source = hr.from_dataset(data := Faulty({}))
    data.faults = dict.fromkeys(range(8), number) | {0: first or number}
    with pytest.raises(hr.DataError, match=rf"Errno {number}\]") as caught:
        list(hr.Loader(source, 1, threads=0, on_error="skip"))
    assert "other samples" not in str(caught.value)


def test_names_are_escaped_in_errors_and_logs(caplog):
    source = hr.from_dataset(Faulty({3: errno.ENOENT}))
    with pytest.raises(hr.DataError) as caught:
        source[3]
    assert str(caught.value).startswith(r"a\n\x1b[31m\udce9.bin: ")
    assert caught.value.path == "a\n\x1b[31m\udce9.bin"
    logging.getLogger("headrace").warning("%s", "é 100%\n\x9b")
    assert caplog.messages == [r"é 100%\n\x9b"]
