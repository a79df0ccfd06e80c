import os

import pytest

import headrace as hr
from tests.adapters.ranks import run_ranks
from tests.adapters.support import halves, regression

pytestmark = pytest.mark.heavy


def train_with_accelerate(folder):
    os.environ.update(RANK=os.environ["LOCAL_RANK"], LOCAL_WORLD_SIZE="2")
    import accelerate
    import torch

    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    plain = hr.Loader(regression(), 4, shuffle=True, framework="torch", threads=2)
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    model, optimizer, prepared = accelerator.prepare(model, optimizer, plain)
    loader = hr.adapters.to_accelerate(prepared, accelerator)

    def train(saves):
        log = {"gathered": [], "stepped": []}
        for _ in range(loader.epoch, 2):
            for batch in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(((model(batch["x"]) - batch["y"]) ** 2).mean())
                    optimizer.step()
                    optimizer.zero_grad()
                log["gathered"].append(accelerator.gather_for_metrics(batch["index"]).tolist())
                log["stepped"].append(accelerator.sync_gradients)
                if saves and len(log["stepped"]) == 2:
                    accelerator.save_state(folder / "state")
        return {**log, "weights": [p.tolist() for p in model.parameters()]}

    whole = train(saves=True)
    accelerator.load_state(folder / "state")
    resumed = train(saves=False)
    other = hr.adapters.to_accelerate(hr.Loader(halves()[0], 2, framework="torch"), accelerator)
    facts = {
        "passed through": prepared is plain,
        "steps": len(loader),
        "dtype": str(next(iter(other))["x"].dtype),
        "in a loader": accelerator.gradient_state.in_dataloader,
    }
    accelerator.end_training()
    return whole, resumed, facts


def test_two_processes_shard_once_accumulate_gather_and_resume(tmp_path):
    alone = hr.Loader(regression(), 8, shuffle=True)
    expected = [batch["index"].tolist() for _ in range(2) for batch in alone]
    for whole, resumed, facts in run_ranks(train_with_accelerate, tmp_path):
        assert whole["gathered"] == expected
        assert whole["stepped"] == [False, True, True] * 2
        assert resumed["gathered"] == expected[2:]
        assert resumed["weights"] == whole["weights"]
        assert facts == {
            "passed through": True,
            "steps": 3,
            "dtype": "torch.bfloat16",
            "in a loader": False,
        }


def test_the_loader_must_deliver_tensors():
    with pytest.raises(ValueError, match="framework='torch'"):
        hr.adapters.to_accelerate(hr.Loader(regression(), 4), None)
    with pytest.raises(ValueError, match="takes a hr.Loader"):
        hr.adapters.to_accelerate(regression(), None)
