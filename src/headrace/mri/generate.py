"""Seeded phantoms of a knee, written as SKM-TEA, NIfTI and DICOM."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from headrace.base.errors import import_extra
from headrace.base.types import Array
from headrace.core.source import Source
from headrace.mri import opening
from headrace.mri.formats import skm
from headrace.mri.voxels.joining import TISSUES

SPACING = (0.3125, 0.3125, 0.8)
SAGITTAL = np.array([[0, 0, 0.8, -60], [0, -0.3125, 0, 80], [-0.3125, 0, 0, 80], [0, 0, 0, 1]])
"""SKM-TEA's spacing and its orientation SI, AP, LR, as a matrix from voxel index to RAS."""

# Brightness in the two echoes.
_MUSCLE, _BONE, _CARTILAGE, _MENISCUS, _FLUID = (
    (900, 350),
    (250, 100),
    (1900, 950),
    (500, 120),
    (2500, 2200),
)
_NOISE = 50
_MR_IMAGE_STORAGE = "1.2.840.10008.5.1.4.1.1.4"


@dataclasses.dataclass(frozen=True)
class Knee:
    """A phantom on the stored (X, Y, Z) axes.

    Attributes:
        echoes: int16 (2, X, Y, Z).
        labels: uint8 (X, Y, Z), with SKM-TEA's six separate labels.
        boxes: [x, y, z, dx, dy, dz] around each pocket of fluid.
    """

    echoes: Array
    labels: Array
    boxes: list[list[float]]


def knee(shape: Sequence[int], seed: int = 0) -> Knee:
    """Three bones with cartilage, two menisci and two pockets of fluid, in a noisy leg."""
    rng = np.random.default_rng(seed)
    offsets = rng.uniform(-0.06, 0.06, 3)
    x, y, z = np.ix_(
        *(np.linspace(-1, 1, n, dtype="f4") + float(o) for n, o in zip(shape, offsets, strict=True))
    )
    echoes, labels = np.zeros((2, *shape), np.int16), np.zeros(shape, np.uint8)

    def ellipsoid(centre: Sequence[float], radii: Sequence[float]) -> Array:
        terms = [((at - c) / r) ** 2 for at, c, r in zip((x, y, z), centre, radii, strict=True)]
        return np.asarray(terms[0] + terms[1] < 1 - terms[2])

    def paint(where: Array, brightness: tuple[int, int], label: int = 0) -> None:
        for target, value in zip((*echoes, labels), (*brightness, label), strict=True):
            np.copyto(target, value, where=where)

    paint(ellipsoid((0, 0, 0), (4, 0.85, 0.95)), _MUSCLE)
    for side, centre in enumerate((-0.33, 0.33)):
        paint(ellipsoid((0.12, 0.1, centre), (0.06, 0.42, 0.28)), _MENISCUS, 5 + side)
        paint(ellipsoid((0.22, 0.1, centre), (0.07, 0.34, 0.26)), _CARTILAGE, 3 + side)
    paint(ellipsoid((-0.25, 0.1, 0), (0.38, 0.45, 0.66)) & (x > -0.3), _CARTILAGE, 2)
    paint(ellipsoid((-0.35, -0.52, 0), (0.2, 0.12, 0.3)), _CARTILAGE, 1)
    paint(ellipsoid((-0.27, 0.1, 0), (0.34, 0.4, 0.62)), _BONE)
    paint(ellipsoid((-0.9, 0.1, 0), (0.7, 0.26, 0.4)), _BONE)
    paint(ellipsoid((0.75, 0.1, 0), (0.7, 0.45, 0.62)) & (x > 0.24), _BONE)
    paint(ellipsoid((-0.35, -0.6, 0), (0.22, 0.12, 0.32)), _BONE)
    boxes = []
    for row, column in ((-0.7, -0.4), (0.3, 0.65)):
        pocket = ellipsoid((row, column, rng.uniform(-0.2, 0.2)), (0.14, 0.1, 0.4))
        paint(pocket, _FLUID)
        if len(voxels := np.argwhere(pocket)):
            boxes.append([float(n) for n in (*voxels.min(axis=0), *np.ptp(voxels, axis=0) + 1)])
    for plane in echoes.reshape(-1, *shape[1:]):
        plane[...] = np.abs(plane + _NOISE * rng.standard_normal(plane.shape, np.float32))
    return Knee(echoes, labels, boxes)


