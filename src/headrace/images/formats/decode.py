"""Any ordinary image file as 8-bit RGB."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.base.errors import DataError, damaged, import_extra, warn
from headrace.base.types import Array, PathLike
from headrace.images.formats import jpeg
from headrace.images.formats.jpeg_region.region import Region
from headrace.io import paths
from headrace.io.files import read_file

SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
MOST_PIXELS = 80_000_000
MOST_FILE_BYTES = 1 << 30
PNG_DEPTH_AT = 24

# Pillow knows many more, some of which run other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF")
# Its width, height and largest value each follow white space or comments.
_PPM_GAP = rb"(?:\s|#[^\r\n]*+)++"
_DEEP_PPM_HEADER = re.compile(rb"P6%b\d++%b\d++%b0*65535\s" % (_PPM_GAP, _PPM_GAP, _PPM_GAP))
_DEEP_PNG = 16
# Twelve bits that are kept in sixteen have high bytes below this.
_DARK = 16
_FEWEST_BRIGHT_SHARE = 0.01
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_TAG, _COMPRESSION_TAG, _PHOTOMETRIC_TAG, _PLANAR_TAG, _FORMAT_TAG = 258, 259, 262, 284, 339
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _YCBCR = 0, 1, 6
_ORIENTATION_TAG = 0x0112
_UNDO_ORIENTATION = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def read(path: PathLike | bytes | bytearray | memoryview) -> Array:
    """An image file, or its bytes, as uint8 (height, width, 3), whatever its format or depth.

    Alpha is dropped, 16-bit values keep their high byte, and EXIF orientation and ICC profiles
    are ignored. A damaged file, or one of more than 80 million pixels, raises `DataError`.

    Examples:
        >>> hr.images.read(hr.sample_data("images/segmentation") / "images/00.jpg").shape
        (96, 128, 3)
    """
    if isinstance(path, bytes | bytearray | memoryview):
        return LazyImage.from_file("<bytes>", whole=bytes(path)).pixels()
    return LazyImage.from_file(paths.resolve(path)).pixels()


class LazyImage:
    """An image whose size is known, and which may not have been decoded yet.

    Attributes:
        size: Its height and width.
    """

    __slots__ = ("_content", "_path", "size")

    def __init__(self, content: Array | jpeg.Jpeg, path: str = "") -> None:
        self._content = content
        self._path = path
        if isinstance(content, jpeg.Jpeg):
            self.size = content.height, content.width
        else:
            self.size = content.shape[0], content.shape[1]

    @classmethod
    def from_file(
        cls, path: str, reduce_to: int | None = None, whole: bytes | None = None, folder: str = ""
    ) -> LazyImage:
        """Read a file. `reduce_to` lets a JPEG shrink while both sides stay that long.

        `whole` is the file, if that has been read already. Warnings name `folder` if it is given,
        so that they show once for all its files.
        """
        data = read_file(path, MOST_FILE_BYTES) if whole is None else whole
        if not data.startswith(jpeg.SIGNATURE):
            pixels, is_deep = _decode_with_pillow(data, path)
            if is_deep and np.count_nonzero(pixels >= _DARK) < _FEWEST_BRIGHT_SHARE * pixels.size:
                warn(
                    "An image of more than 8 bits comes out nearly black, because only the high "
                    "byte of 16 is kept. Scale its values to 0..65535, or save it with 8 bits.",
                    folder or path,
                )
            return cls(pixels)
        try:
            parsed = jpeg.parse(data)
        except ValueError as error:
            raise _damaged(error, path) from None
        _check_size(parsed.height, parsed.width, path)
        return cls(
            _decode_jpeg(parsed, path, parsed.height, reduce_to) if reduce_to else parsed, path
        )

    def pixels(self, region: Region | None = None) -> Array:
        """C-contiguous uint8 (height, width, channels).

        With a `region`, the rows below it may be absent, and other pixels may have any value.
        """
        content = self._content
        if not isinstance(content, jpeg.Jpeg):
            return content
        if region is None:
            return _decode_jpeg(content, self._path, content.height)
        pixels, (_, _, bottom, _) = content.decode_region(region), region
        return _decode_jpeg(content, self._path, bottom) if pixels is None else pixels


def pixels_of(image: Any) -> Array:
    """A Pillow image as a new uint8 (height, width, 3) array."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        high_bytes = (np.asarray(image) >> 8).astype(np.uint8)
        return np.repeat(high_bytes[..., None], 3, axis=2)
    if image.mode in ("I", "F"):
        raise ValueError("its pixels are signed, 32-bit or floating-point numbers")
    image.load()
    image.info.pop("transparency", None)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _decode_jpeg(parsed: jpeg.Jpeg, path: str, rows: int, least_side: int = 0) -> Array:
    try:
        pixels = parsed.decode(rows, least_side)
    except ValueError as error:
        raise _damaged(error, path) from None
    return _decode_with_pillow(parsed.data, path)[0] if pixels is None else pixels


