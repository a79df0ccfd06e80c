"""Augmented 128³ patches with their masks: python -m benchmarks.mri_augmentation

headrace reads a 205³ int16 `.nii` pair. The peers hold the normalised volume in memory.
"""

from __future__ import annotations

import concurrent.futures
import math
import multiprocessing

from benchmarks import harness  # isort: skip (it limits threads before NumPy is imported)

import numpy as np

import headrace as hr
from benchmarks.mri import VOXEL_BYTES, open_scans, peak_megabytes
from benchmarks.results import Comparison, Cost, Role
from headrace.mri import generate

SIDE, LARGE_SIDE = 205, 512
PATCH = (128, 128, 128)
AFFINE = hr.mri.RandomAffine(degrees=30, scale=(0.7, 1.4))
ELASTIC = hr.mri.RandomElastic(magnitude=(2, 8))
PEER = "batchgeneratorsv2"
CHAIN_SAMPLES = 32
MOST_MEGABYTES = 150


def data(folder, side=SIDE):
    """A knee with voxels of 1 mm. The large one repeats each voxel of a smaller one."""

    def write(root):
        repeats = 4 if side == LARGE_SIDE else 1
        knee = generate.knee((side // repeats,) * 3)
        for kind, values in (("images", knee.echoes[0]), ("labels", knee.labels)):
            for axis in range(3):
                values = values.repeat(repeats, axis)
            generate.write_nifti(root / kind / "1.nii", values, np.eye(4))

    return harness.generated(folder.parent / f"mri-{side}", write)


def tensors(sample):
    """As nnU-Net keeps them: float32 and int16, each with a channel axis."""
    import torch

    return torch.from_numpy(sample["image"]), torch.from_numpy(sample["mask"]).short()[None]


def patches(root, count, **options):
    """The source, and the work of one epoch of it. Every epoch has the same draws."""
    source = open_scans(root, patch=PATCH, patches_per_scan=count, **options)
    loader = hr.Loader(source, 1, threads=0, fields=("image", "mask"))
    return source, lambda: sum(1 for step in range(count) if loader.batch(0, step))


def repeated(peer, volume, count):
    return lambda: sum(1 for _ in range(count) if peer(*volume))


def check_warp(root, peer):
    """The peer turns by 20° about Z and zooms by 0.6, which stays within the plain patch."""
    step = AFFINE.fixed(degrees=(20, 0, 0), scale=0.6)
    ours = open_scans(root, patch=PATCH, transform=[step])[0]
    image, mask = peer(*tensors(open_scans(root, patch=PATCH)[0]))
    # The peers' positions are float32.
    np.testing.assert_allclose(ours["image"], image, atol=1e-3)
    assert (ours["mask"] != mask[0].numpy()).mean() < 1e-4


def check_intensity(root, peers):
    steps = [hr.mri.RandomBlur, hr.mri.RandomBrightness, hr.mri.RandomContrast]
    steps = [step((0.7, 0.7)) for step in (*steps, hr.mri.RandomLowResolution)]
    steps += [hr.mri.RandomGamma((0.7, 0.7), invert) for invert in (True, False)]
    options = {"patch": (40, 48, 56), "foreground": 1}
    _, *theirs = peers.intensity_steps(0.7).values()  # The noise cannot be the same.
    for step, peer in zip(steps, theirs, strict=True):
        image, _ = tensors(open_scans(root, **options)[0])
        ours = open_scans(root, transform=[step], **options)[0]["image"]
        np.testing.assert_allclose(ours, peer(image=image)["image"], atol=1e-4)


def compared(name, ours, peers, rounds):
    """Rows for `peers`, each of which is its work and the target."""
    works = {"ours": ours, "memcpy": harness.memcpy(VOXEL_BYTES * math.prod(PATCH), 1)}
    found = harness.rates(works | {peer: work for peer, (work, _) in peers.items()}, rounds)
    for peer, (_, target) in peers.items():
        yield Comparison(name, peer, found["ours"], found[peer], target)
    yield Comparison(name, "memcpy", found["ours"], found["memcpy"], role=Role.LIMIT)


def affine(folder):
    from benchmarks.peers import mri_augmentation as peers

    root, angle = data(folder), math.radians(20)
    about_z = {"rotation": lambda dim, **_: angle * (dim == 0), "random_crop": False}
    check_warp(root, peers.spatial(PATCH, scale=0.6, mode_seg="nearest", **about_z))
    check_warp(root, peers.monai_affine(PATCH, [(angle, angle), 0, 0], (0.6, 0.6)))
    image, mask = tensors(open_scans(root)[0])
    theirs = {
        PEER: (repeated(peers.spatial(PATCH, mode_seg="nearest"), (image, mask), 4), 4),
        "MONAI RandAffined": (repeated(peers.monai_affine(PATCH), (image, mask.float()), 4), 8),
    }
    yield from compared("MRI affine warp", patches(root, 16, transform=[AFFINE])[1], theirs, 3)


def elastic(folder):
    """The offsets are random fields of two kinds, so only the affine part can be compared."""
    from benchmarks.peers import mri_augmentation as peers

    root = data(folder)
    options = {"p_elastic_deform": 1, "elastic_deform_magnitude": ELASTIC.magnitude}
    peer = peers.spatial(PATCH, mode_seg="nearest", **options)
    theirs = {PEER: (repeated(peer, tensors(open_scans(root)[0]), 2), 10)}
    _, ours = patches(root, 16, transform=[AFFINE, ELASTIC])
    yield from compared("MRI elastic warp", ours, theirs, 3)


def chain(folder):
    """The mean over samples for which both take the same steps."""
    from benchmarks.peers import mri_augmentation as peers

    root = data(folder)
    check_intensity(root, peers)
    source, ours = patches(root, CHAIN_SAMPLES, augment="nnunet")
    draws = [source.draws(index) for index in range(CHAIN_SAMPLES)]
    volume, peer = tensors(open_scans(root)[0]), peers.Chain(PATCH)
    theirs = {PEER: (lambda: sum(1 for own in draws if peer(*volume, own)), 5)}
    yield from compared("MRI nnU-Net chain", ours, theirs, 1)


def memory(folder):
    """The first patch of a scan, with the passes for its figures. At 4 mm it covers all of it."""
    steps = [AFFINE, ELASTIC, hr.mri.RandomBlur((1, 1)), hr.mri.RandomNoise((0.1, 0.1))]
    passes = {"crop": "nonzero", "clip_percentiles": (0.5, 99.5), "foreground_by": "class"}
    cases = {
        "augmented": {"transform": steps},
        "augmented, at 4 mm": {"transform": steps, "spacing": 4, "foreground": 1, **passes},
    }
    root, spawn = data(folder, LARGE_SIDE), multiprocessing.get_context("spawn")
    for name, options in cases.items():
        with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
            peak = process.submit(peak_megabytes, root, patch=PATCH, **options).result()
        yield Cost(f"MRI private memory, patch of 512³, {name}", peak, "MB", most=MOST_MEGABYTES)


WORKLOADS = {"affine": affine, "elastic": elastic, "chain": chain, "memory": memory}

if __name__ == "__main__":
    harness.main(WORKLOADS)
