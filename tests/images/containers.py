"""Small containers and tables, written by the libraries that users' own come from."""

import io
import json
import tarfile
import zipfile

import numpy as np
from PIL import Image

from tests.images.reference import noise

WORDNET_IDS = ["n03", "n01", "n02"]  # In the devkit's order.
VALIDATION = [2, 1, 3, 1, 2]


def encoded(seed, size=(12, 16), kind="PNG"):
    content = io.BytesIO()
    Image.fromarray(noise(*size, seed=seed)).save(content, kind)
    return content.getvalue()


def tar_bytes(members, mode="w", **options):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode, **options) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


def write(path, members):
    """A tar, a zip (deflated if its name says so) or a folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tar":
        path.write_bytes(tar_bytes(members))
    elif path.suffix == ".zip":
        method = zipfile.ZIP_DEFLATED if "deflated" in path.name else zipfile.ZIP_STORED
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in members.items():
                archive.writestr(zipfile.ZipInfo(name), data, method)
    else:
        for name, data in members.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


def write_parquet(path, members, labels=None, classes=None, *, with_paths=True):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pairs = [{"bytes": data, "path": name} for name, data in members.items()]
    columns = {"image": pairs if with_paths else list(members.values())}
    table = pa.table(columns | ({} if labels is None else {"label": labels}))
    if classes:
        features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
        described = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": described})
    pq.write_table(table, path, row_group_size=2)
    return path


def shard(folder, kind):
    images = {f"{key}.jpg": encoded(key, kind="JPEG") for key in range(3)}
    if kind == "parquet":
        write_parquet(folder / "a.parquet", images, [1, 0, 1], ["cat", "dog"])
    else:
        labels = {f"{key}.cls": b"%d" % key for key in range(3)}
        write(folder / f"{kind}.{kind[:3]}", images | labels)


def labelled(folder):
    write(folder / "images", {f"{key}.png": encoded(key) for key in (48, 49, 50)})
    (folder / "labels.csv").write_text("id,label\n48,cat\n49,dog\n50,cat\n")
    (folder / "masks").mkdir()
    for key in (48, 49, 50):
        Image.fromarray(noise(12, 16, seed=key)[..., 0] % 5).save(folder / f"masks/{key}.png")


def imagenet(root, devkit=True):
    """The official files, shortened. Returns each split's members as sorted class folders."""
    from scipy.io import savemat

    train = {
        name: {f"{name}_{number}.JPEG": encoded(10 * at + number) for number in (2, 10)}
        for at, name in enumerate(WORDNET_IDS)
    }
    write(root / "ILSVRC2012_img_train.tar", {f"{n}.tar": tar_bytes(m) for n, m in train.items()})
    names = [f"ILSVRC2012_val_{number + 1:08}" for number in range(len(VALIDATION))]
    val = {f"{name}.JPEG": encoded(50 + at) for at, name in enumerate(names)}
    write(root / "ILSVRC2012_img_val.tar", dict(reversed(val.items())))
    truth = [WORDNET_IDS[number - 1] for number in VALIDATION]
    if devkit:
        synsets = [*enumerate([*WORDNET_IDS, "n00"], 1)]
        meta = io.BytesIO()
        savemat(meta, {"synsets": np.array(synsets, [("ILSVRC2012_ID", "O"), ("WNID", "O")])})
        members = {
            "ILSVRC2012_devkit_t12/data/meta.mat": meta.getvalue(),
            "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": b"".join(
                b"%d\n" % number for number in VALIDATION
            ),
        }
        (root / "ILSVRC2012_devkit_t12.tar.gz").write_bytes(tar_bytes(members, "w:gz"))
    else:
        rows = [
            f"{name},{own} 1 2 3 4 {own} 5 6 7 8 \n" for name, own in zip(names, truth, strict=True)
        ]
        (root / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(rows))
    unpacked = {f"train/{n}/{name}": data for n, m in train.items() for name, data in m.items()}
    return unpacked | {f"val/{own}/{name}": val[name] for name, own in zip(val, truth, strict=True)}
