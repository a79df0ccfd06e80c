import contextlib
import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

import headrace as hr
from headrace.images import generate
from headrace.images.formats.decode import LazyImage

PIXELS = generate.photographs(np.array([4]), (70, 90), np.random.default_rng(0))[0]
IMAGE = Image.fromarray(PIXELS)
JPEG_OPTIONS = [
    {"subsampling": "4:4:4"},
    {"subsampling": "4:2:2"},
    {"subsampling": "4:2:0"},
    {"progressive": True},
    {"restart_marker_rows": 1},
    {"keep_rgb": True},
]
FORMATS = ["JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF"]


def encoded(image, kind, **options):
    data = io.BytesIO()
    image.save(data, kind, **options)
    return data.getvalue()


def by_pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    """Every file is named as a JPEG, whatever it holds."""
    path = tmp_path_factory.mktemp("decode") / "image.JPEG"

    def write(data):
        path.write_bytes(data)
        return str(path)

    return write


@pytest.fixture(scope="module")
def read(file_of):
    return lambda data: hr.images.read(file_of(data))


@pytest.mark.parametrize("kind", FORMATS)
def test_formats_are_told_by_content(read, kind):
    found = read(encoded(IMAGE, kind))
    assert np.array_equal(found, by_pillow(encoded(IMAGE, kind)))
    assert found.flags.writeable


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", JPEG_OPTIONS[:-1])
def test_kinds_of_jpeg(read, mode, options):
    data = encoded(IMAGE.convert(mode), "JPEG", **options)
    assert np.array_equal(read(data), by_pillow(data))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_that_simplejpeg_declines_goes_to_pillow(read, monkeypatch, mode):
    monkeypatch.setattr("headrace.images.formats.jpeg.Jpeg.decode", lambda *_: None)
    data = encoded(IMAGE.convert(mode), "JPEG")
    assert np.array_equal(read(data), by_pillow(data))


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_decoding_the_upper_rows_alone_is_exact(file_of, options):
    data = encoded(IMAGE, "JPEG", **options)
    image, whole = LazyImage.from_file(file_of(data)), by_pillow(data)
    for rows in range(1, 71):
        assert np.array_equal(image.pixels((0, 0, rows, 90))[:rows], whole[:rows])
    stops_early = options.keys().isdisjoint({"progressive", "restart_marker_rows"})
    assert (len(image.pixels((0, 0, 10, 90))) < 70) == stops_early


def test_cmyk_without_adobes_marker_holds_ink(read):
    data = encoded(Image.new("CMYK", (16, 16), (255, 55, 155, 205)), "JPEG", quality=100)
    assert read(data.replace(b"Adobe", b"other"))[0, 0].tolist() == [205, 44, 125]


def test_stray_bytes_are_ignored(read):
    data = encoded(IMAGE, "JPEG")
    between = data.replace(b"\xff\xdb", b"\x01\x02\x03\xff\xff\xdb", 1)
    for changed in (between, data + b"trailer", data[:-2] + bytes(40) + data[-2:]):
        assert np.array_equal(read(changed), by_pillow(data))


@pytest.mark.filterwarnings("error")
def test_alpha_and_transparency_are_dropped(read):
    clear = np.dstack([PIXELS, np.zeros((70, 90), np.uint8)])
    assert np.array_equal(read(encoded(Image.fromarray(clear), "PNG")), PIXELS)
    assert np.array_equal(
        read(encoded(Image.fromarray(clear[..., 2:]), "PNG")), PIXELS[..., [2] * 3]
    )
    palette = IMAGE.quantize(16)
    data = encoded(palette, "PNG", transparency=bytes(range(16)))
    assert np.array_equal(read(data), palette.convert("RGB"))
    assert np.unique(read(encoded(IMAGE.convert("1"), "PNG"))).tolist() == [0, 255]