def _decode_with_pillow(data: bytes, path: str) -> tuple[Array, bool]:
    """The pixels, and whether the file has more than 8 bits for a value."""
    with opened_with_pillow(data, path) as image:
        if image.format == "TIFF":
            return _tiff_pixels(image, path)
        if header := _DEEP_PPM_HEADER.match(data):
            # Pillow would round these 16-bit values, one at a time in Python.
            values = np.frombuffer(data, np.uint8, image.height * image.width * 6, header.end())
            return values[::2].reshape(image.height, image.width, 3).copy(), True
        if image.mode == "F":
            raise _unread("has floating-point values", path)
        is_deep = data[PNG_DEPTH_AT] == _DEEP_PNG if image.format == "PNG" else image.mode == "I"
        return pixels_of(image), is_deep


@contextlib.contextmanager
def opened_with_pillow(data: bytes, path: str) -> Iterator[Any]:
    """The file as a Pillow image within the limits. Any error in the block is laid at the file."""
    if not data:
        raise damaged("The file is empty", path)
    pillow = import_extra("PIL.Image", "images")
    forgives_cuts = import_extra("PIL.ImageFile", "images").LOAD_TRUNCATED_IMAGES
    try:
        image = pillow.open(_NoEarlyEnd(data) if forgives_cuts else io.BytesIO(data), "r", _FORMATS)
        _check_size(image.height, image.width, path)
        if image.format == "PNG":  # Only this reads the checksums and the end.
            pillow.open(io.BytesIO(data), "r", ["PNG"]).verify()
        elif image.format == "JPEG":  # Unlike `load`, this reports errors whatever is forgiven.
            # Pillow takes every CMYK file to hold inverted inks, as Adobe's programs write them.
            raw_mode = "CMYK;I" if image.mode == "CMYK" else image.mode
            image = pillow.frombytes(image.mode, image.size, data, "jpeg", raw_mode, "")
        yield image
    except (DataError, MemoryError):
        raise
    except pillow.DecompressionBombError:
        raise _too_large("more", path) from None
    except pillow.UnidentifiedImageError:
        if data.startswith(_TIFF_SIGNATURES):
            raise _unread(
                "is a TIFF whose layout Pillow does not know, or is cut short", path
            ) from None
        raise DataError(
            f"This is not an image in a known format ({', '.join(_FORMATS)}), or its header is "
            f"damaged. It starts with {data[:12]!r}. Replace or remove it.",
            path,
        ) from None
    except Exception as error:  # Pillow's decoders raise nearly every kind.
        raise _damaged(error, path) from error


def unturned(image: Any) -> Any:
    """A TIFF image as it is stored. Pillow turns these, alone of all formats, as it loads them."""
    undo = _UNDO_ORIENTATION.get(image.getexif().get(_ORIENTATION_TAG))
    return image.transpose(import_extra("PIL.Image", "images").Transpose[undo]) if undo else image


def _tiff_pixels(image: Any, path: str) -> tuple[Array, bool]:
    """As `_decode_with_pillow`, minding the tags that Pillow passes over."""
    tags = image.tag_v2
    bits, photometric = max(tags.get(_BITS_TAG, (1,))), tags.get(_PHOTOMETRIC_TAG)
    if set(tags.get(_FORMAT_TAG, (1,))) != {1} or image.mode in ("I", "F"):
        raise _unread("has signed, 32-bit or floating-point values", path)
    # Without libtiff, which it uses for compressed files, Pillow takes each plane for plain values.
    is_plain = bits == 8 and photometric not in (_WHITE_IS_ZERO, _YCBCR)
    is_plain |= bits == 1 and photometric == _BLACK_IS_ZERO
    if tags.get(_PLANAR_TAG) == 2 and tags.get(_COMPRESSION_TAG, 1) == 1 and not is_plain:
        raise _unread(f"is an uncompressed TIFF with separate planes of {bits} bits", path)
    pixels = pixels_of(unturned(image))
    # It inverts only up to 8 bits.
    return (~pixels if bits > 8 and photometric == _WHITE_IS_ZERO else pixels), bits > 8


def _unread(kind: str, path: str) -> DataError:
    return DataError(
        f"The image cannot be read: it {kind}. Save it as a PNG of 8 or 16 bits.", path
    )


class _NoEarlyEnd(io.BytesIO):
    """Refuses to be read past its end, where a program has told Pillow to forgive cut files."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if size and not data:
            raise ValueError("it ends too soon")
        return data


def _check_size(height: int, width: int, path: str) -> None:
    if height * width > MOST_PIXELS:
        raise _too_large(f"{width:,} × {height:,}", path)
    if height * width == 0:
        raise _damaged("its header gives it no pixels", path)


def _too_large(claim: str, path: str) -> DataError:
    return DataError(
        f"The limit for an image is {MOST_PIXELS:,} pixels, and the header claims {claim}. "
        "Shrink or remove the file.",
        path,
    )


def _damaged(reason: object, path: str) -> DataError:
    return DataError(
        f"The image is cut short, damaged or of an unusual kind: {str(reason).rstrip('.')}. "
        "Replace or remove the file.",
        path,
    )
