"""Facts about the public event-camera data sets."""

from __future__ import annotations

import dataclasses

from headrace.events.sample.augmentation import STEPS

_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_CALTECH_CLASSES = """
    BACKGROUND_Google Faces_easy Leopards Motorbikes accordion airplanes anchor ant barrel bass
    beaver binocular bonsai brain brontosaurus buddha butterfly camera cannon car_side ceiling_fan
    cellphone chair chandelier cougar_body cougar_face crab crayfish crocodile crocodile_head cup
    dalmatian dollar_bill dolphin dragonfly electric_guitar elephant emu euphonium ewer ferry
    flamingo flamingo_head garfield gerenuk gramophone grand_piano hawksbill headphone hedgehog
    helicopter ibis inline_skate joshua_tree kangaroo ketch lamp laptop llama lobster lotus mandolin
    mayfly menorah metronome minaret nautilus octopus okapi pagoda panda pigeon pizza platypus
    pyramid revolver rhino rooster saxophone schooner scissors scorpion sea_horse snoopy soccer_ball
    stapler starfish stegosaurus stop_sign strawberry sunflower tick trilobite umbrella watch
    water_lilly wheelchair wild_cat windsor_chair wrench yin_yang
"""
_DETECTION_FILES = "train/NAME_td.dat with train/NAME_bbox.npy"
_1MPX_CLASSES = (
    "pedestrian",
    "two wheeler",
    "car",
    "truck",
    "bus",
    "traffic sign",
    "traffic light",
)
_GESTURES = (
    "hand clapping",
    "right hand wave",
    "left hand wave",
    "right arm clockwise",
    "right arm counter-clockwise",
    "left arm clockwise",
    "left arm counter-clockwise",
    "arm roll",
    "air drums",
    "air guitar",
    "other",
)


@dataclasses.dataclass(frozen=True)
class EventDataset:
    """What a data set's files do not say about themselves.

    Attributes:
        example: The path of a file in it, for messages.
        folder_words: One of these is in the name of each folder between a root and the data, once
            that is reduced to lower-case letters and digits.
        sensor_size: The (width, height) that every recording fits; None if each file states it.
        own_size: Each recording is a patch of the sensor, and its frames are just large enough.
        has_splits: Its files lie in a training and a test folder.
        augment: The augmentation of its training split.
        task: "classes", "boxes", "audio", or "none" for recordings without labels.
        is_own: It stands for a user's own files.
    """

    title: str
    example: str
    classes: tuple[str, ...]
    folder_words: tuple[str, ...]
    sensor_size: tuple[int, int] | None
    own_size: bool = False
    has_splits: bool = True
    augment: tuple[str, ...] = STEPS
    task: str = "classes"
    is_own: bool = False


DATASETS = {
    "nmnist": EventDataset(
        "N-MNIST", "Train/0/00002.bin", tuple("0123456789"), ("nmnist",), (34, 34)
    ),
    "ncaltech101": EventDataset(
        "N-Caltech101",
        "Caltech101/accordion/image_0001.bin",
        tuple(_CALTECH_CLASSES.split()),
        ("caltech101",),
        (240, 180),
        own_size=True,
        has_splits=False,
    ),
    "ncars": EventDataset(
        "N-CARS",
        "n-cars_train/cars/obj_004397_td.dat",
        ("background", "cars"),
        ("ncars",),
        (120, 100),
        own_size=True,
    ),
    "cifar10dvs": EventDataset(
        "CIFAR10-DVS",
        "airplane/cifar10_airplane_0.aedat",
        tuple(_CIFAR_CLASSES.split()),
        ("cifar10",),
        (128, 128),
        has_splits=False,
    ),
    # A flip would turn one gesture into another.
    "dvsgesture": EventDataset(
        "DVS-Gesture",
        "DvsGesture/user01_led.aedat or ibmGestureTrain/user01_led/0.npy",
        _GESTURES,
        ("gesture",),
        (128, 128),
        augment=("crop",),
    ),
    "folder": EventDataset(
        "class folders",
        "CLASS/any.raw or train/CLASS/any.raw",
        (),
        (),
        None,
        augment=(),
        is_own=True,
    ),
    "recordings": EventDataset(
        "recordings", "any.raw", (), (), None, augment=(), task="none", is_own=True
    ),
    "gen1": EventDataset(
        "Gen1", _DETECTION_FILES, ("car", "pedestrian"), (), (304, 240), augment=(), task="boxes"
    ),
    "1mpx": EventDataset(
        "1Mpx", _DETECTION_FILES, _1MPX_CLASSES, (), (1280, 720), augment=(), task="boxes"
    ),
    # Their files name the classes.
    "shd": EventDataset(
        "SHD", "shd_train.h5", tuple(map(str, range(20))), (), (700, 1), augment=(), task="audio"
    ),
    "ssc": EventDataset(
        "SSC", "ssc_train.h5", tuple(map(str, range(35))), (), (700, 1), augment=(), task="audio"
    ),
}