def test_sixteen_bits_keep_the_high_byte(read):
    deep = PIXELS.astype(np.uint16) << 8 | 255
    for kind in ("PNG", "TIFF", "PPM"):
        data = encoded(Image.fromarray(deep[..., 0]), kind)
        assert np.array_equal(read(data), PIXELS[..., [0, 0, 0]])
    for header in (b"P6 90 70 65535\n", b"P6\r\n# 1 2 3\n90\t70 # size\n\n65535 "):
        assert np.array_equal(read(header + deep.astype(">u2").tobytes()), PIXELS)


def test_floats_are_refused_and_not_clipped(read):
    with pytest.raises(hr.DataError, match="floating-point"):
        read(encoded(IMAGE.convert("F"), "TIFF"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_ignored(read, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.array_equal(read(encoded(IMAGE, kind, exif=exif)), read(encoded(IMAGE, kind)))


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_cut_file_is_an_error(read, monkeypatch, kind, forgiving):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", forgiving)
    data = encoded(IMAGE, kind)
    assert read(data).shape == PIXELS.shape
    for length in (0, 1, 3, 20, len(data) // 2, len(data) - 30):
        with pytest.raises(hr.DataError, match=r"image\.JPEG"):
            read(data[:length])


def test_a_broken_jpeg_is_an_error_even_if_pillow_forgives(read, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encoded(IMAGE, "JPEG")
    counts = data.index(b"\xff\xc4") + 5
    with pytest.raises(hr.DataError, match="damaged"):
        read(data[:counts] + b"\xff" * 16 + data[counts + 16 :])


@pytest.mark.parametrize("options", JPEG_OPTIONS)
def test_a_cut_jpeg_is_an_error_even_with_an_end_marker(file_of, options):
    data = encoded(IMAGE, "JPEG", **options)
    for start in (data, data.replace(b"\xff\xdb", b"\x01\xff\xdb", 1)):
        image = LazyImage.from_file(file_of(start[: len(data) * 2 // 3] + b"\xff\xd9"))
        for region in ((50, 0, 60, 20), None):
            with pytest.raises(hr.DataError, match="cut short"):
                image.pixels(region)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 60_000])
def test_a_huge_header_is_refused(read, side):
    jpeg = encoded(IMAGE, "JPEG").replace(
        struct.pack(">2H", 70, 90), struct.pack(">2H", side, side)
    )
    png = encoded(IMAGE, "PNG")
    header = b"IHDR" + struct.pack(">2I", side, side) + png[24:29]
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    for data in (jpeg, png, b"P6 %d %d 255\n" % (side, side)):
        with pytest.raises(hr.DataError, match="limit for an image is 80,000,000"):
            read(data)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF"])
@given(st.dictionaries(st.integers(0, 700), st.integers(0, 255), min_size=1, max_size=6))
def test_damage_gives_an_image_or_a_data_error(read, kind, changes):
    data = bytearray(encoded(IMAGE, kind))
    for position, value in changes.items():
        data[position] = value
    with contextlib.suppress(hr.DataError):
        found = read(data)
        assert (found.dtype, found.shape[2:]) == (np.uint8, (3,))


def test_tiff_tags_that_pillow_passes_over(tmp_path):
    path, levels = tmp_path / "a.tif", np.arange(0, 240, 10, dtype=np.uint16).reshape(4, 6)

    def read(values, tags):
        Image.fromarray(values).save(path, tiffinfo=tags)
        return hr.images.read(path)[..., 0]

    assert np.array_equal(read(levels * 257, {262: 0}), 255 - levels)
    with pytest.raises(hr.DataError, match="cannot be read: it has signed"):
        read(levels.astype(np.uint8), {339: 2})
    with pytest.raises(hr.DataError, match="separate planes of 16 bits"):
        read(levels, {284: 2})


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_deep_images_that_come_out_dark(tmp_path, suffix):
    values = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    values[0, 0] = 65535
    Image.fromarray(values).save(tmp_path / f"a.{suffix}")
    with pytest.warns(hr.DataWarning, match=f"a.{suffix}.*nearly black"):
        assert np.array_equal(hr.images.read(tmp_path / f"a.{suffix}")[..., 0], values >> 8)
