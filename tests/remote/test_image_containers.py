import numpy as np
import pytest

import headrace as hr
from tests.images import containers
from tests.images.test_collections import assert_same, files

pytestmark = pytest.mark.slow


def test_collections_are_read_in_place(bucket, store):
    (root := bucket / "data").mkdir()
    for kind in ("tar", "zip-deflated", "parquet"):
        containers.shard(root, kind)
    containers.write(root, {"more/a.png": containers.encoded(5), "more/a.cls": b"1"})
    local = files(root)
    for _ in range(2):  # The second time from the saved index.
        remote = files(f"{store}/data")
        assert_same(remote, local)
        assert remote.fingerprint() == local.fingerprint()
    with hr.Loader(remote, 4, shuffle="block", threads=2) as loader:
        for batch in loader:
            assert np.array_equal(batch["image"], [local[i]["image"] for i in batch["index"]])


def test_labels_masks_and_imagenet(bucket, store):
    containers.labelled(bucket / "pets")
    containers.imagenet(bucket / "imagenet")
    roots = (bucket, store)
    tables = [{"labels": f"{r}/pets/labels.csv", "masks": f"{r}/pets/masks"} for r in roots]
    assert_same(*(files(f"{r}/pets/images", **own) for r, own in zip(roots, tables, strict=True)))
    for split in ("train", "val"):
        assert_same(*(files(f"{r}/imagenet", dataset="imagenet", split=split) for r in roots))
