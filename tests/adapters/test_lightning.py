import random

import numpy as np
import pytest

import headrace as hr
from tests.adapters.ranks import run_ranks
from tests.adapters.support import halves, regression

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings(
        "ignore:.*(LeafSpec|exists and is not empty|ckpt_path|dirpath|no `val_dataloader)"
    ),
]

STEPS = 3  # In an epoch of 21 samples, with batches of 8.


def new_model():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer = torch.nn.Linear(3, 1)
            self.trained, self.validated = [], []

        def training_step(self, batch):
            self.trained.append(batch["index"][batch["valid"]].tolist())
            return ((self.layer(batch["x"]) - batch["y"]) ** 2).mean()

        def validation_step(self, batch):
            self.validated += batch["index"][batch["valid"]].tolist()

        def predict_step(self, batch):
            return batch["x"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)

    return Model()


def new_trainer(saving=None, **options):
    import lightning

    checkpoints = saving and [lightning.pytorch.callbacks.ModelCheckpoint(save_top_k=-1, **saving)]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        callbacks=checkpoints,
        enable_checkpointing=bool(saving),
        **quiet,
        **options,
    )


def new_loaders(batch_size=8):
    return [
        hr.Loader(regression(), batch_size, shuffle=shuffle, framework="torch", threads=2)
        for shuffle in (True, False)
    ]


def expected_steps(epochs, steps=STEPS):
    loader = hr.Loader(regression(), 8, shuffle=True)
    return [loader.batch(e, step)["index"].tolist() for e in range(epochs) for step in range(steps)]


def test_fit_and_validate_take_the_loader_as_it_is():
    model, (train, val) = new_model(), new_loaders()
    next(iter(train))
    new_trainer(max_epochs=3).fit(model, train, val)
    assert model.trained == expected_steps(3)
    sanity_check = list(range(16))
    assert model.validated == sanity_check + 3 * list(range(21))

    model.validated.clear()
    new_trainer().validate(model, val, verbose=False)
    assert model.validated == list(range(21))


@pytest.mark.filterwarnings("ignore:Couldn't infer the batch indices")
def test_bfloat16_reaches_the_model():
    import torch

    source, values = halves()
    (x,) = new_trainer().predict(new_model(), hr.Loader(source, 4, framework="torch"))
    assert x.dtype == torch.bfloat16
    assert np.array_equal(x.float(), values)


SAVING = {
    "each step": {"every_n_train_steps": 1},
    "epoch end": {"save_on_train_epoch_end": True},
    "validation end": {"save_on_train_epoch_end": False},
}


def fit(folder, saving, checkpoint=None, *, validates, **options):
    """The trained model, and its checkpoints by step."""
    model = new_model()
    trainer = new_trainer({**SAVING[saving], "dirpath": folder, "filename": "{step}"}, **options)
    trainer.fit(model, *new_loaders()[: 1 + validates], ckpt_path=checkpoint)
    return model, {int(path.stem.removeprefix("step=")): path for path in folder.glob("*.ckpt")}


@pytest.mark.parametrize("end", ["max_epochs", "max_steps"])
@pytest.mark.parametrize(
    ("saving", "validates", "steps"),
    [
        *[(saving, True, steps) for saving in SAVING for steps in (STEPS, 2)],
        ("each step", False, STEPS),
        ("each step", False, 2),
        ("epoch end", False, STEPS),
    ],
)
def test_every_checkpoint_resumes_to_the_same_weights(tmp_path, saving, validates, steps, end):
    length = {"max_epochs": 3} if end == "max_epochs" else {"max_steps": 3 * steps}
    options = {"validates": validates, "limit_train_batches": steps, **length}
    whole, saved = fit(tmp_path / "whole", saving, **options)
    assert whole.trained == expected_steps(3, steps)
    assert {steps, 2 * steps} <= saved.keys()
    for step in sorted(saved.keys() - {3 * steps}):
        resumed, _ = fit(tmp_path / str(step), saving, saved[step], **options)
        assert resumed.trained == whole.trained[step:], step
        assert resumed.layer.weight.tolist() == whole.layer.weight.tolist()


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("saving", ["each step", "epoch end"])
def test_a_run_that_lost_an_epoch_number_resumes_again(tmp_path, saving, validates):
    options = {"validates": validates, "max_steps": 4 * STEPS}
    whole, saved = fit(tmp_path / "whole", "epoch end", **options)
    _, saved = fit(tmp_path / "once", saving, saved[STEPS], **options)
    assert 2 * STEPS in saved
    for step in sorted(saved.keys() - {4 * STEPS}):
        twice, _ = fit(tmp_path / str(step), saving, saved[step], **options)
        assert twice.trained == whole.trained[step:], step


def fit_until(stop, folder, checkpoint, saving, sizes, validates, limit):
    """The indices that each step trained on, and the last checkpoint."""
    model, seen = new_model(), []

    def training_step(batches):
        batches = batches if len(sizes) > 1 else [batches]
        seen.append([batch["index"].tolist() for batch in batches])
        return model.layer(batches[0]["x"]).sum()

    model.training_step = training_step
    sources = [regression().subset(range(size)) for size in sizes]
    train = [hr.Loader(source, 4, shuffle=True, framework="torch") for source in sources]
    options = {"max_steps": stop, "limit_train_batches": limit, "num_sanity_val_steps": 0}
    trainer = new_trainer({**SAVING.get(saving, {}), "dirpath": folder}, **options)
    val = new_loaders()[1] if validates else None
    trainer.fit(model, train if len(train) > 1 else train[0], val, ckpt_path=checkpoint)
    if saving == "by hand" or trainer.checkpoint_callback._last_global_step_saved != stop:
        trainer.save_checkpoint(folder / "last.ckpt")
        return seen, folder / "last.ckpt"
    return seen, trainer.checkpoint_callback.best_model_path


@pytest.mark.parametrize("seed", range(48))
def test_a_fit_that_is_stopped_anywhere_trains_on_the_batches_of_an_unbroken_one(tmp_path, seed):
    rng = random.Random(seed)
    setting = (
        rng.choice([*SAVING, "default", "by hand"]),
        rng.choice([[19], [19], [3], [19, 7], [6, 19], [13, 13]]),
        rng.random() < 0.5,
        rng.choice([None, None, 1, 2, 3]),
    )
    stops, checkpoint, found = [*sorted(rng.sample(range(1, 13), 3)), 17], None, []
    for stop in stops:
        seen, checkpoint = fit_until(stop, tmp_path / str(stop), checkpoint, *setting)
        found += seen
    assert found == fit_until(17, tmp_path / "whole", None, *setting)[0], (setting, stops)


def fit_with_ddp(folder):
    model, (train, val) = new_model(), new_loaders(batch_size=4)
    assert len(train) == 6  # Lightning has not yet started the ranks.
    trainer = new_trainer(strategy="ddp", devices=2, max_epochs=2, num_sanity_val_steps=0)
    trainer.fit(model, train, val)
    threads = hr.Loader(regression(), 4).report().threads
    return {"trained": model.trained, "validated": model.validated, "threads": threads}


def test_lightnings_ddp_divides_the_data_once(tmp_path):
    first, second = run_ranks(fit_with_ddp, tmp_path)
    joined = [a + b for a, b in zip(first["trained"], second["trained"], strict=True)]
    assert joined == expected_steps(2)
    assert sorted(first["validated"] + second["validated"]) == sorted(2 * list(range(21)))
    assert first["threads"] == max(1, hr.Loader(regression(), 4).report().threads // 2)
