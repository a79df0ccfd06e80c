import dataclasses
import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import headrace as hr
from headrace import images
from headrace.images import generate
from headrace.images import source as source_module
from headrace.images.datasets import downloads
from headrace.images.tools import detect, plot
from tests.images import reference

DATASETS = ["mnist", "fashionmnist", "cifar10", "cifar100", "caltech101", "imagenet"]
PHOTOS = {"classes": ["n00000001", "n00000002"], "sizes": [(90, 120), (130, 70), (300, 64)]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    generate.write_mnist(root, 40, 10, suffix=".gz")
    generate.write_mnist(root, 40, 10, name="FashionMNIST")
    generate.write_cifar(root, 40, 10)
    generate.write_cifar(root, 40, 10, classes=100, binary=False)
    generate.write_class_folders(root / "caltech101/101_ObjectCategories", 8, **PHOTOS)
    for split in ("train", "val"):
        generate.write_class_folders(root / "ILSVRC2012" / split, 4, **PHOTOS)
    return root


@pytest.fixture
def photos(root):
    return functools.partial(images.open, root, dataset="imagenet")


def whole(source, **options):
    return hr.Loader(source, len(source), threads=0, **options).batch(0, 0)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("dataset", DATASETS)
def test_default_chains_keep_the_contract(root, dataset, split):
    source = images.open(root, dataset=dataset, split=split)
    shape = (1, 28, 28) if "mnist" in dataset else (3, 32, 32) if "ar" in dataset else (3, 224, 224)
    assert source.spec["image"] == hr.Field(shape, np.float32, ("channel", "y", "x"))
    assert source.spec["label"] == hr.Field((), np.int64)
    assert bool(source.draws(0)) == (split == "train")
    assert source.summary()["data set"] == f"{dataset}, {split}"
    hr.testing.check_source(source, samples=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        ("mnist", {"dtype": "float16"}),
        ("fashionmnist", {"label_transform": lambda label: label % 2}),
        ("cifar10", {}),
        ("cifar10", {"split": "test", "time_steps": 2}),
        ("mnist", {"transform": [images.RandomCrop((9, 40), 6, fill=3), images.RandomFlip()]}),
    ],
)
def test_usual_chains_in_one_kernel_equal_their_steps(root, dataset, options):
    fused, stepwise = (images.open(root, dataset=dataset, **options) for _ in range(2))
    assert fused._fused is not None
    stepwise._fused = None
    for name, expected in whole(stepwise, shuffle=True).items():
        assert whole(fused, shuffle=True)[name].tobytes() == expected.tobytes()
    assert str(fused.draws(3)) == str(stepwise.draws(3))


def test_the_fashion_chain_is_what_it_draws(root):
    stored = images.open(root, dataset="fashionmnist", augment=False, dtype="uint8", layout="HWC")
    source = images.open(root, dataset="fashionmnist", layout="HWC")
    for index in range(10):
        top, left, flip, angle = source.draws(index, epoch=2).values()
        crop = reference.window(stored[index]["image"], top - 4, left - 4, (28, 28))
        expected = reference.rotate(crop[:, ::-1] if flip else crop, angle) / np.float32(255)
        assert np.array_equal(source.sample(index, epoch=2)["image"], expected)


@pytest.mark.parametrize("cache", [False, True])
def test_fused_decoding_resizing_and_cropping_change_no_pixel(photos, cache):
    chains = [
        [images.RandomResizedCrop(40)],
        [images.Resize(48), images.RandomCrop(40)],
        [images.Resize(200), images.RandomCrop(40)],
        [images.Resize(36), images.RandomCrop(40, padding=3)],
    ]
    for chain in chains:
        source = photos(transform=chain, dtype="uint8", layout="HWC", cache=cache)
        for index in range(len(source)):
            pixels = np.asarray(Image.open(source.describe(index)))
            draws = {name.split(".")[1]: value for name, value in source.draws(index).items()}
            expected = reference.run(pixels, *chain[:-1], chain[-1].fixed(**draws))
            assert np.array_equal(source[index]["image"], expected)


