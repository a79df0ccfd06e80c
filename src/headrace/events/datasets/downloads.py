"""Where the event-camera data sets are published. They unpack into tonic's folders."""

from __future__ import annotations

from headrace.datasets.download import PublishedFile

_MENDELEY = "https://data.mendeley.com/public-files/datasets/{}/files/{}/file_downloaded"
_FIGSHARE = "https://api.figshare.com/v2/file/download/{}"

# The figshare number and MD5 sum of each class of the official CIFAR10-DVS.
_CIFAR_CLASSES = {
    "airplane": (7712788, "0afd5c4bf9ae06af762a77b180354fdd"),
    "automobile": (7712791, "8438dfeba3bc970c94962d995b1b9bdd"),
    "bird": (7712794, "a9c207c91c55b9dc2002dc21c684d785"),
    "cat": (7712812, "52c63c677c2b15fa5146a8daf4d56687"),
    "deer": (7712815, "b6bf21f6c04d21ba4e23fc3e36c8a4a3"),
    "dog": (7712818, "f379ebdf6703d16e0a690782e62639c3"),
    "frog": (7712842, "cad6ed91214b1c7388a5f6ee56d08803"),
    "horse": (7712851, "e7cbbf77bec584ffbf913f00e682782a"),
    "ship": (7712836, "41c7bd7d6b251be82557c6cce9a7d5c9"),
    "truck": (7712839, "89f3922fd147d9aeff89e76a2b0b70a7"),
}

ARCHIVES: dict[str, tuple[PublishedFile, ...]] = {
    "nmnist": (
        PublishedFile(
            "train.zip",
            _MENDELEY.format("468j46mzdv", "39c25547-014b-4137-a934-9d29fa53c7a0"),
            "20959b8e626244a1b502305a9e6e2031",
            folder="NMNIST",
            creates="Train",
        ),
        PublishedFile(
            "test.zip",
            _MENDELEY.format("468j46mzdv", "05a4d654-7e03-4c15-bdfa-9bb2bcbea494"),
            "69ca8762b2fe404d9b9bad1103e97832",
            folder="NMNIST",
            creates="Test",
        ),
    ),
    "ncaltech101": (
        PublishedFile(
            "Caltech101.zip",
            _MENDELEY.format("cy6cvx3ryv", "36b5c52a-b49d-4853-addb-a836a8883e49"),
            "66201824eabb0239c7ab992480b50ba3",
            folder="NCALTECH101",
            creates="Caltech101",
            other_names=("N-Caltech101-archive.zip",),
        ),
    ),
    "ncars": (
        PublishedFile(
            "Prophesee_Dataset_n_cars.zip",
            "https://www.prophesee.ai/2018/03/13/dataset-n-cars/",
            "553ce464d6e5e617b3c21ce27c19368e",
            creates="NCARS",
            unpack_into="NCARS",
            nested=True,
            by_hand=True,
        ),
    ),
    "cifar10dvs": (
        PublishedFile(
            "CIFAR10DVS.zip",
            _FIGSHARE.format(38023437),
            "ce3a4a0682dc0943703bd8f749a7701c",
            folder="CIFAR10DVS",
            creates="truck",
            nested=True,
        ),
    ),
    "cifar10dvs-official": tuple(
        PublishedFile(
            f"{name}.zip",
            f"https://ndownloader.figshare.com/files/{number}",
            md5,
            folder="CIFAR10-DVS",
            creates=name,
        )
        for name, (number, md5) in _CIFAR_CLASSES.items()
    ),
    "dvsgesture": (
        PublishedFile(
            "ibmGestureTrain.tar.gz",
            _FIGSHARE.format(38022171),
            "3a8f0d4120a166bac7591f77409cb105",
            folder="DVSGesture",
            creates="ibmGestureTrain",
        ),
        PublishedFile(
            "ibmGestureTest.tar.gz",
            _FIGSHARE.format(38020584),
            "56070e45dadaa85fff82e0fbfbc06de5",
            folder="DVSGesture",
            creates="ibmGestureTest",
        ),
    ),
    "dvsgesture-official": (
        PublishedFile(
            "DvsGesture.tar.gz",
            "https://ibm.ent.box.com/s/3hiq58ww1pbbjrinh367ykfdf60xsfm8/folder/50167556794",
            "8a5c71fb11e24e5ca5b11866ca6c00a1",
            creates="DvsGesture",
            by_hand=True,
        ),
    ),
}
