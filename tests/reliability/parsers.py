"""Every parser that is written here, as a function of bytes that raises only on a fault."""

import collections
import contextlib
import hashlib
import io
import json
import os
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import lz4.frame
import numpy as np
import simplejpeg

import headrace as hr
from headrace.formats.arrays.hdf5_heaps import HeapChecking
from headrace.formats.codecs import inflate
from headrace.formats.codecs.lz4 import decompress_frame
from headrace.formats.records.protobuf import next_field
from headrace.images.formats import jpeg
from headrace.io.index import saved_index
from headrace.motion import generate
from headrace.motion.formats.records import parse_scene
from headrace.motion.formats.scene import SceneError
from headrace.motion.tools import encode
from headrace.weather.formats.grib_sections import check_messages
from tests.reliability.envelopes import envelope_of
from tests.reliability.formats import DATA_SETS
from tests.reliability.worker import read_everything

_TEXT = b"A headrace carries water to the wheel, and a tailrace carries water away. " * 3
_ROOM = 4096
_MOST_PIXELS = 1 << 16
_HEAP_BYTES = 4096


class Parser(NamedTuple):
    """`prepare(folder)` returns some sound inputs, and the function that takes one."""

    prepare: Callable
    is_kernel: bool = False


def _written(name, pattern, folder):
    DATA_SETS[name].write(folder)
    return min(folder.rglob(pattern))


def _replace(path, content):
    before = path.stat().st_mtime
    path.write_bytes(content)
    os.utime(path, (0, before + 1))  # Caches tell versions of a file apart by time.


def _in_data_set(name, pattern, folder, mend=False):
    """The input replaces a file, or with `mend` what lies under its checksum."""
    victim = _written(name, pattern, folder)
    whole, sound = victim.read_bytes(), []
    envelope = envelope_of(victim) if mend else lambda data, change: change(data)
    envelope(whole, lambda content: sound.append(content) or content)

    def attempt(content):
        _replace(victim, envelope(whole, lambda _: content))
        read_everything(name, folder)

    return sound, attempt


def _recording(name, folder):
    victim = _written(name, "a.*", folder)

    def attempt(content):
        _replace(victim, content)
        with contextlib.suppress(hr.DataError):
            whole = hr.events.read(victim)
            pieces = hr.events.read_pieces(victim, count=50)
            assert b"".join(piece.tobytes() for piece in pieces) == whole.tobytes()

    return [victim.read_bytes()], attempt


def _refusing(error, parse):
    def attempt(content):
        with contextlib.suppress(error):
            parse(content)

    return attempt


def _lz4(folder):
    def attempt(content):
        out = np.empty(_ROOM, np.uint8)
        if (size := decompress_frame(np.frombuffer(content, np.uint8), out)) >= 0:
            with contextlib.suppress(RuntimeError):  # The library refuses more than it must.
                assert lz4.frame.decompress(content) == out[:size].tobytes()

    checks = ({}, {"content_checksum": True, "block_checksum": True})
    return [lz4.frame.compress(_TEXT, store_size=False, **more) for more in checks], attempt


def _inflate(folder):
    def attempt(content):
        source = np.frombuffer(bytearray(content + bytes(2 * inflate.LOOKAHEAD_BYTES)), np.uint8)
        out = np.empty(_ROOM, np.uint8)
        status, size = inflate.inflate(source, np.zeros(inflate.STATE_SIZE, np.int64), out, 0)
        with contextlib.suppress(zlib.error):
            if len(expected := zlib.decompress(content, -zlib.MAX_WBITS)) < _ROOM:
                assert (status, out[:size].tobytes()) == (inflate.FINISHED, expected)

    kinds = ((0, _TEXT[:9]), (6, _TEXT[:30]), (9, _TEXT))
    return [zlib.compress(text, level, -zlib.MAX_WBITS) for level, text in kinds], attempt


def _scene(shortened, folder):
    """Whole payloads are too long for changes to meet their structure often."""
    sound = shortened(generate.traffic(0, roads=1, agents=1))
    return [sound], _refusing(SceneError, lambda data: parse_scene(np.frombuffer(data, np.uint8)))


def _two_values_of_each_feature(world):
    features = generate.example_features(world, 3500).items()
    return encode.example({n: v if isinstance(v, bytes) else v.ravel()[:2] for n, v in features})


def _shortest_field_of_each_kind(world):
    payload = np.frombuffer(generate.scenario_payload(world), np.uint8)
    fields, start = collections.defaultdict(list), 0
    while start < len(payload):
        tag, _, stop = next_field(payload, start, len(payload))
        fields[tag].append(payload[start:stop].tobytes())
        start = stop
    return b"".join(min(alike, key=len) for alike in fields.values())


def _jpeg_header(folder):
    sound = _written("images/jpeg-restarts", "*.jpg", folder).read_bytes()
    return [sound], _refusing(ValueError, jpeg.parse)


def _jpeg_region(folder):
    def attempt(content):
        with contextlib.suppress(ValueError):
            parsed = jpeg.parse(content)
            if 0 < parsed.height * parsed.width <= _MOST_PIXELS:
                found = parsed.decode_region((0, 0, parsed.height, parsed.width))
                assert found is None or np.array_equal(found, simplejpeg.decode_jpeg(content))

    return [_written("images/jpeg", "*.jpg", folder).read_bytes()], attempt


