import os
import pickle
import signal

import numpy as np
import pytest

import headrace as hr
from tests.adapters.ranks import run_ranks
from tests.adapters.support import assert_kept_slices_stay_intact, halves, pooled, regression

pytestmark = pytest.mark.heavy

EPOCHS = 3


def test_bfloat16_arrives_as_bfloat16():
    import torch

    source, values = halves()
    x = hr.Loader(source, 4, framework="torch").batch(0, 0)["x"]
    assert x.dtype == torch.bfloat16
    assert np.array_equal(x.float(), values)


def test_text_and_dates_stay_numpy():
    source = hr.from_arrays({"name": ["a", "b"], "time": np.array([1, 2], "M8[h]")})
    batch = hr.Loader(source, 2, framework="torch").batch(0, 0)
    assert batch["name"].tolist() == ["a", "b"]
    assert batch["time"].dtype == "M8[h]"


def test_memory_is_reused_but_never_under_a_tensor():
    loader = hr.Loader(pooled(), 2, fields=("value",), framework="torch", threads=0)
    assert_kept_slices_stay_intact(values for (values,) in loader)
    assert loader.report().pool_bytes < loader.report().bytes / 2


def test_a_device_without_streams_gets_plain_copies():
    loader = pickle.loads(pickle.dumps(hr.Loader(pooled(), 2, framework="torch", device="meta")))
    assert {tensor.device.type for tensor in next(iter(loader)).values()} == {"meta"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framework": "torch", "device": "cuda:99"}, "finds \\d+ CUDA device"),
        ({"framework": "torch", "device": "gpu"}, "such as 'cuda'"),
        ({"device": "cuda"}, "Add framework='torch'"),
    ],
)
def test_a_wrong_device_is_refused_when_the_loader_is_built(options, message):
    with pytest.raises(ValueError, match=message):
        hr.Loader(pooled(), 2, **options)


def train_with_ddp(folder, killed_after):
    """An ordinary DDP script, which resumes from the checkpoint in `folder` if there is one."""
    import torch
    from torch import distributed

    loader = hr.Loader(regression(), 4, shuffle=True, framework="torch", threads=2)
    next(iter(loader))  # A look at the data, before the ranks exist.
    distributed.init_process_group("gloo", rank=int(os.environ["LOCAL_RANK"]), world_size=2)
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint, first_epoch, steps = folder / "checkpoint.pt", 0, []
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
        first_epoch = loader.epoch
    for epoch in range(first_epoch, EPOCHS):
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            ((model(batch["x"]) - batch["y"])[:, 0] ** 2 * batch["valid"]).mean().backward()
            optimizer.step()
            steps.append(batch["index"][batch["valid"]].tolist())
            if len(steps) == killed_after:
                if distributed.get_rank() == 0:
                    torch.save(
                        {name: part.state_dict() for name, part in parts.items()}, checkpoint
                    )
                distributed.barrier()
                os.kill(os.getpid(), signal.SIGKILL)
    distributed.destroy_process_group()
    return {"steps": steps, "weights": [p.tolist() for p in model.parameters()]}


def test_ddp_sees_every_sample_once_and_resumes_to_the_same_weights(tmp_path):
    whole = run_ranks(train_with_ddp, tmp_path, None)
    joined = [a + b for a, b in zip(whole[0]["steps"], whole[1]["steps"], strict=True)]
    alone = hr.Loader(regression(), 8, shuffle=True)
    assert joined == [batch["index"].tolist() for _ in range(EPOCHS) for batch in alone]
    assert sorted(np.concatenate(joined[:3])) == list(range(21))

    assert run_ranks(train_with_ddp, tmp_path, 4) == [None, None]
    for resumed, unbroken in zip(run_ranks(train_with_ddp, tmp_path, None), whole, strict=True):
        assert resumed["steps"] == unbroken["steps"][4:]
        assert resumed["weights"] == unbroken["weights"] == whole[0]["weights"]