def test_the_test_chain_resizes_crops_and_normalises(photos):
    source = photos(split="val", size=56, layout="HWC")
    pixels = images.read(source.describe(0))
    crop = reference.run(pixels, images.Resize(64), images.CenterCrop(56))
    expected = reference.normalize(crop, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert np.array_equal(source[0]["image"], expected)


def test_working_in_pieces_changes_nothing(photos, monkeypatch):
    expected = whole(photos(size=32))["image"]
    monkeypatch.setattr(source_module, "_VALUES_AT_ONCE", 3 * 3 * 32 * 32)
    assert np.array_equal(whole(photos(size=32))["image"], expected)


def test_cached_images_are_decoded_once_and_augmented_afresh(photos):
    with hr.Loader(photos(size=32, cache=True), 8, threads=0, fields=["image"]) as loader:
        [(first,)], [(second,)] = loader, loader
        assert (loader.report().cache_misses, loader.report().cache_hits) == (8, 8)
    assert np.array_equal(first, whole(photos(size=32))["image"])
    assert not np.array_equal(first, second)


def test_reduced_decoding_is_close_but_only_on_request(photos):
    exact, reduced = (
        whole(photos(split="val", size=16, dtype="uint8", reduce_to=side))["image"].astype(int)
        for side in (None, 32)
    )
    assert 0 < abs(exact - reduced).mean() < 3


def test_a_transform_replaces_the_whole_chain(root):
    cifar = functools.partial(images.open, root, dataset="cifar10")
    stored = cifar(augment=False, dtype="uint8")
    flipped = stored[3]["image"][..., ::-1]
    flip = images.RandomFlip(1)
    assert np.array_equal(cifar(transform=flip)[3]["image"], flipped / np.float32(255))
    assert np.array_equal(stored.transform(flip)[3]["image"], flipped)
    assert stored.transform(flip).classes == list(generate.SHAPES)
    expected = reference.normalize(flipped, 0.5, 2)
    assert np.array_equal(cifar(transform=[flip], normalize=(0.5, 2))[3]["image"], expected)
    ending = cifar(transform=[flip, images.Normalize(0.5, 2)], layout="HWC", dtype="float16")
    assert np.array_equal(ending[3]["image"], expected.transpose(1, 2, 0).astype(np.float16))
    default = cifar(augment=False)[3]["image"]
    assert np.array_equal(cifar(transform=[], normalize=True)[3]["image"], default)


def test_callables_mix_with_transforms_and_show_in_the_report(photos):
    ours = [images.Resize(40), images.RandomFlip(1), images.CenterCrop(32)]
    mixed = photos(transform=[ours[0], ImageOps.mirror, ours[2]])
    with hr.Loader(mixed, 8, threads=0) as loader:
        assert np.array_equal(next(iter(loader))["image"], whole(photos(transform=ours))["image"])
        assert {"call mirror", "decode", "Resize"} <= loader.report().stages.keys()
    hr.testing.check_source(mixed, samples=2)


def test_a_callable_may_change_the_shape_or_the_type(root):
    stored = images.open(root, dataset="mnist", augment=False, dtype="uint8")[0]["image"]
    flattened = images.open(root, dataset="mnist", transform=[np.ravel, lambda row: row / 2])
    assert flattened.spec["image"] == hr.Field((784,), np.float32)
    assert np.array_equal(flattened[0]["image"], stored.ravel() / 2)
    coloured = images.open(root, dataset="mnist", transform=lambda image: image.convert("RGB"))
    assert np.array_equal(coloured[0]["image"], stored[[0, 0, 0]] / np.float32(255))


@pytest.mark.heavy
def test_a_torchvision_chain_works(root):
    transforms = pytest.importorskip("torchvision.transforms")
    steps = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()]
    theirs = images.open(root, dataset="caltech101", transform=transforms.Compose(steps))
    ours = images.open(root, dataset="caltech101", augment=False)
    assert abs(whole(theirs)["image"] - whole(ours)["image"]).max() < 1.01 / 255


