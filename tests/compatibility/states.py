"""Writes a loader state for each domain and transform: python -m tests.compatibility.states FOLDER

Run it with the release whose states are to be kept, and never write an existing folder again. The
input files are kept too, because generated ones differ in their last bits between processors.
"""

import itertools
import json
import sys
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.events.generate import write_dataset
from headrace.images.generate import write_class_folders, write_mnist
from headrace.motion.generate import write_scenes
from headrace.mri.generate import write_nifti, write_skm
from headrace.simulation.generate import write_run
from headrace.weather.generate import climate, write_era5, write_fourcastnet


def write_inputs(raw):
    write_fourcastnet(raw / "weather", {2015: 8}, 2, (4, 8))
    write_era5(raw / "era5.nc", range(0, 48, 6), service="old", levels=(850, 500), shape=(4, 8))
    write_run(raw / "simulation", 14, 4)
    write_scenes(raw / "motion" / "scenes.tfrecord.gz", 1, roads=1, scenario=True)
    write_dataset(raw / "events", "nmnist", files=3, events=60, classes=2)
    write_class_folders(raw / "images", 3, classes=("disc", "square"), sizes=[(9, 12)])
    write_mnist(raw / "mnist", 6, 1, suffix=".gz")
    write_skm(raw / "mri", [(8, 8, 6)] * 3, compression="gzip")
    voxels = np.arange(120, dtype=np.int16).reshape(6, 5, 4)
    for case in range(3):
        write_nifti(raw / "nifti" / "imagesTr" / f"case{case}.nii.gz", voxels * (case + 1))
        write_nifti(raw / "nifti" / "labelsTr" / f"case{case}.nii.gz", (voxels % 3).astype("u1"))


def weather(raw, **options):
    return hr.weather.open(raw / "weather", stats=climate(2), **options)


def events(raw, **options):
    return hr.events.open(raw / "events", dataset="nmnist", size=4, n_time_bins=2, **options)


def images(raw, steps, **options):
    return hr.images.open(raw / "images", dataset="folder", transform=steps, **options)


def image_steps():
    return [
        hr.images.RandomResizedCrop(8),
        hr.images.Pad(1),
        hr.images.RandomCrop(9, 1),
        hr.images.Resize(8),
        hr.images.CenterCrop(6),
        hr.images.RandomFlip(),
        hr.images.RandomRotation(20),
        hr.images.ColorJitter(0.2, 0.2, 0.2, 0.1),
        hr.images.AutoAugment(),
        hr.images.Cutout(2),
        hr.images.RandomFlip().fixed(flip=True),
        hr.images.Normalize(0.5, 0.25),
    ]


def event_steps():
    return [
        hr.events.FirstSaccade(),
        hr.events.Stabilize(),
        hr.events.Denoise(10**6),
        hr.events.Refractory(1),
        hr.events.TimeAlignment(),
        hr.events.CropTime(0, 10**6),
        hr.events.CenterCrop(32),
        hr.events.RandomCrop(30),
        hr.events.Downsample(0.5),
        hr.events.DropEvent(),
        hr.events.DropEventByArea(),
        hr.events.DropEventByTime(),
        hr.events.EventDrop(),
        hr.events.RandomFlip(),
        hr.events.RandomTimeReversal(),
        hr.events.SpatialJitter(),
        hr.events.TimeJitter(10),
        hr.events.MergePolarities(),
    ]


def views(raw):
    flipped = images(raw, [hr.images.Resize(4), hr.images.RandomFlip()], dtype="uint8")
    joined = hr.concat(flipped.subset([1, 2]), flipped.transform(hr.images.RandomFlip()))
    return hr.mix([joined, flipped], [2, 1]).transform(hr.images.Cutout(2))


SOURCES = {
    "weather": lambda raw: weather(raw, input_steps=2, augment=True, roll=True, crop=3, noise=0.1),
    "weather-targets": lambda raw: weather(raw, variables=[1, 0], targets=[0], layout="HWC"),
    "weather-packed": lambda raw: hr.weather.open(raw / "era5.nc", dtype="int16"),
    "simulation": lambda raw: hr.simulation.open(raw / "simulation", normalize="train_ds"),
    "symmetry": lambda raw: hr.simulation.open(raw / "simulation", augment=False).transform(
        hr.simulation.Symmetry()
    ),
    "motion": lambda raw: hr.motion.open(raw / "motion", size=8, agents="all").subset(range(4)),
    "events": lambda raw: events(raw, augment=["flip"]),
    "event-transforms": lambda raw: events(raw, augment=False, event_transform=event_steps()),
    "images": lambda raw: images(raw, None, size=6),
    "mnist": lambda raw: hr.images.open(raw / "mnist", dataset="mnist", dtype="uint8"),
    "image-transforms": lambda raw: images(raw, image_steps()),
    "mri": lambda raw: hr.mri.open(raw / "mri", patch=4, patches_per_scan=2, augment=True),
    "nifti": lambda raw: hr.mri.open(raw / "nifti", normalize="standard_score"),
    "views": views,
}


def loader(source):
    return hr.Loader(source, 1, shuffle="block", seed=7, threads=0)


def following(running):
    """The next two batches as one dict of arrays."""
    batches = enumerate(itertools.islice(running, 2))
    return {f"{step}/{name}": values for step, batch in batches for name, values in batch.items()}


def main(folder):
    folder.mkdir()
    write_inputs(folder / "raw")
    for name, make in SOURCES.items():
        source = make(folder / "raw")
        hr.prepare(source, folder / "prepared" / name, compress=True)
        running = loader(source)
        running.set_epoch(2)
        batches = iter(running)
        next(batches)
        (folder / f"{name}.json").write_text(json.dumps(running.state_dict(), indent=1))
        np.savez_compressed(folder / f"{name}.npz", **following(batches))
    for lock in list(folder.rglob("*.lock")):
        lock.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
