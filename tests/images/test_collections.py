import io
import pickle
import tarfile
import time
import zipfile

import numpy as np
import pytest
from PIL import Image

import headrace as hr
from headrace import images
from headrace.cli.main import main
from headrace.images.formats import index as image_index
from headrace.images.tools import detect
from tests.images import containers
from tests.images.containers import encoded, tar_bytes, write, write_parquet
from tests.images.reference import noise

PLAIN = {"transform": [], "dtype": "uint8", "layout": "HWC"}
KINDS = ["a.tar", "stored.zip", "deflated.zip"]


def files(path, **options):
    return images.open(path, **{"dataset": "files", **PLAIN, **options})


def column(source, name):
    return [sample[name].tolist() for sample in source]


def assert_same(one, other):
    assert (one.classes, one.spec) == (other.classes, other.spec)
    assert all(column(one, name) == column(other, name) for name in one.spec)


@pytest.fixture
def flat(tmp_path):
    return write(tmp_path / "flat", {f"{name}.png": encoded(at) for at, name in enumerate("abc")})


def test_a_folder_a_glob_and_a_list(tmp_path):
    names = ["10.png", "9.PNG", "a.png", "a/b.png"]
    others = {"notes.txt": b"", ".hidden.png": b""}
    root = write(tmp_path / "data", {name: encoded(at) for at, name in enumerate(names)} | others)
    source = files(root)
    assert list(source.spec) == ["image", "name"]
    assert column(source, "name") == column(files(f"{root}/**"), "name") == names
    assert np.array_equal(source[3]["image"], noise(12, 16, seed=3))
    assert column(files(f"{root}/a/*"), "name") == ["b.png"]
    assert column(files([root / name for name in names[::-1]]), "name") == names[::-1]
    assert (source.groups(), source.classes) == (None, [])
    assert detect.recognise(str(root / "a")) == {"dataset": "files"}
    with pytest.raises(ValueError, match="scalar 'label'"):
        source.labels()
    hr.testing.check_source(images.open(root, dataset="files", size=8), samples=3)
    with pytest.raises(hr.DataError, match="no image here.*notes.txt"):
        files(write(tmp_path / "none", others))


def test_read_takes_bytes():
    assert np.array_equal(images.read(encoded(1)), noise(12, 16, seed=1))
    with pytest.raises(hr.DataError, match="not an image"):
        images.read(bytearray(b"photo.jpg"))


def test_labels_in_a_sequence(flat):
    source = files(flat, labels=np.array([10, 2, 10]))
    assert (source.classes, column(source, "label")) == (["2", "10"], [1, 0, 1])
    assert files(flat, labels=["10", "2", "x"]).classes == ["10", "2", "x"]
    with pytest.raises(ValueError, match="2 entries, but there are 3"):
        files(flat, labels=[1, 2])


@pytest.mark.parametrize(
    "text",
    [
        "id,label\nc,dog\na.png,cat\n",
        "c.png,dog\na,cat",
        "c.png dog\na.png cat\n",
        "\ufeffc;dog\r\n\r\n;\r\n a ; cat \r\n",
        "Our pets, batch 1\n\nfoto;tier;notiz\nc;dog;big, old\na;cat;\n",
        "Our pets, in 2024\nfile,kind\nflat\\c.png,dog\n./a.png,cat\na.png,cat\nfile,kind\n",
        'sep=\t\n"Image"\t"Class"\n"c"\t"dog"\n"a"\t"cat"\n',
    ],
)
def test_a_table_as_people_save_it(flat, text):
    (flat / "labels.csv").write_text(text, newline="")
    source = files(flat, labels=flat / "labels.csv")
    assert (column(source, "name"), column(source, "label")) == (["a.png", "c.png"], [0, 1])
    assert source.classes == ["cat", "dog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,cat\nz,dog\n", "line 3 names 'z', which is no image"),
        ("id,label\nz,bird\na,cat\n", "line 2 names 'z'"),
        ("z.png,bird\na,cat\n", "line 1 names 'z.png'"),
        ("z,cat\na,cat\n", "line 1 names 'z'"),
        ("a,cat\nb,dog\na.png,dog\n", "line 1 and line 3 disagree"),
        ("id,label\na,\n", "line 2.*nothing in column 2"),
        ("id,label\na,tench, Tinca\n", "line 2.*more cells"),
        ("id,label\na,caf\xe9\n", "line 2.*UTF-8"),
        ("n,id,label\n0,a,cat\n", "No row has the name.*label_columns"),
        ("", "is empty"),
    ],
)
def test_a_bad_table_is_explained(flat, text, message):
    (flat / "labels.csv").write_text(text, "latin-1")
    with pytest.raises(hr.DataError, match=message):
        files(flat, labels=flat / "labels.csv")