def test_images_that_do_not_fit_the_chain_are_named(photos):
    with pytest.raises(hr.DataError, match=r"\.jpg: This image comes out as"):
        whole(photos(transform=images.RandomFlip()))
    with pytest.raises(hr.DataError, match=r"\.jpg: An image of .* is too small"):
        whole(photos(transform=images.RandomCrop(80)))
    with pytest.raises(hr.DataError, match=r"\.jpg: The limit for an image"):
        whole(photos(transform=[images.Resize(8900), images.RandomFlip(), images.CenterCrop(8)]))


def test_a_damaged_file_is_named_or_skipped(root, tmp_path):
    shutil.copytree(root / "ILSVRC2012/val", tmp_path / "val")
    source = images.open(tmp_path, dataset="imagenet", split="val", size=16)
    path = Path(source.describe(2))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(hr.DataError, match=f"{path.name}.*sample 2"):
        whole(source)
    assert np.flatnonzero(~whole(source, on_error="skip")["valid"]).tolist() == [2]


@pytest.mark.parametrize("time_first", [False, True])
def test_time_steps_are_not_copied(root, time_first):
    source = images.open(root, dataset="cifar10", time_steps=4, time_first=time_first)
    found, axis = whole(source)["image"], 0 if time_first else 1
    assert (found.shape[axis], found.strides[axis]) == (4, 0)
    assert np.array_equal(found.take(3, axis), whole(images.open(root, dataset="cifar10"))["image"])
    hr.testing.check_source(source, samples=3)


def test_label_transform(root):
    labels = images.open(root, dataset="mnist").labels()
    source = images.open(root, dataset="mnist", label_transform=lambda label: np.eye(10)[label])
    assert np.array_equal(whole(source)["label"], np.eye(10)[labels])
    hr.testing.check_source(source, samples=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "cifar-10"}, "Did you mean 'cifar10'"),
        ({"split": "eval"}, "split must be"),
        ({"layout": "WHC"}, "layout must be"),
        ({"dtype": "int8"}, "dtype must be"),
        ({"size": 64}, "size has no effect with mnist"),
        ({"coarse_labels": True}, "coarse_labels has no effect"),
        ({"time_first": True}, "without time_steps"),
        ({"time_steps": 0}, "at least 1"),
        ({"transform": [], "augment": True}, "replaces the chain"),
        ({"transform": [images.RandomFlip]}, "transform takes"),
        ({"transform": [images.Normalize(), np.ravel]}, "must come after"),
        ({"transform": [np.ravel, images.RandomFlip(), np.ravel]}, "takes an image of bytes"),
        ({"transform": print}, "must return"),
        ({"normalize": True, "dtype": "uint8"}, "normalize needs"),
        ({"normalize": 0.5}, "normalize must be"),
        ({"label_transform": lambda label: None}, "label_transform must return"),
    ],
)
def test_bad_options(root, options, message):
    with pytest.raises(ValueError, match=message):
        images.open(root, **{"dataset": "mnist", **options})