def write_scan(path: Path, phantom: Knee, **storage: Any) -> None:
    """Write one SKM-TEA file. `storage` goes to h5py, such as compression="gzip"."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("echo1", data=phantom.echoes[0], **storage)
        file.create_dataset("echo2", data=phantom.echoes[1], **storage)
        flags = phantom.labels[..., None] == np.arange(1, TISSUES + 1, dtype=np.uint8)
        file.create_dataset("seg", data=flags, **storage)


def write_skm(
    folder: Path,
    shapes: Sequence[Sequence[int]],
    *,
    split: str = "train",
    seed: int = 0,
    **storage: Any,
) -> Path:
    """Write a split of an SKM-TEA folder, with a scan for each stored (X, Y, Z) shape."""
    images: list[dict[str, Any]] = []
    lesions: list[dict[str, Any]] = []
    for number, shape in enumerate(shapes, 1):
        name, phantom = f"{split.upper()}_{number:03}", knee(shape, 1000 * seed + number)
        write_scan(folder / "image_files" / f"{name}.h5", phantom, **storage)
        images.append(
            {
                "id": number,
                "file_name": f"{name}.h5",
                "scan_id": name,
                "matrix_shape": list(shape),
                "voxel_spacing": SPACING,
                "orientation": ["SI", "AP", "RL" if number % 3 == 0 else "LR"],
            }
        )
        for box in phantom.boxes:
            details = {"category_id": 16, "tissue_id": -1, "confidence": 4.0, "bbox": box}
            lesions.append({"id": len(lesions) + 1, "image_id": number, **details})
    categories = [{"id": 16, "name": "Effusion"}]
    document = {"categories": categories, "images": images, "annotations": lesions}
    annotations = folder / "annotations" / skm.DEFAULT_VERSION
    annotations.mkdir(parents=True, exist_ok=True)
    (annotations / f"{split}.json").write_text(json.dumps(document, indent=1))
    return folder


def write_nifti(path: Path, values: Array, affine: Array = SAGITTAL) -> Path:
    """Write an (X, Y, Z) array as `.nii` or `.nii.gz`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    import_extra("nibabel", "mri").Nifti1Image(values, affine, dtype=values.dtype).to_filename(path)
    return path


def write_nnunet(folder: Path, shapes: Sequence[Sequence[int]]) -> Path:
    """Write a training case of two echoes for each (X, Y, Z) shape, and `grades.csv`.

    The cases cover the same millimetres whatever their shapes, and their slices run either way.
    """
    grades = ["id,label"]
    for number, shape in enumerate(shapes):
        case, phantom, direction = f"knee_{number}", knee(shape, number), (-1) ** number
        affine = SAGITTAL @ np.diag([*np.divide((512, 512, 160 * direction), shape), 1])
        labels = np.digitize(phantom.labels, (1, 5)).astype(np.uint8)
        volumes = {f"imagesTr/{case}_{n:04}": echo for n, echo in enumerate(phantom.echoes)}
        for name, values in {**volumes, f"labelsTr/{case}": labels}.items():
            write_nifti(folder / f"{name}.nii.gz", values[:, :, ::direction], affine)
        grades.append(f"{case},{('mild', 'severe')[number % 2]}")
    description = {
        "channel_names": {"0": "echo1", "1": "echo2"},
        "labels": {"background": 0, "cartilage": 1, "meniscus": 2},
        "numTraining": len(shapes),
        "file_ending": ".nii.gz",
    }
    (folder / "dataset.json").write_text(json.dumps(description, indent=1))
    (folder / "grades.csv").write_text("\n".join(grades) + "\n")
    return folder


def write_dicom(folder: Path, values: Array, affine: Array = SAGITTAL) -> Path:
    """Write an int16 (X, Y, Z) array as a series, whose file names run against its slices."""
    pydicom = import_extra("pydicom", "mri")
    folder.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1]) @ affine[:3]
    spacing = np.linalg.norm(lps[:, :2], axis=0)
    series = pydicom.uid.generate_uid(entropy_srcs=[folder.name])
    for number in range(values.shape[2]):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID, dataset.Modality = _MR_IMAGE_STORAGE, "MR"
        dataset.SeriesInstanceUID = series
        dataset.SOPInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[series, str(number)])
        directions = [*lps[:, 1] / spacing[1], *lps[:, 0] / spacing[0]]
        dataset.ImageOrientationPatient = np.round(directions, 6).tolist()
        dataset.ImagePositionPatient = np.round(lps @ (0, 0, number, 1), 6).tolist()
        dataset.PixelSpacing = np.round(spacing, 6).tolist()
        pixels = np.ascontiguousarray(values[..., number])
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.save_as(folder / f"{values.shape[2] - number:04}.dcm", enforce_file_format=True)
    return folder


def demo(folder: Path) -> Source:
    """Write a small SKM-TEA folder and open it."""
    _sample(folder)
    return opening.open(folder, normalize="standard_score")


def _sample(folder: Path) -> None:
    """Eight knee scans with masks, in SKM-TEA's layout."""
    write_skm(folder, [(128, 128, 40)] * 8)


def _nnunet_sample(folder: Path) -> None:
    """Five knees of several spacings in nnU-Net's layout, with a table of grades."""
    write_nnunet(folder, [(side, side, 32) for side in range(56, 76, 4)])


def _dicom_sample(folder: Path) -> None:
    """One knee as a DICOM series, with its labels as NIfTI."""
    phantom, affine = knee((64, 64, 16)), SAGITTAL @ np.diag([8, 8, 10, 1])
    write_dicom(folder / "series", phantom.echoes[0], affine)
    write_nifti(folder / "labels.nii.gz", phantom.labels, affine)


# What `headrace.sample_data` writes, by name.
SAMPLES = {"mri": _sample, "mri/nnunet": _nnunet_sample, "mri/dicom": _dicom_sample}
