"""Against torchvision and timm themselves, where they are installed."""

import itertools

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace import images
from headrace.images import generate
from tests.images.reference import noise, run

pytestmark = pytest.mark.heavy

MODEL = "timm/resnet18.a1_in1k"


def test_trivialaugment_is_torchvisions():
    theirs = pytest.importorskip("torchvision.transforms.autoaugment")
    wide = theirs.TrivialAugmentWide()
    operations = wide._augmentation_space(31).items()
    for pixels in (noise(70, 91), noise(224, 224)):
        for (number, (name, (amounts, signed))), level, sign in itertools.product(
            enumerate(operations), range(31), (1, -1)
        ):
            amount = float(amounts[level]) * (sign if signed else 1) if amounts.ndim else 0.0
            image = Image.fromarray(pixels)
            expected = theirs._apply_op(image, name, amount, wide.interpolation, None)
            step = images.TrivialAugment().fixed(operation=number, level=level, sign=sign)
            assert np.array_equal(run(pixels, step), expected), (name, level, sign)


def test_randaugment_is_timms(monkeypatch):
    theirs = pytest.importorskip("timm.data.auto_augment")
    pixels = noise(100, 224)
    for (number, name), magnitude, sign in itertools.product(
        enumerate(theirs._RAND_INCREASING_TRANSFORMS), (0, 1, 2.5, 5, 7, 8.63, 9, 10), (1, -1)
    ):
        monkeypatch.setattr(theirs, "_randomly_negate", lambda value, sign=sign: sign * value)
        options = {"interpolation": Image.BICUBIC if "Shear" in name else Image.NEAREST}
        expected = theirs.AugmentOp(name, 1, magnitude, options)(Image.fromarray(pixels))
        step = images.RandAugment(1, magnitude).fixed(operation=number, applied=True, sign=sign)
        difference = abs(run(pixels, step).astype(int) - expected).max()
        assert difference <= ("Shear" in name), (name, magnitude, sign)


def test_the_bicubic_chain_gives_timms_answers(tmp_path):
    """It needs the model in Hugging Face's cache: `hf download timm/resnet18.a1_in1k`."""
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    cached = pytest.importorskip("huggingface_hub").try_to_load_from_cache
    if not isinstance(weights := cached(MODEL, "model.safetensors"), str):
        pytest.skip(f"{MODEL} has not been downloaded")
    model = timm.create_model(MODEL.removeprefix("timm/"), checkpoint_path=weights).eval()
    config = timm.data.resolve_data_config(model=model)
    generate.write_class_folders(tmp_path, 2)
    side = int(224 / config["crop_pct"])
    chain = [images.Resize(side, interpolation="bicubic"), images.CenterCrop(224)]
    source = images.open(tmp_path, dataset="folder", transform=chain, normalize=True)
    ours = next(iter(hr.Loader(source, len(source), framework="torch")))["image"]
    transform = timm.data.create_transform(**config)
    theirs = torch.stack([transform(Image.open(source.describe(i))) for i in range(len(source))])
    assert torch.equal(ours, theirs)
    with torch.no_grad():
        answers = [model(batch).argmax(1).tolist() for batch in (ours, theirs)]
    assert answers[0] == answers[1]
    assert len(set(answers[0])) > 1
