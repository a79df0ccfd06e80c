"""Kinds of DICOM file that `generate` does not write."""

import struct

import imagecodecs
import numpy as np
import pydicom
from pydicom.encaps import encapsulate


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def save(path, pixels, bits=16, **attributes):
    dataset = item(SOPClassUID=pydicom.uid.MRImageStorage, SOPInstanceUID="1.2.3.4", Modality="MR")
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", bits)
    dataset.update({"SeriesInstanceUID": "1.2.3", **attributes})
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def compress(path, syntax):
    dataset = pydicom.dcmread(path)
    pixels, bits = dataset.pixel_array, dataset.BitsStored
    unsigned = pixels.view(f"u{pixels.itemsize}") & ((1 << bits) - 1)
    if syntax == "JPEGLSLossless":
        frame = imagecodecs.jpegls_encode(pixels.view(unsigned.dtype))
    else:
        frame = imagecodecs.jpeg8_encode(unsigned, lossless=True, predictor=1, bitspersample=bits)
    dataset.PixelData = encapsulate([bytes(frame)])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    dataset.save_as(path)


def write_enhanced(path, values):
    """Axial (X, Y, Z, times) in shuffled frames, 2 mm apart. Slice z has the slope z + 1."""
    order = np.random.default_rng(0).permutation(list(np.ndindex(values.shape[2:]))).tolist()
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.75])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[1, 2, 2 * z])],
            FrameContentSequence=[item(TemporalPositionIndex=time + 1)],
            PixelValueTransformationSequence=[item(RescaleSlope=z + 1, RescaleIntercept=0)],
        )
        for z, time in order
    ]
    pixels = np.array([values[:, :, z, time] for z, time in order])
    return save(
        path,
        pixels,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
    )


def write_mosaic(path, values, normal=(0, 0, 1), **attributes):
    """Axial tiles, 3 mm apart along `normal`, which the CSA header holds."""
    rows, columns, count = values.shape
    across = int(np.ceil(np.sqrt(count)))
    pixels = np.zeros((across * rows, across * columns), values.dtype)
    for z in range(count):
        top, left = z // across * rows, z % across * columns
        pixels[top : top + rows, left : left + columns] = values[..., z]
    geometry = {"ImagePositionPatient": [5, 6, 7], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    geometry |= {"PixelSpacing": [2, 2], "SpacingBetweenSlices": 3}
    save(path, pixels, ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"], **geometry, **attributes)
    dataset = pydicom.dcmread(path)
    dataset.private_block(0x19, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", count)
    if normal:
        tags = {"NumberOfImagesInMosaic": ("US", [count]), "SliceNormalVector": ("FD", normal)}
        tags["AcquisitionMatrixText"] = ("SH", [f"{rows}*{columns}"])
        csa = b"SV10\4\3\2\1" + struct.pack("<2I", len(tags), 77)
        for name, (kind, own) in tags.items():
            csa += struct.pack("<64si4s3i", name.encode(), len(own), kind.encode(), 0, len(own), 77)
            csa += b"".join(struct.pack("<4i8s", 8, 8, 77, 8, str(one).encode()) for one in own)
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", csa)
    dataset.save_as(path)
    return path
