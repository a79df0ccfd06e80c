import hashlib
import shutil

import numpy as np
import pytest

import headrace as hr
from headrace.datasets.download import PublishedFile
from headrace.events import generate
from headrace.events.datasets import downloads
from headrace.events.datasets.gestures import read_gestures, read_trials
from headrace.events.datasets.named import DATASETS
from headrace.events.tools import encode
from headrace.events.tools.detect import recognise
from tests.events.reference import events_of, made_up

PUBLIC = [name for name, facts in DATASETS.items() if facts.task == "classes" and not facts.is_own]
TABLE = "class,startTime_usec,endTime_usec\n8,53036986,59508469\n1,64889467,73697045\n"


def write(root, *names, content=b""):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def names(root, dataset, **options):
    source = hr.events.open(root, dataset=dataset, **options)
    return [source.describe(index) for index in range(len(source))]


@pytest.mark.parametrize("dataset", PUBLIC)
def test_every_layout_gives_the_same_samples(tmp_path, dataset):
    places = {"official": "a/extract", "tonic": f"b/DVS/{dataset.upper()}", "spikingjelly": "c"}
    found = []
    for layout, place in places.items():
        generate.write_dataset(tmp_path / place, dataset, layout=layout, events=200, classes=11)
        root = tmp_path / place[0]
        assert recognise(str(root)) == {"dataset": dataset}
        ratio = None if DATASETS[dataset].has_splits else 0.5
        options = {"dataset": dataset, "split_ratio": ratio, "size": 8, "resize": "count"}
        found.append([])
        for split in ("train", "test"):
            source = hr.events.open(root, split=split, augment=False, **options)
            assert source.classes == list(DATASETS[dataset].classes)
            assert set(source.labels()) == set(range(min(11, len(source.classes))))
            found[-1].append(sorted((s["label"], s["frames"].tobytes()) for s in source))
    assert found[0] == found[1] == found[2]
    assert not set(found[0][0]) & set(found[0][1])


def test_order_and_splits(tmp_path):
    write(tmp_path, *(f"cat/cifar10_cat_{n}.aedat" for n in range(95, 120)), "bird/b_0.aedat")

    def numbers(**options):
        return [int(name[:-6].split("_")[-1]) for name in names(tmp_path, "cifar10dvs", **options)]

    assert numbers() == [0, *range(95, 117)]  # 22.5 rounds to even.
    assert numbers(split="test") == numbers(split="val") == [117, 118, 119]
    assert numbers(split="test", split_rule="spikingjelly") == [98, 99]
    assert numbers(split="test", split_rule="tebn") == [0, 95, 96, 97, 98, 99]
    assert numbers(split=["cat/cifar10_cat_99.aedat", tmp_path / "bird/b_0.aedat"]) == [99, 0]
    assert hr.events.open(tmp_path, dataset="cifar10dvs").labels()[:2].tolist() == [2, 3]
    with pytest.raises(hr.DataError, match="'cat_99.aedat', which is not among"):
        numbers(split=["cat_99.aedat"])
    with pytest.raises(hr.DataError, match="None of its 26 samples"):
        numbers(split="test", split_ratio=1)


def test_subsets_keep_labels_and_clutter_is_ignored(tmp_path):
    write(tmp_path, "Caltech101/accordion/image_0001.bin", "Caltech101/accordion/._image_0001.bin")
    write(tmp_path, "Caltech101_annotations/accordion/annotation_0001.bin", "models/last.bin")
    assert hr.events.open(tmp_path, dataset="ncaltech101").labels().tolist() == [4]
    write(tmp_path, "Caltech101/Zebra/image_0001.bin")
    assert hr.events.open(tmp_path, dataset="ncaltech101").classes == ["Zebra", "accordion"]
    write(tmp_path, "Test/7/00001.bin", "Test/x/00001.bin")
    with pytest.warns(hr.DataWarning, match="in x were left out"):
        assert names(tmp_path / "Test", "nmnist", split="test") == ["7/00001.bin"]
    with pytest.raises(hr.DataError, match="split 'train'.*Train/0.*download=True"):
        names(tmp_path, "nmnist")


def test_own_class_folders(tmp_path):
    write(tmp_path, "train/wave/day1/a.raw", content=encode.evt3(made_up(), (40, 32)))
    write(tmp_path, "train/clap/b.dat", "val/wave/c.dat", content=encode.dat(made_up()))
    assert recognise(str(tmp_path)) == {"dataset": "folder"}
    source = hr.events.open(tmp_path, dataset="folder")
    assert (source.classes, [s["label"] for s in source]) == (["clap", "wave"], [0, 1])
    assert source.draws(0) == {}
    assert names(tmp_path, "folder", split="val") == ["val/wave/c.dat"]
    assert names(tmp_path / "train", "folder") == ["clap/b.dat", "wave/day1/a.raw"]
    unresized = hr.events.open(tmp_path, dataset="folder", split=["a.raw"], size=None)
    assert unresized[0]["frames"].shape == (10, 2, 32, 40)
    with pytest.raises(ValueError, match="give sensor_size"):
        hr.events.open(tmp_path, dataset="folder", size=None)


def test_other_data_is_not_recognised(tmp_path):
    write(tmp_path, "cifar/data_batch_1.bin", content=np.random.default_rng(0).bytes(30_730))
    np.save(tmp_path / "cifar/means.npy", np.zeros((3, 3)))
    assert recognise(str(tmp_path)) is None