def test_label_columns(flat, tmp_path):
    (table := flat / "labels.csv").write_text("Title\nx;id;y\n0,5;b;1\n2;a;0\n")
    source = files(flat, labels=table, label_columns=("id", ["y", "x"]))
    assert (source.spec["label"].dtype, source.classes) == (np.float32, ["y", "x"])
    assert column(source, "label") == [[0, 2], [1, 0.5]]
    assert column(files(flat, labels=table, label_columns=(1, 2)), "label") == [0, 1]
    with pytest.raises(ValueError, match="headings 'id', 'z'.*x;id;y"):
        files(flat, labels=table, label_columns=("id", "z"))
    random = images.open(flat, dataset="files", size=8, labels=table, label_columns=("id", ["y"]))
    assert_same(hr.prepare(random, tmp_path / "prepared"), random)


@pytest.mark.parametrize("kind", KINDS)
def test_shards_are_read_in_place(tmp_path, kind):
    for shard in range(2):
        members = {"__MACOSX/._x.png": b"", "x.json": b"{}"}
        for key in (3 * shard + 2, 3 * shard, 3 * shard + 1):
            members |= {f"../{key}.left.png": encoded(key), f"../{key}.cls": b"%d\n" % (2 * key)}
        write(tmp_path / f"in/{shard}{kind}", members)
    source = files(tmp_path / "in")
    assert column(source, "name") == [f"../{key}.left.png" for key in range(6)]
    assert column(source, "label") == list(range(0, 12, 2))
    assert column(source, "image") == [noise(12, 16, seed=key).tolist() for key in range(6)]
    assert (source.groups().edges.tolist(), source.classes[10]) == ([0, 3, 6], "10")
    assert detect.recognise(str(tmp_path / "in")) == {"dataset": "files"}
    hr.testing.check_source(source, samples=4)
    fingerprint = source.fingerprint()
    assert files((tmp_path / "in").rename(tmp_path / "moved")).fingerprint() == fingerprint


def test_the_index_is_saved_compactly_and_notices_changes(tmp_path, monkeypatch):
    members = {f"n0144/n0144_{key:08}.JPEG": b"x" for key in range(2000)}
    options = {"transform": [images.Resize((4, 4))]}
    path = write(tmp_path / "in/a.tar", members)
    time.sleep(0.06)
    files(path.parent, **options)
    with monkeypatch.context() as patch:
        patch.delattr(image_index, "list_images")
        assert len(pickle.dumps(files(path.parent, **options))) < 60 * len(members)
    write(path, {"a.png": b"x"})
    assert len(files(path.parent, **options)) == 1
    write(tmp_path / "in", {"b.png": b"x"})
    assert len(files(path.parent, **options)) == 2


@pytest.mark.parametrize("end", [100, 512 + 100, 1536 + 100, 2048 + 100])
def test_a_tar_that_is_cut_is_refused(tmp_path, end):
    content = tar_bytes({"a.png": encoded(0), "b.png": encoded(1)})
    (tmp_path / "a.tar").write_bytes(content[:end])
    with pytest.raises(hr.DataError, match="a.tar.*cut short"):
        files(tmp_path)


