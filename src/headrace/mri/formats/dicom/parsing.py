"""One DICOM file in pydicom, and its pixels."""

from __future__ import annotations

import contextlib
import functools
import io
from collections.abc import Iterator
from typing import Any

from headrace.base.errors import DataError, import_extra
from headrace.base.types import Array
from headrace.io.files import File

# What pydicom has no permissively licensed decoder for that also survives a damaged stream:
# JPEG Extended, JPEG Lossless and JPEG-LS. The values are functions of imagecodecs.
_CODECS = {f"1.2.840.10008.1.2.4.{number}": "jpeg8_decode" for number in (51, 57, 70)}
_CODECS |= {f"1.2.840.10008.1.2.4.{number}": "jpegls_decode" for number in (80, 81)}


@contextlib.contextmanager
def parsed(file: File, *, header_only: bool = False) -> Iterator[Any]:
    """The file in pydicom, which parses its attributes as they are used."""
    pydicom = import_extra("pydicom", "mri")
    # From memory, a damaged length cannot make pydicom allocate more than the file has.
    stream = io.BytesIO(file.head(file.size))
    with explained(file):
        dataset = pydicom.dcmread(stream, stop_before_pixels=header_only, force=True)
        stream.close()  # The data set refers to it, and would keep the whole file in memory.
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, little = dataset.original_encoding
            uid = pydicom.uid
            explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if implicit else explicit
            )
        yield dataset


@contextlib.contextmanager
def explained(file: File) -> Iterator[None]:
    """Turn pydicom's many kinds of error into `DataError`."""
    try:
        yield
    except (DataError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise DataError(
            f"pydicom cannot read it ({cause}). If it is a whole copy, install any decoder named, "
            "or convert it to NIfTI.",
            file.path,
        ) from error


def pixels(dataset: Any) -> Array:
    """(frames, rows, columns): the stored values, after the modality's lookup table if any."""
    syntax = dataset.file_meta.TransferSyntaxUID
    values: Array
    if syntax in _CODECS:
        values = _decoder(syntax).as_array(dataset, correct_unused_bits=True)[0]
    else:
        values = dataset.pixel_array
    if dataset.get("ModalityLUTSequence"):
        values = import_extra("pydicom.pixels", "mri").apply_modality_lut(values, dataset)
    frames: Array = values.reshape(-1, dataset.Rows, dataset.Columns)
    return frames


@functools.cache
def _decoder(syntax: str) -> Any:
    """A decoder of our own, with this module as its plug-in, leaves pydicom's as they are."""
    decoder = import_extra("pydicom.pixels.decoders.base", "mri").Decoder(syntax)
    decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return decoder


def is_available(syntax: str) -> bool:
    """For pydicom: whether this plug-in decodes a transfer syntax."""
    return hasattr(import_extra("imagecodecs", "mri"), _CODECS[syntax])


def decode_frame(stream: bytes, runner: Any) -> bytes:
    """For pydicom: one frame's values, in little-endian words of the allocated size."""
    decode = getattr(import_extra("imagecodecs", "mri"), _CODECS[runner.transfer_syntax])
    # libjpeg would make up the rest of a frame that is cut short.
    if b"\xff\xd9" not in stream[-16:] and not stream.rstrip(b"\0").endswith(b"\xff\xd9"):
        raise ValueError("a frame is cut short")
    # With `out`, a stream that claims more pixels than the header is refused before allocating.
    values: Array = decode(stream, out=bytearray(2 * runner.rows * runner.columns))
    if values.size != runner.rows * runner.columns:
        raise ValueError(f"a frame has the shape {values.shape}")
    return values.astype(f"<u{runner.bits_allocated // 8}", copy=False).tobytes()
