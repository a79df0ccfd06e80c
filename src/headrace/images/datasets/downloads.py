"""Where the image data sets are published. They unpack into torchvision's folders."""

from __future__ import annotations

from headrace.datasets.download import PublishedFile

_CIFAR = "https://www.cs.toronto.edu/~kriz/"
_IMAGENET_PAGE = "https://image-net.org/download.php"
_IDX_NAMES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


def _idx(address: str, folder: str, *sums: str) -> tuple[PublishedFile, ...]:
    pairs = zip(_IDX_NAMES, sums, strict=True)
    return tuple(PublishedFile(name, address + name, md5, folder=folder) for name, md5 in pairs)


def _cifar(name: str, md5: str, creates: str) -> tuple[PublishedFile, ...]:
    return (PublishedFile(name, _CIFAR + name, md5, creates=creates),)


def _imagenet(split: str, md5: str) -> PublishedFile:
    return PublishedFile(
        f"ILSVRC2012_img_{split}.tar",
        _IMAGENET_PAGE,
        md5,
        folder="ILSVRC2012",
        creates=split,
        unpack_into=split,
        nested=split == "train",
        by_hand=True,
    )


ARCHIVES: dict[str, tuple[PublishedFile, ...]] = {
    "mnist": _idx(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "MNIST/raw",
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashionmnist": _idx(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "FashionMNIST/raw",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
    "cifar10": _cifar(
        "cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", "cifar-10-batches-bin"
    ),
    "cifar10-python": _cifar(
        "cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", "cifar-10-batches-py"
    ),
    "cifar100": _cifar(
        "cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8", "cifar-100-binary"
    ),
    "cifar100-python": _cifar(
        "cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", "cifar-100-python"
    ),
    "caltech101": (
        PublishedFile(
            "caltech-101.zip",
            "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip",
            "3138e1922a9193bfa496528edbbc45d0",
            folder="caltech101",
            creates="caltech-101",
            nested=True,
        ),
    ),
    "imagenet": (
        _imagenet("train", "1d675b47d978889d74fa0da5fadfb00e"),
        _imagenet("val", "29b22e2961454d5413ddabcf34fc5622"),
    ),
}


def for_split(dataset: str, training: bool) -> tuple[PublishedFile, ...]:
    """What opening one split needs: only ImageNet's splits are worth keeping apart."""
    listed = ARCHIVES.get(dataset, ())
    return (listed[0 if training else 1],) if dataset == "imagenet" else listed