def test_official_gesture_rows_and_trial_lists(tmp_path):
    times = (53036985, 53036986, 59508468, 59508469, 64889467)
    content = encode.aedat_3(events_of(*((t, 1, 2, 1) for t in times)))
    for trial in ("user01_led", "user24_led"):
        write(tmp_path, f"{trial}.aedat", content=content)
        write(tmp_path, f"{trial}_Labels.CSV", content=TABLE.encode())
    source = hr.events.open(tmp_path, dataset="dvsgesture", representation="events")
    found = [(sample["label"], sample["events"][:, 0].tolist()) for sample in source]
    assert found == [(7, [53036986, 59508468]), (0, [64889467])]
    assert names(tmp_path, "dvsgesture", split="test")[0].startswith("user24_led.aedat from")
    write(tmp_path, "trials_to_train.txt", content=b"user24_led.aedat\n\nuser02_gone.aedat\n")
    with pytest.warns(hr.DataWarning, match="user01_led.aedat.*no trial list"):
        assert [name[:6] for name in names(tmp_path, "dvsgesture")] == ["user24"] * 2
    write(tmp_path, "trials_to_test.txt", content=b"user01_led.aedat")
    (tmp_path / "user24_led_Labels.CSV").unlink()
    with pytest.raises(hr.DataError, match="labels are missing"):
        names(tmp_path, "dvsgesture")


@pytest.mark.parametrize(
    "content",
    [
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("sep=;\nMy labels\n" + TABLE.replace(",", ";").replace("\n", "\n;;\n\n")).encode(),
        TABLE.upper().replace(",", " , ").replace("\n", "\r").encode(),
        TABLE.partition("\n")[2].encode(),
        b',end,class,start\n0,"59,508,469",8.0,5.3036986e7\n1,73697045,"1",64889467',
    ],
)
def test_label_tables_as_people_save_them(tmp_path, content):
    write(tmp_path, "t.csv", content=content)
    rows = read_gestures(str(tmp_path / "t.csv"), 11)
    assert rows == [(7, 53036986, 59508469), (0, 64889467, 73697045)]


@pytest.mark.parametrize(
    "row", ["0,1,2", "12,1,2", "1,2,2", "1,2", "1,2.5,3", "1,5.3E+07,6E+07", "1,nan,3", "#N/A,1,2"]
)
def test_bad_label_rows_name_their_line(tmp_path, row):
    write(tmp_path, "t.csv", content=(TABLE + row).encode())
    with pytest.raises(hr.DataError, match="t.csv: Line 4"):
        read_gestures(str(tmp_path / "t.csv"), 11)


def test_trial_lists_as_people_save_them(tmp_path):
    text = 'User01_LED.AEDAT \r\n\r\n"data\\user02_lab.aedat";\r\nuser03_led'
    write(tmp_path, "t.txt", content=text.encode("utf-8-sig"))
    assert read_trials(str(tmp_path / "t.txt")) == {"user01_led", "user02_lab", "user03_led"}


def test_download_only_when_asked_and_needed(tmp_path, monkeypatch):
    generate.write_dataset(tmp_path / "made", "nmnist", files=1, events=50)
    packed = shutil.make_archive(tmp_path / "train", "zip", tmp_path / "made", "Train")
    md5 = hashlib.md5((tmp_path / "train.zip").read_bytes()).hexdigest()
    archive = PublishedFile(
        "train.zip", "a page", md5, folder="NMNIST", creates="Train", by_hand=True
    )
    monkeypatch.setattr(downloads, "ARCHIVES", {"nmnist": (archive,)})
    assert len(hr.events.open(tmp_path / "made", dataset="nmnist", download=True)) == 10
    with pytest.raises(hr.DataError, match="download=True"):
        hr.events.open(tmp_path / "root", dataset="nmnist")
    with pytest.raises(hr.DataError, match="by hand"):
        hr.events.open(tmp_path / "root", dataset="nmnist", download=True)
    shutil.move(packed, tmp_path / "root")
    assert len(hr.events.open(tmp_path / "root", dataset="nmnist", download=True)) == 10


def test_own_folders_are_split_as_images_are(tmp_path):
    content = encode.dat(made_up())
    write(tmp_path, *(f"a/{s}/cat/1.dat" for s in ("Training", "valid", "test")), content=content)
    assert names(tmp_path / "a", "folder", split="val") == ["valid/cat/1.dat"]
    assert names(tmp_path / "a", "folder", split="test") == ["test/cat/1.dat"]
    assert len(names(tmp_path / "a", "folder", split="all")) == 3
    with pytest.raises(ValueError, match="split_ratio has no effect"):
        names(tmp_path / "a", "folder", split_ratio=0.5)

    vehicles = [f"b/{kind}/{n}.dat" for kind in ("car", "train") for n in range(10)]
    write(tmp_path, *vehicles, content=content)
    source = hr.events.open(tmp_path / "b", dataset="folder")
    assert (source.classes, len(source)) == (["car", "train"], 20)
    held_out = names(tmp_path / "b", "folder", split="val", split_ratio=0.9)
    assert held_out == ["car/9.dat", "train/9.dat"]
    with pytest.raises(hr.DataError, match="no 'val' split.*set split_ratio"):
        names(tmp_path / "b", "folder", split="val")