def test_odd_tars(tmp_path):
    content, path = tar_bytes({"a.png": encoded(0), "b.png": encoded(1)}), tmp_path / "a.tar"
    path.write_bytes(content + tar_bytes({"c" * 200 + ".png": encoded(2)}))
    assert len(files(path)) == 3
    path.write_bytes(content[:1536] + b"?" + content[1537:])
    with pytest.raises(hr.DataError, match="damaged"):
        files(path)
    path.write_bytes(content[:1536])
    with pytest.warns(hr.DataWarning, match="no end marker"):
        assert len(files(path)) == 1
    path.write_bytes(content)
    with tarfile.open(path, "a") as archive:
        for name, kind in (("hard.png", tarfile.LNKTYPE), ("soft.png", tarfile.SYMTYPE)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, "b.png"
            archive.addfile(link)
    with pytest.warns(hr.DataWarning, match="soft.png"):
        assert np.array_equal(files(path)[2]["image"], noise(12, 16, seed=1))
    write(path, {"a.png": encoded(0), "a.cls": b"1", "b.png": encoded(1)})
    with pytest.raises(hr.DataError, match="b.png: This image has no label"):
        files(path)
    for name in ("b.tar", "b.tar.gz", "b.tgz"):
        (tmp_path / name).write_bytes(tar_bytes({"a.png": encoded(0)}, "w:gz"))
        for dataset in ("files", "folder"):
            with pytest.raises(hr.DataError, match="(?i)unzip it"):
                files(tmp_path / name, dataset=dataset)


def test_damaged_zips(tmp_path):
    path = write(tmp_path / "a.zip", {"a.bmp": encoded(0, kind="BMP")})
    content = path.read_bytes()
    path.write_bytes(content[:200] + bytes([content[200] ^ 1]) + content[201:])
    with pytest.raises(hr.DataError, match="a.zip/a.bmp.*checksum"):
        files(path)
    path.write_bytes(content[:300])
    with pytest.raises(hr.DataError, match="cut short"):
        files(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.png", encoded(0))
    with pytest.raises(hr.DataError, match="neither stored nor deflated"):
        files(path)


def test_parquet(tmp_path):
    members = {f"{key}.png": encoded(key) for key in (3, 1, 2, 0, 4)}
    path = write_parquet(tmp_path / "a.parquet", members, [2, 0, -1, 1, 2], ["x", "c", "b", "a"])
    source = files(path)
    assert (column(source, "name"), source.classes) == (list(members), ["x", "c", "b", "a"])
    assert column(source, "label") == [2, 0, -1, 1, 2]
    assert np.array_equal(source[4]["image"], noise(12, 16, seed=4))
    assert source.summary()["samples a class"] == "0 to 2"
    hr.testing.check_source(source, samples=4)
    bare = files(write_parquet(tmp_path / "b.parquet", members, with_paths=False))
    assert (list(bare.spec), column(bare, "image")) == (["image", "name"], column(source, "image"))
    with pytest.raises(hr.DataError, match="x.png: The row has no bytes"):
        files(write_parquet(tmp_path / "c.parquet", {"a.png": encoded(0), "x.png": None}))[1]
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(hr.DataError, match="cut short"):
        files(path)


@pytest.mark.parametrize("prefix", ["", "./", "photos/"])
@pytest.mark.parametrize("kind", KINDS[:2])
def test_class_folders_in_a_container(tmp_path, kind, prefix):
    names = ["b/9.png", "b/10.png", "b/0/x.png", "a-b/1.png", "a/1.png"]
    members = {name: encoded(at) for at, name in enumerate(names)}
    splits = {f"train/{name}": data for name, data in members.items()} | {"val/b/1.png": encoded(9)}
    cases = [
        (members, {}),
        (members, {"split": "val", "split_ratio": 0.5}),
        (splits, {"split": "test"}),
    ]
    for at, (chosen, options) in enumerate(cases):
        packed = write(tmp_path / f"{at}{kind}", {prefix + n: data for n, data in chosen.items()})
        unpacked = write(tmp_path / str(at), chosen)
        assert_same(*(files(path, dataset="folder", **options) for path in (packed, unpacked)))


def test_splits_in_containers_of_their_own(tmp_path):
    write(tmp_path / "train.tar", {"train/a/1.png": encoded(0), "train/b/1.png": encoded(1)})
    write(tmp_path / "val.tar", {"b/1.png": encoded(2)})
    assert column(files(tmp_path, dataset="folder", split="val"), "label") == [1]
    assert len(files(tmp_path, dataset="folder")) == 2
    for split in ("train", "test"):
        assert files(tmp_path / "val.tar", dataset="folder", split=split).classes == ["b"]
    with pytest.raises(hr.DataError, match="dataset='files'"):
        files(write(tmp_path / "flat.tar", {"1.png": encoded(0)}), dataset="folder")


@pytest.mark.parametrize("devkit", [True, False])
def test_imagenet_as_it_is_downloaded(tmp_path, devkit):
    root = tmp_path / "root"
    unpacked = write(tmp_path / "unpacked", containers.imagenet(root, devkit))
    before = sorted(root.iterdir())
    for split in ("train", "val", "test"):
        assert_same(*(files(path, dataset="imagenet", split=split) for path in (root, unpacked)))
    assert sorted(root.iterdir()) == before
    assert detect.recognise(str(root)) == {"dataset": "imagenet"}
    (root / "ILSVRC2012_img_train.tar").unlink()
    assert_same(*(files(path, dataset="imagenet", split="val") for path in (root, unpacked)))
    next(path for path in root.iterdir() if path.suffix != ".tar").unlink()
    with pytest.raises(hr.DataError, match="LOC_val_solution.csv or"):
        files(root, dataset="imagenet", split="val")


def test_every_kind_of_mask_keeps_its_numbers(tmp_path):
    numbers = noise(12, 16)[..., 0]
    palette = Image.fromarray(numbers % 4).convert("P")
    palette.putpalette(bytes(range(100, 112)))
    expected = [numbers, numbers % 4, numbers * np.uint16(250), numbers > 99, numbers]
    masks = [Image.fromarray(each) for each in expected]
    masks[1], masks[4] = palette, masks[4].convert("RGB")
    write(tmp_path, {f"{at}.bmp": encoded(at, kind="BMP") for at in range(5)})
    (tmp_path / "masks").mkdir()
    for at, mask in enumerate(masks):
        mask.save(tmp_path / f"masks/{at}.png")
    source = files(tmp_path, masks=tmp_path / "masks")
    assert source.spec["mask"] == hr.Field((12, 16), np.int64, ("y", "x"))
    assert column(source, "mask") == [each.astype(int).tolist() for each in expected]
    masks[0].resize((5, 5)).save(tmp_path / "masks/0.png")
    Image.open(io.BytesIO(encoded(0))).save(tmp_path / "masks/1.png")
    for index, message in enumerate(["0.png: The mask has 5 × 5", "1.png: The mask has colours"]):
        with pytest.raises(hr.DataError, match=message):
            source[index]
    (tmp_path / "masks/2.png").unlink()
    with pytest.raises(hr.DataError, match="2.bmp: This image has no mask"):
        files(tmp_path, masks=tmp_path / "masks")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "folder", "labels": [1]}, 'only with "files"'),
        ({"label_columns": ("a", "b")}, "without a table"),
        ({"labels": "x.csv", "label_columns": "id"}, "label_columns takes"),
        ({"mask_fill": 0}, "without masks"),
        ({"label_transform": str}, "needs a class"),
        ({"download": True}, "download has no effect"),
        ({"views": {"a": []}}, "transform has no effect with views"),
    ],
)
def test_bad_options(flat, options, message):
    with pytest.raises(ValueError, match=message):
        files(flat, **options)


