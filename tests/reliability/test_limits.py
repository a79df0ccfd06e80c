"""Every row of docs/limits.md is true, and files that claim more are refused at little cost."""

import os
import pkgutil
import shutil
import struct
import tracemalloc

import h5py
import numpy as np
import pytest

import headrace as hr
from headrace.formats.records.tfrecord import framed
from tests.reliability.formats import DATA_SETS
from tests.reliability.fuzz import ROOT
from tests.reliability.test_findings import at

MOST_SPENT_BYTES = 16 << 20
_UNITS = {"KiB": 10, "MiB": 20, "GiB": 30}
_POWERS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")


def documented():
    lines = (ROOT / "docs/limits.md").read_text().splitlines()
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")][1:]
    return {what: _number(text) for _, what, text in rows}


def _number(text):
    digits, _, unit = text.replace(",", "").partition(" ")
    if not digits.isascii():
        return 1 << int(digits[1:].translate(_POWERS))
    return int(digits) << _UNITS.get(unit, 0)


def grown(path, limit):
    """A sparse file, which takes no room."""
    os.truncate(path, limit + 1)


def changed(change, grow=True):
    """With `grow`, the file is as long as it then claims to be."""

    def write(path, limit):
        path.write_bytes(change(path.read_bytes()))
        if grow:
            os.truncate(path, 4 * limit)

    return write


def declared(shape, chunks):
    """An HDF5 array of which no chunk is written."""

    def write(path, limit):
        with h5py.File(path, "w") as file:
            file.create_dataset("fields", shape, np.float32, chunks=chunks)

    return write


def nested(path, limit):
    with h5py.File(path, "a") as file:
        file.create_group("/".join("g" * (limit + 1)))


def sparse_npy(*shape):
    return lambda path, limit: np.lib.format.open_memmap(path, "w+", np.uint8, shape)


def long_record(path, limit):
    path.write_bytes(framed(bytes(limit + 1))[:12])
    os.truncate(path, 2 * limit)


def nifti_shape(*shape):
    return changed(at(b"\x5c\x01", 40, struct.pack(f"<{len(shape) + 1}h", len(shape), *shape)))