def _grib_sections(folder):
    sound = [_written(f"weather/grib{n}", "*.grib", folder).read_bytes() for n in (1, 2)]
    return sound, _refusing(ValueError, lambda content: check_messages(io.BytesIO(content)))


def _hdf5_heap(folder):
    def read(content):
        HeapChecking(io.BytesIO(content), len(content)).readinto(bytearray(_HEAP_BYTES))

    whole = _written("weather/netcdf4-plain", "*.nc", folder).read_bytes()
    return [whole[whole.index(b"GCOL") :][:_HEAP_BYTES]], _refusing(OSError, read)


def _manifest(folder):
    """Only opens the data: a manifest whose checksum is right is trusted to fit its shards."""
    victim = _written("prepared/events", "prepared.json", folder)

    def attempt(content):
        with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            parsed = json.loads(content)
            header = {key: parsed.pop(key) for key in ("format", "version", "checksum")}
            header["checksum"] = hashlib.sha256(json.dumps(parsed).encode()).hexdigest()[:32]
            content = json.dumps(header | parsed).encode()
        victim.write_bytes(content)
        with contextlib.suppress(hr.DataError, ValueError):  # The latter asks for `code=`.
            hr.open_prepared(folder)

    return [json.dumps(json.loads(victim.read_bytes())).encode()], attempt


def _saved_index(folder):
    os.environ["HEADRACE_CACHE"] = str(folder)
    load = partial(saved_index, "kind", "path", 0, lambda: {"a": np.arange(3), "b": np.ones(2)})
    expected, victim = repr(load()), min(folder.rglob("*.npz"))

    def attempt(content):
        victim.write_bytes(content)
        assert repr(load()) == expected

    return [victim.read_bytes()], attempt


def _loader_state(folder):
    loader = hr.Loader(hr.from_arrays({"x": np.arange(9)}), 2, shuffle=True, threads=0)

    def attempt(content):
        try:
            loader.load_state_dict(json.loads(content))
        except (ValueError, RecursionError):
            return
        loader.set_epoch(1)
        assert set(next(iter(loader))["x"]) <= set(range(9))

    trainer = {"trainer_ahead": 1, "trainer_just_resumed": True}
    return [json.dumps(loader.state_dict() | more).encode() for more in ({}, trainer)], attempt


def _file(name, pattern, mend=False):
    return Parser(partial(_in_data_set, name, pattern, mend=mend))


_RECORDINGS = ("atis", "dat", "evt2", "evt3", "aedat2-davis", "aedat3", "aedat4-plain", "npy-tonic")
_RECORDINGS += ("evt21", "text", "hdf5-dsec")
PARSERS = {
    "netcdf3": _file("weather/netcdf3-era5", "*.nc"),
    "npy": _file("simulation/npy", "*.npy"),
    "zarr2-metadata": _file("weather/zarr2-filtered", "t/.zarray"),
    "zarr3-metadata": _file("weather/zarr3-sharded", "t/zarr.json"),
    "zarr3-shard": _file("weather/zarr3-sharded", "t/c/0/0/0/0"),
    "grib-sections": Parser(_grib_sections),
    "hdf5-heap": Parser(_hdf5_heap),
    "statistics": _file("weather/statistics", "statistics.json"),
    "tfrecord": _file("motion/scenario", "*.tfrecord"),
    "gzip": _file("motion/gzip", "*.gz"),
    "inflate": Parser(_inflate, is_kernel=True),
    "example": Parser(partial(_scene, _two_values_of_each_feature), is_kernel=True),
    "scenario": Parser(partial(_scene, _shortest_field_of_each_kind), is_kernel=True),
    **{
        name.partition("-")[0] + "-events": Parser(partial(_recording, f"events/{name}"), True)
        for name in _RECORDINGS
    },
    "npz-events": Parser(partial(_recording, "events/npz-stored")),
    "lz4": Parser(_lz4, is_kernel=True),
    "gesture-labels": _file("events/aedat3-dvsgesture", "*.csv"),
    "event-boxes": _file("events/gen1", "*_bbox.npy"),
    "argoverse-map": _file("motion/argoverse", "*.json"),
    "well-statistics": _file("simulation/yaml-well", "stats.yaml"),
    "tar": _file("images/tar", "*.tar"),
    "zip": _file("images/zip-stored", "*.zip"),
    "label-table": _file("images/labels", "labels.csv"),
    "dicom-mosaic": _file("mri/dicom-mosaic", "a.dcm"),
    "nrrd": _file("mri/nrrd", "case.nrrd"),
    "metaimage": _file("mri/metaimage", "case.mha"),
    "idx": _file("images/idx", "train-images*"),
    "cifar-pickle": _file("images/pickle-protocol2", "data_batch_1"),
    "jpeg-header": Parser(_jpeg_header),
    "jpeg-region": Parser(_jpeg_region),
    "nifti": _file("mri/nifti", "case0.nii"),
    "skm-annotations": _file("mri/skm", "*.json"),
    "manifest": Parser(_manifest),
    "shard": _file("prepared/simulation", "000000.npz", mend=True),
    "saved-index": Parser(_saved_index),
    "loader-state": Parser(_loader_state),
}