@pytest.mark.parametrize(
    "names", [("train/a.png", "val/b.png"), ("train-0.tar", "validation-0.tar"), ("all.zip",)]
)
def test_a_collection_that_spans_splits_is_warned_of(tmp_path, names, recwarn):
    inner = ["train/a.png", "val/b.png"] if len(names) == 1 else ["a.png"]
    for name in names:
        if name.endswith(".png"):
            write(tmp_path / "data", {name: encoded(0)})
        else:
            write(tmp_path / "data" / name, dict.fromkeys(inner, encoded(0)))
    assert len(files([tmp_path / "data"])) == 2
    assert not recwarn
    with pytest.warns(hr.DataWarning, match=r"several splits \(train, val\)"):
        assert len(files(tmp_path / "data")) == 2


def test_a_range_of_shards(tmp_path):
    for number in range(8, 12):
        write(tmp_path / f"s-{number:03}.tar", {f"{number}.png": encoded(number)})
    assert column(files(tmp_path / "s-{009..010}.tar"), "name") == ["9.png", "10.png"]
    with pytest.raises(hr.DataError, match="s-012.tar"):
        files(tmp_path / "s-{009..012}.tar")


def test_keys_with_several_images_are_warned_of(tmp_path, recwarn):
    pets = {f"{kind}.{number}.png": encoded(0) for kind in ("cat", "dog") for number in range(3)}
    assert len(files(write(tmp_path / "pets.tar", pets))) == 6
    assert not recwarn
    pairs = {f"{key}.{ending}": encoded(key) for key in range(3) for ending in ("png", "seg.png")}
    with pytest.warns(hr.DataWarning, match=r"several images \(png, seg.png\)"):
        files(write(tmp_path / "pairs.tar", pairs))


def test_the_labels_of_cifar_100_in_parquet(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = {"img": [encoded(0), encoded(1)], "coarse_label": [0, 1], "fine_label": [7, 3]}
    pq.write_table(pa.table(rows), tmp_path / "a.parquet")
    assert column(files(tmp_path / "a.parquet"), "label") == [7, 3]


@pytest.mark.parametrize(
    ("names", "dataset"), [(["cat/a.png", "dog/b.png"], "folder"), (["a.png", "b.png"], "files")]
)
def test_class_folders_in_a_container_are_recognised(tmp_path, names, dataset):
    path = write(tmp_path / "stored.zip", dict.fromkeys(names, encoded(0)))
    assert detect.recognise(str(path)) == {"dataset": dataset}


def test_a_number_of_views_draws_the_default_chain_that_often(flat, tmp_path):
    sample = images.open(flat, dataset="files", views=2, size=32)[0]
    assert sample["view0"].shape == sample["view1"].shape == (3, 32, 32)
    assert not np.array_equal(sample["view0"], sample["view1"])
    plain = {"dataset": "files", "size": 8, "augment": False}
    one = images.open(flat, **plain)[0]["image"]
    assert np.array_equal(images.open(flat, views=2, **plain)[0]["view1"], one)
    flags = ["--dataset=files", "--size=8", "--views=2", "--index=0", f"--out={tmp_path}/a.svg"]
    assert not main(["show", "images", str(flat), *flags])
    assert "view1" in (tmp_path / "a.svg").read_text()
