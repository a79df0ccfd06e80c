"""NIfTI and Analyze files. nibabel interprets the header; the voxels are read in place."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra, listing, warn
from headrace.base.types import Array, DType
from headrace.formats.arrays.base import ContiguousArray, StoredArray, c_strides
from headrace.io import paths
from headrace.io.files import File
from headrace.mri.formats import names, packed
from headrace.mri.formats.scan import MriScan, check_affine, check_channels
from headrace.mri.voxels.volume import Volume

_HEADERS = {348: "Nifti1Header", 540: "Nifti2Header"}
_EXTENSION_FLAG_BYTES = 4
_UNIT_BITS = 0b111
_MILLIMETRES_IN_UNIT = {1: 1000.0, 3: 0.001}
_CIFTI_INTENTS = range(3000, 3100)


def open_nifti(path: str, *, mapped: bool = True) -> MriScan:
    """Describe a file, or either half of a .hdr/.img pair. Axes beyond the third are channels."""
    if path.lower().endswith(names.ANALYZE_VOXELS):
        path = _other_half(File(path), names.ANALYZE_HEADERS)
    file = data = File(path)
    is_pair = path.lower().endswith(names.ANALYZE_HEADERS)
    header = _read_header(file, is_pair)
    shape, dtype = _shape(header, file), _dtype(header, file)
    if not math.isfinite(header["vox_offset"]):
        raise _damaged(file, f"its voxels start at {header['vox_offset']}")
    offset = int(header["vox_offset"])
    if is_pair:
        data = File(_other_half(file, names.ANALYZE_VOXELS))
    else:
        offset = max(offset, header.sizeof_hdr + _EXTENSION_FLAG_BYTES)
    common: dict[str, Any] = {"path": file.path, "name": "voxels", "shape": shape, "dtype": dtype}
    common |= {"file": data, "offset": offset, "mapped": mapped}
    array: StoredArray
    # Bare voxels may start with any bytes.
    if data.path.lower().endswith(".gz") if is_pair else packed.is_gzipped(file):
        room = packed.MOST_DEFLATE_RATIO * data.size - math.prod(shape) * dtype.itemsize
        if not 0 <= offset <= room:
            raise _damaged(file, f"the file is too short for {shape} voxels from byte {offset:,}")
        array = packed.Gzipped(**common, chunks=shape, identity=(file.stamp, data.stamp))
    else:
        array = ContiguousArray(**common, strides=c_strides(shape[::-1], dtype.itemsize)[::-1])
    slope, intercept = _scaling(header)
    files = (file, data) if is_pair else (file,)
    channels = tuple(
        Volume(array=array, files=files, channel=channel, slope=slope, intercept=intercept)
        for channel in range(shape[3])
    )
    if "magic" not in header:
        return MriScan.in_space(file.name, channels, _analyze_affine(header, file)).unoriented()
    scan = MriScan.in_space(names.stem(file.name), channels, _affine(header, file))
    return scan if header["sform_code"] > 0 or header["qform_code"] > 0 else scan.unoriented()


def _other_half(file: File, suffixes: tuple[str, ...]) -> str:
    folder, _, name = names.stem(file.path).rpartition("/")
    for suffix in (*suffixes, *map(str.upper, suffixes)):
        if paths.is_file(path := paths.join(folder or "/", name + suffix)):
            return path
    raise DataError(f"It needs {name}{suffixes[0]} beside it. Copy that file too.", file.path)


def _read_header(file: File, is_pair: bool) -> Any:
    head, nibabel = packed.head(file, max(_HEADERS)), import_extra("nibabel", "mri")
    for byte_order, code in (("little", "<"), ("big", ">")):
        size = int.from_bytes(head[:4], byte_order)  # type: ignore[arg-type]
        if size in _HEADERS and len(head) >= size:
            header = getattr(nibabel, _HEADERS[size])(head[:size], code, check=False)
            magic = header["magic"].item()
            if magic == header.single_magic or (is_pair and magic == header.pair_magic):
                if int(header["intent_code"]) in _CIFTI_INTENTS:
                    raise DataError("This is CIFTI, not a volume. Leave it out.", file.path)
                return header
            if is_pair and size == nibabel.Spm2AnalyzeHeader.sizeof_hdr:
                return nibabel.Spm2AnalyzeHeader(head[:size], code, check=False)
    raise DataError(
        "This is not a NIfTI or Analyze volume, or its header is cut short. Give DICOM, or a file "
        f"that ends in {listing(names.SUFFIXES)}.",
        file.path,
    )


def _shape(header: Any, file: File) -> tuple[int, ...]:
    """(X, Y, Z, channels)."""
    count, *sizes = header["dim"].tolist()
    if not 1 <= count <= len(sizes) or min(sizes[:count]) < 1:
        raise _damaged(file, f"its dimensions are {[count, *sizes]}")
    sizes = [*sizes[:count], 1, 1]
    channels = math.prod(sizes[3:])
    check_channels(channels, file.path)
    return (*sizes[:3], channels)


def _dtype(header: Any, file: File) -> DType:
    try:
        dtype: DType = header.get_data_dtype()
    except KeyError as error:
        raise _damaged(file, f"its data type is {header['datatype']}") from error
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        raise DataError(
            f"Its voxels are {header.get_value_label('datatype')}. Save them as real numbers of "
            "up to 64 bits.",
            file.path,
        )
    return dtype


def _scaling(header: Any) -> tuple[float, float]:
    if "magic" not in header:  # SPM2 derives a scale from the header's ranges, if it has none.
        with np.errstate(all="ignore"):
            slope, intercept = (float(value or 0) for value in header.get_slope_inter())
    else:
        slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if slope == 0 or not math.isfinite(slope):
        return 1.0, 0.0
    return slope, intercept if math.isfinite(intercept) else 0.0


def _affine(header: Any, file: File) -> Array:
    pixdim = header["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    pixdim[1:4] = np.where(pixdim[1:4] == 0, 1, np.abs(pixdim[1:4]))
    with np.errstate(all="ignore"):
        try:
            if header["sform_code"] > 0:
                affine: Array = header.get_sform()
            elif header["qform_code"] > 0:
                affine = header.get_qform()
            else:
                affine = np.diag([*pixdim[1:4].tolist(), 1.0])
        except ValueError as error:
            raise _damaged(file, "its quaternion is longer than 1") from error
        affine[:3] *= _MILLIMETRES_IN_UNIT.get(int(header["xyzt_units"]) & _UNIT_BITS, 1.0)
    return check_affine(affine, file.path)


def _analyze_affine(header: Any, file: File) -> Array:
    if paths.is_file(type(file.path)(f"{names.stem(file.path)}.mat")):
        warn("SPM's .mat file beside it is not read. Save it as NIfTI for that matrix.", file.path)
    pixdim = header["pixdim"]
    pixdim[1:4] = np.where(pixdim[1:4] == 0, 1, np.abs(pixdim[1:4]))
    with np.errstate(all="ignore"):
        return check_affine(header.get_best_affine(), file.path)


def _damaged(file: File, fault: str) -> DataError:
    return damaged(f"Its header is damaged: {fault}", file.path)
