"""Writes the stored samples of a new format version: python -m tests.compatibility.write FOLDER

Never write an existing folder again. It stands for what users have on their disks.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import headrace as hr
from headrace.events.generate import write_dataset
from headrace.images.generate import write_class_folders
from headrace.motion.generate import write_scenes
from headrace.mri.generate import write_skm
from headrace.simulation.generate import write_run
from headrace.weather.generate import climate, write_fourcastnet


def arrays():
    x = np.arange(20, dtype=np.float32).reshape(10, 2)
    ragged = [np.arange(n % 3, dtype=np.int16) for n in range(10)]
    return hr.from_arrays({"x": x, "ragged": ragged, "name": np.array(list("abcdefghij"))})


def loader(source):
    return hr.Loader(source, 3, shuffle=True, seed=7, threads=0)


def sources(raw):
    write_fourcastnet(raw / "weather", {2015: 4}, 2, (4, 8))
    write_run(raw / "simulation", 8, 4)
    write_scenes(raw / "motion", 1, roads=1)
    write_dataset(raw / "events", "nmnist", files=1, events=50, classes=2)
    write_class_folders(raw / "images", 1, classes=("disc", "square"), sizes=[(9, 12)])
    write_skm(raw / "mri", [(8, 8, 6)])
    drawn = {"augment": True, "roll": True, "crop": 3, "stats": climate(2)}
    steps = [hr.images.Resize(8), hr.images.RandomCrop(6), hr.images.RandomFlip()]
    return {
        "arrays": arrays(),
        "views": hr.mix([arrays().subset([1, 2]), hr.concat(arrays(), arrays())]).subset(range(5)),
        "weather": hr.weather.open(raw / "weather", **drawn),
        "simulation": hr.simulation.open(raw / "simulation", normalize="train_ds"),
        "motion": hr.motion.open(raw / "motion", size=8).subset([0, 1]),
        "events": hr.events.open(
            raw / "events", dataset="nmnist", size=4, n_time_bins=2, augment=["flip"]
        ),
        "images": hr.images.open(raw / "images", dataset="folder", transform=steps),
        "mri": hr.mri.open(raw / "mri", patch=4, patches_per_scan=2, augment=True),
    }


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as raw:
        for name, source in sources(Path(raw)).items():
            target = folder / "prepared" / name
            hr.prepare(source, target, compress=name != "arrays")
            np.savez_compressed(target.with_suffix(".npz"), **loader(source).batch(0, 0))
            if name == "weather":
                hr.statistics(source).save(folder / "statistics")
    for lock in list(folder.rglob("*.lock")):
        lock.unlink()
    running = loader(arrays())
    running.set_epoch(2)
    batches = iter(running)
    next(batches)
    state = running.state_dict()
    rest = [batch["index"].tolist() for batch in batches]
    (folder / "loader.json").write_text(json.dumps({"state": state, "rest": rest}, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