_FIELDS, _RUN = ("weather/hdf5-scaleoffset", "*.h5"), ("simulation/npy", "*.npy")
# For each row, its constant; and a data set, its file, and how that is taken over the limit.
LIMITS = {
    "Samples in a mix": ["core.views:_LONGEST_MIX"],
    "One decoded chunk, or a `.nii.gz` file decoded": [
        "formats.arrays.base:MOST_CHUNK_BYTES",
        *_FIELDS,
        declared((2, 1, 30_000, 30_000), (1, 1, 30_000, 30_000)),
    ],
    "Chunks of one HDF5 array or volume": [
        "formats.arrays.hdf5:MOST_CHUNKS",
        *_FIELDS,
        declared((1024, 1, 512, 512), (1, 1, 1, 1)),
    ],
    "One read of a stored array": ["formats.arrays.base:MOST_READ_BYTES"],
    "Depth of HDF5 groups": ["formats.arrays.hdf5:_DEEPEST_GROUP", *_FIELDS, nested],
    "A NetCDF-3 header": [
        "formats.arrays.netcdf3:MOST_HEADER_BYTES",
        *("weather/netcdf3-era5", "*.nc", changed(at(b"CDF", 16, b"\x08"))),
    ],
    "Axes of a NetCDF-3 variable": ["formats.arrays.netcdf3:_MOST_AXES"],
    "A Zarr metadata file": [
        "formats.arrays.zarr:_MOST_METADATA_BYTES",
        *("weather/zarr3-zstd", "zarr.json", grown),
    ],
    "A `.npy` header": ["formats.arrays.npy:_MOST_HEADER_BYTES"],
    "Time steps": [
        "grids.windows:MOST_STEPS",
        *_FIELDS,
        declared((1 << 28, 1, 2, 2), (99, 1, 2, 2)),
    ],
    "A sample, before cropping": [
        "weather.assembly:MOST_SAMPLE_BYTES",
        *_FIELDS,
        declared((2, 99, 9999, 9999), (1, 1, 99, 99)),
    ],
    "Values of a coordinate, or cells of a GRIB field": [
        "weather.formats.coordinates:MOST_COORDINATES"
    ],
    "Channels of an array": [
        "weather.formats.single_array:MOST_CHANNELS",
        *_FIELDS,
        declared((2, 1 << 30, 2, 2), (1, 99, 2, 2)),
    ],
    "Frames": ["grids.windows:MOST_STEPS", *_RUN, sparse_npy(1 << 29, 4)],
    "Values in a frame": [
        "simulation.formats.runs:MOST_FRAME_VALUES",
        *_RUN,
        sparse_npy(3, 1 << 31),
    ],
    "Channels": ["simulation.formats.runs:MOST_CHANNELS", *_RUN, sparse_npy(3, 1 << 24, 5, 5)],
    "`input_steps` or `target_steps`": ["simulation.opening:MOST_EXAMPLE_STEPS"],
    "`stride`": ["simulation.opening:_MOST_STRIDE"],
    "A record": [
        "formats.records.tfrecord:LARGEST_RECORD_BYTES",
        "motion/scenario",
        "*.tfrecord",
        long_record,
    ],
    "Numbers of one type in the features that are read": ["motion.formats.example:MOST_NUMBERS"],
    "Top-level fields of a Scenario": ["motion.formats.scenario:MOST_PARTS"],
    "Bytes in a scenario id": ["motion.formats.scene:LONGEST_ID_BYTES"],
    "A side of the raster": ["motion.options:LARGEST_SIZE"],
    "Map points or lights of a Scenario, as polylines": ["motion.polylines.scenario:MOST_POINTS"],
    "`max_agents`": ["motion.polylines.options:MOST_AGENTS"],
    "`max_polylines` × `polyline_points`": ["motion.polylines.options:MOST_POLYLINE_POINTS"],
    "An Argoverse 2 table or map": [
        "motion.polylines.argoverse_files:LARGEST_FILE_BYTES",
        "motion/argoverse",
        "*.json",
        grown,
    ],
    "Rows of an Argoverse 2 table": ["motion.polylines.argoverse_files:MOST_ROWS"],
    "Tracks of an Argoverse 2 table": ["motion.polylines.argoverse_files:MOST_TRACKS"],
    "A side of the sensor": ["events.formats.events:LARGEST_SENSOR_SIDE"],
    "A coordinate": ["events.formats.events:LARGEST_COORDINATE"],
    "Microseconds from zero, when framing": ["events.sample.slicing:_LATEST_TIME"],
    "Values in one sample's frames": ["events.sample.frames:MOST_FRAME_VALUES"],
    "A header": [
        "events.formats.base:MOST_HEADER_BYTES",
        *("events/aedat4-plain", "a.*", changed(at(b"#!AER", 17, b"\x02"))),
    ],
    "A packet, decompressed": [
        "events.formats.base:MOST_PACKET_BYTES",
        *("events/aedat4-plain", "a.*", changed(at(b"</dv>", 13, b"\x20"), grow=False)),
    ],
    "An array of a `.npz` file": ["events.formats.arrays:_MOST_COLUMN_BYTES"],
    "Windows of one recording": ["events.datasets.windows:MOST_WINDOWS"],
    "Windows that do not overlap, if they outnumber the file's bytes": [
        "events.datasets.windows:MOST_EMPTY_WINDOWS"
    ],
    "Samples in a file of spiking audio": ["formats.arrays.hdf5_ragged:MOST_ROWS"],
    "Text before the first event": ["events.formats.text:MOST_PREAMBLE_BYTES"],
    "A line of text that a piece ends in": ["events.formats.text:MOST_LINE_BYTES"],
    "Events in an HDF5 file": ["events.formats.hdf5:MOST_EVENTS"],
    "A label table or trial list": [
        "events.datasets.gestures:_MOST_TEXT_BYTES",
        *("events/aedat3-dvsgesture", "*.csv", grown),
    ],
    "Pixels of an image": [
        "images.formats.decode:MOST_PIXELS",
        *("images/jpeg", "*.jpg", changed(at(b"\xff\xc0", 5, b"\x40\0\x40\0"), grow=False)),
    ],
    "An image file": ["images.formats.decode:MOST_FILE_BYTES", "images/png", "*.png", grown],
    "A Parquet row group, decompressed": ["formats.archives.parquet:MOST_ROW_GROUP_BYTES"],
    "A table of labels": ["datasets.labels:MOST_TABLE_BYTES"],
    "A `.cls` file": ["images.formats.listing:_MOST_LABEL_BYTES"],
    "ImageNet's validation labels or devkit": ["images.datasets.imagenet:_MOST_LABEL_BYTES"],
    "`sigma` of `GaussianBlur`": ["images.transforms.filters:_LARGEST_SIGMA"],
    "`classes` of `MixUp`": ["images.transforms.mixup:_MOST_CLASSES"],
    "An IDX or CIFAR file": [
        "images.formats.in_memory:MOST_STORED_BYTES",
        *("images/cifar-10", "data_batch_1.bin", grown),
    ],
    "CIFAR's list of names": [
        "images.formats.cifar:_MOST_NAMES_BYTES",
        "images/cifar-10",
        "*.txt",
        grown,
    ],
    "Voxels of a volume or patch": [
        "mri.voxels.volume:MOST_VOXELS",
        *("mri/nifti", "*.nii", nifti_shape(1300, 1300, 1300)),
    ],
    "A label, of either sign": ["mri.voxels.kernels:LARGEST_LABEL"],
    "Channels of a file or DICOM series": [
        "mri.formats.scan:MOST_CHANNELS",
        *("mri/nifti", "*.nii", nifti_shape(1, 1, 1, 4097)),
    ],
    "Pixels of a DICOM slice": ["mri.formats.dicom.slices:MOST_SLICE_PIXELS"],
    "Frames of a DICOM file": ["mri.formats.dicom.slices:MOST_FRAMES"],
    "Bytes after the voxels of a `.nii.gz` file": ["mri.formats.packed:MOST_SPARE_BYTES"],
    "An NRRD or MetaImage header": ["mri.formats.itk:_HEADER_BYTES"],
    "`dataset.json`": ["mri.folders.nnunet:_MOST_DESCRIPTION_BYTES"],
    "Classes in `dataset.json`": ["mri.folders.nnunet:_MOST_CLASSES"],
    "`meta.csv`": ["mri.folders.totalsegmentator:_MOST_TABLE_BYTES"],
    "An SKM-TEA annotation file": [
        "mri.formats.annotations:MOST_BYTES",
        "mri/skm",
        "*.json",
        grown,
    ],
    "`RandomAffine`'s `scale`": ["mri.transforms.spatial:_MOST_SCALE"],
    "`RandomElastic`'s `magnitude`, in millimetres": ["mri.transforms.spatial:_MOST_MILLIMETRES"],
    "`RandomElastic`'s `points`": ["mri.transforms.spatial:_MOST_POINTS"],
    "`RandomBlur`'s `sigma`, in voxels": ["mri.transforms.intensity:_MOST_BLUR_VOXELS"],
    "`patches_per_scan`": ["mri.options:_MOST_PATCHES_A_SCAN"],
    "`prepared.json`": [
        "preparation.manifest:_MOST_MANIFEST_BYTES",
        *("prepared/events", "prepared.json", grown),
    ],
    "The file of small arrays": [
        "preparation.manifest:_MOST_ARRAY_BYTES",
        *("prepared/events", "arrays-*", grown),
    ],
    "`statistics.json`": [
        "formats.statistics:_MOST_MANIFEST_BYTES",
        *("weather/statistics", "*.json", grown),
    ],
    "A web server's index of a folder, in all of its 10,000 pages at most": [
        "io.remote.web:_MOST_PAGE_BYTES"
    ],
}


def test_the_manual_gives_each_constant():
    constants = {what: pkgutil.resolve_name(f"headrace.{row[0]}") for what, row in LIMITS.items()}
    assert documented() == constants | {"Variable axes of a field": 1}


@pytest.mark.parametrize("what", [what for what, row in LIMITS.items() if len(row) > 1])
def test_more_is_refused_before_allocating(what, fuzzer, tmp_path):
    (_, name, pattern, exceed), limit = LIMITS[what], documented()[what]
    folder = shutil.copytree(fuzzer.original(name), tmp_path / "data")
    DATA_SETS[name].open(folder)[0]  # Imports and kernels are not to count.
    exceed(min(folder.rglob(pattern)), limit)
    tracemalloc.start()
    try:
        with pytest.raises(hr.DataError, match=f"{limit:,}"):
            DATA_SETS[name].open(folder)[0]
        assert tracemalloc.get_traced_memory()[1] < MOST_SPENT_BYTES
    finally:
        tracemalloc.stop()
        shutil.rmtree(folder)