def test_downloads_happen_only_on_request_and_only_once(root, tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    path = Path(shutil.make_archive(served / "cifar", "gztar", root, "cifar-10-batches-bin"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        local = dataclasses.replace(
            downloads.ARCHIVES["cifar10"][0],
            url=f"http://127.0.0.1:{server.server_port}/{path.name}",
            md5=hashlib.md5(path.read_bytes()).hexdigest(),
        )
        monkeypatch.setattr(downloads, "ARCHIVES", {"cifar10": (local,)})
        with pytest.raises(hr.DataError, match="download=True"):
            images.open(tmp_path / "data", dataset="cifar10")
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert len(images.open(tmp_path / "data", dataset="cifar10", download=True)) == 40
    assert len(images.open(tmp_path / "data", dataset="cifar10", download=True)) == 40


def test_archives_on_disk_unpack_to_where_open_looks(root, tmp_path, monkeypatch):
    def on_disk(dataset, kind, folder):
        listed = downloads.ARCHIVES[dataset][0]
        path = Path(shutil.make_archive(tmp_path / listed.name.rpartition(".")[0], kind, folder))
        md5 = hashlib.md5(path.read_bytes()).hexdigest()
        local = dataclasses.replace(listed, md5=md5, url="http://127.0.0.1:0/")
        monkeypatch.setitem(downloads.ARCHIVES, dataset, (local,))
        return images.open(tmp_path, dataset=dataset, download=True)

    inner = tmp_path / "zip/caltech-101/101_ObjectCategories"
    shutil.make_archive(inner, "gztar", root / "caltech101", inner.name)
    assert len(on_disk("caltech101", "zip", tmp_path / "zip")) == 14
    for name in PHOTOS["classes"]:
        shutil.make_archive(tmp_path / "tar" / name, "tar", root / "ILSVRC2012/train" / name)
    assert on_disk("imagenet", "tar", tmp_path / "tar").classes == PHOTOS["classes"]


def test_imagenet_is_never_fetched(tmp_path, monkeypatch):
    local = [
        dataclasses.replace(a, url="http://127.0.0.1:0/") for a in downloads.ARCHIVES["imagenet"]
    ]
    monkeypatch.setitem(downloads.ARCHIVES, "imagenet", local)
    with pytest.raises(hr.DataError, match="by hand. Get ILSVRC2012_img_val"):
        images.open(tmp_path, dataset="imagenet", split="val", download=True)


@pytest.mark.parametrize(
    ("place", "dataset"),
    [
        ("MNIST", "mnist"),
        ("FashionMNIST", "fashionmnist"),
        ("FashionMNIST/raw", "fashionmnist"),
        ("cifar-10-batches-bin", "cifar10"),
        ("cifar-100-python", "cifar100"),
        ("caltech101", "caltech101"),
        ("ILSVRC2012", "imagenet"),
        ("ILSVRC2012/val", "folder"),
    ],
)
def test_recognise(root, place, dataset):
    assert detect.recognise(str(root / place)) == {"dataset": dataset}
    assert len(images.open(root / place, dataset=dataset)) > 0


def test_recognise_leaves_other_data_alone(root, tmp_path):
    for name in ("train/0/1.bin", "test/0/1.bin", "Caltech101/airplanes/image_0001.bin"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for path in (tmp_path, tmp_path / "Caltech101", tmp_path / "train/0/1.bin"):
        assert detect.recognise(str(path)) is None
    shutil.copytree(root / "ILSVRC2012/val", tmp_path / "only/val")
    assert detect.recognise(str(tmp_path / "only")) == {"dataset": "imagenet", "split": "val"}


@pytest.mark.parametrize("options", [{}, {"layout": "HWC", "time_steps": 2}, {"dtype": "uint8"}])
def test_the_plot_undoes_normalising(root, options):
    source, figure = images.open(root, dataset="cifar10", **options), Figure()
    plot.draw(source, [0, 5], figure)
    levels = images.open(root, dataset="cifar10", normalize=False, layout="HWC")[5]
    assert np.allclose(figure.axes[1].images[0].get_array(), levels["image"], atol=1e-5)
    assert figure.axes[1].get_title() == f"5: {source.classes[levels['label']]}"


def test_demo(tmp_path):
    assert generate.demo(tmp_path)[0]["image"].shape == (3, 32, 32)


def test_the_raw_source_holds_the_decoded_files(photos):
    (raw,) = photos().base.parents
    hr.testing.check_source(raw, samples=3)
    for index, sample in enumerate(raw):
        pixels = sample["pixels"].reshape(sample["shape"])
        assert np.array_equal(pixels, images.read(raw.describe(index)))
