"""A small data set in every format that headrace reads, and how each is opened."""

import dataclasses
import gzip
import io
import shutil
import zipfile
from collections.abc import Callable
from functools import partial

import numpy as np

import headrace as hr
from headrace.events import encode
from headrace.events import generate as events
from headrace.images import generate as images
from headrace.io.tfrecord import framed
from headrace.motion import encode as motion_encode
from headrace.motion import generate as motion
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather

SENSOR = (128, 100)
GRID = (7, 12)
KNEE = (12, 10, 8)


def inside_gzip(data, change):
    return gzip.compress(change(gzip.decompress(data)), mtime=0)


def inside_record(data, change):
    """Changes the first record of a TFRecord file."""
    end = 12 + int.from_bytes(data[:8], "little")
    return framed(change(data[12:end])) + data[end + 4 :]


def inside_zip(data, change):
    """Changes the first member."""
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(out := io.BytesIO(), "w") as new:
        for number, member in enumerate(old.infolist()):
            content = old.read(member)
            new.writestr(member, content if number else change(content))
    return out.getvalue()


# Damage beneath a checksum, which is then mended, reaches the parser that the checksum shields.
ENVELOPES = {".gz": inside_gzip, ".tfrecord": inside_record, ".npz": inside_zip}


@dataclasses.dataclass(frozen=True)
class Format:
    """`write(folder)` fills an empty folder.

    Attributes:
        domain: "prepared" for what `prepare` wrote.
        options: For `open`. Those in `paths` are below the folder.
        victims: A glob for the files that may be damaged.
    """

    domain: str
    write: Callable
    options: dict = dataclasses.field(default_factory=dict)
    victims: str = "**/*"
    paths: dict = dataclasses.field(default_factory=dict)

    def open(self, folder):
        if self.domain == "prepared":
            return hr.open_prepared(folder)
        places = {"path": folder} | {name: folder / place for name, place in self.paths.items()}
        return getattr(hr, self.domain).open(**places, **self.options)

    def files(self, folder):
        return sorted(path for path in folder.glob(self.victims) if path.is_file())


def _fourcastnet(folder):
    weather.write_fourcastnet(folder, {2015: 3, 2016: 3}, 3, GRID)


def _statistics(folder):
    _fourcastnet(folder)
    hr.statistics(hr.weather.open(folder / "train")).save(folder / "stats")


def _era5(folder, service):
    weather.write_era5(folder / "a.nc", [0, 6, 12], service=service)


def _by_xarray(folder, name):
    from tests.weather.test_formats import write

    write(folder, name)


def _grib(folder, **keys):
    from tests.weather.test_formats import write_grib

    write_grib(folder / "a.grib", [0, 6, 12], **keys)


def _anemoi(folder):
    import zarr

    store = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=2)
    arrays = {
        "data": np.ones((4, 2, 1, 6), np.float32),
        "dates": np.datetime64("2020-01-01", "s") + 21600 * np.arange(4),
        "latitudes": np.repeat([10.0, 0.0], 3),
        "longitudes": np.tile([0.0, 10.0, 20.0], 2),
    }
    for name, array in arrays.items():
        store.create_array(name, data=array)
    store.attrs.update(variables=["t_500", "sp"], missing_dates=["2020-01-01T18:00:00"])


def _weather():
    train = {"path": "train"}
    yield "hdf5", Format("weather", _fourcastnet, victims="train/*", paths=train)
    yield "statistics", Format("weather", _statistics, {}, "stats/*", train | {"stats": "stats"})
    yield "era5-netcdf3", Format("weather", partial(_era5, service="old"), {"zenith": True})
    yield "era5-netcdf4", Format("weather", partial(_era5, service="new"))
    cosmo = partial(weather.write_cosmo, hours=range(3), shape=(3, 4))
    yield "cosmo", Format("weather", cosmo, {"fill_levels": True})
    for name in ("records.nc", "plain.nc", "deflated.nc"):
        yield name, Format("weather", partial(_by_xarray, name=name))
    for name in ("blosc", "filtered", "zstd", "transposed", "sharded"):
        yield f"{name}.zarr", Format("weather", partial(_by_xarray, name=f"{name}.zarr"))
    yield "anemoi", Format("weather", _anemoi)
    yield "grib2", Format("weather", _grib)
    yield "grib1", Format("weather", partial(_grib, edition=1))


def _runs(folder, write, **storage):
    write(folder / "a.h5", simulation.trajectories(2, 4, 6), **storage)


def _simulation():
    whole = {"split": "all"}
    mattflow = partial(simulation.write_run, frames=8, size=6)
    yield "mattflow", Format("simulation", mattflow, whole | {"normalize": "train_ds"})
    yield "npy", Format("simulation", _plain_run, whole)
    writers = {
        "well": partial(_runs, write=simulation.write_well),
        "groups-lzf": partial(_runs, write=simulation.write_pdebench_groups, compression="lzf"),
        "fields-gzip": partial(
            _runs, write=simulation.write_pdebench_fields, compression="gzip", shuffle=True
        ),
    }
    for name, write in writers.items():
        yield name, Format("simulation", write, whole)


def _plain_run(folder):
    np.save(folder / "a.npy", simulation.trajectories(1, 4, 6)[0])


def _scenes(folder, name, scenario):
    worlds = [motion.traffic(seed, roads=1, agents=3) for seed in range(2)]
    if scenario:
        payloads = map(motion.scenario_payload, worlds)
    else:
        payloads = (motion_encode.example(motion.example_features(w, 3500)) for w in worlds)
    motion.write_records(folder / name, payloads)


def _motion():
    for name, scenario in (("example", False), ("scenario", True)):
        write = partial(_scenes, name="a.tfrecord", scenario=scenario)
        yield name, Format("motion", write, {"vectors": True})
    yield "gzip", Format("motion", partial(_scenes, name="a.tfrecord.gz", scenario=True))


RECORDINGS = {
    "atis.bin": encode.atis,
    "td.dat": encode.dat,
    "evt2.raw": partial(encode.evt2, sensor_size=SENSOR),
    "evt3.raw": partial(encode.evt3, sensor_size=SENSOR),
    "dvs128.aedat": encode.aedat_2,
    "davis.aedat": partial(encode.aedat_2, chip="davis"),
    "version3.aedat": partial(encode.aedat_3, packet_events=20),
    **{
        f"{kind}.aedat4": partial(
            encode.aedat_4, sensor_size=SENSOR, compression=kind, packet_events=20
        )
        for kind in ("none", "lz4", "zstd")
    },
    "tonic.npy": encode.npy,
    "deflated.npz": encode.npz,
    "stored.npz": partial(encode.npz, compressed=False),
}


def _recording(folder, name):
    recording = events.recording(np.random.default_rng(0), 0, 60, SENSOR, 100_000)
    (folder / "wave").mkdir()
    (folder / "wave" / name).write_bytes(RECORDINGS[name](recording))


def _events():
    for name in RECORDINGS:
        options = {"dataset": "folder", "split": "all"}
        yield name, Format("events", partial(_recording, name=name), options)
    small = partial(events.write_dataset, files=1, events=60, classes=2)
    for dataset in ("nmnist", "ncars", "cifar10dvs", "dvsgesture"):
        options = {"dataset": dataset, "split": "all", "augment": True}
        yield dataset, Format("events", partial(small, dataset=dataset), options)
    options = {"dataset": "nmnist", "split": "all", "time_window": 70_000}
    yield "windows", Format("events", partial(small, dataset="nmnist"), options)


PICTURES = {
    "baseline.jpg": {},
    "progressive.jpg": {"progressive": True},
    "restarts.jpg": {"restart_marker_rows": 1, "subsampling": "4:4:4"},
    **{f"a.{suffix}": {} for suffix in ("png", "bmp", "ppm", "tif", "webp")},
}


def _picture(folder, name):
    from PIL import Image

    pixels = images.photographs(np.array([4]), (20, 24), np.random.default_rng(0))[0]
    (folder / "disc").mkdir()
    Image.fromarray(pixels).save(folder / "disc" / name, **PICTURES[name])


def _images():
    for name, suffix in (("idx", ""), ("idx.gz", ".gz")):
        write = partial(images.write_mnist, train=2, test=1, suffix=suffix)
        yield name, Format("images", write, {"dataset": "mnist"}, "**/train-*")
    for classes in (10, 100):
        for name, binary in (("binary", True), ("pickle", False)):
            write = partial(images.write_cifar, train=5, test=1, classes=classes, binary=binary)
            yield f"cifar{classes}-{name}", Format("images", write, {"dataset": f"cifar{classes}"})
    for name in PICTURES:
        options = {"dataset": "folder", "size": 16}
        yield name, Format("images", partial(_picture, name=name), options)


def _pairs(folder, suffix):
    for number in range(2):
        phantom = mri.knee(KNEE if suffix else (*KNEE[:2], 3), number)
        write = mri.write_nifti if suffix else mri.write_dicom
        write(folder / "images" / f"case{number}{suffix}", phantom.echoes[0])
        mri.write_nifti(folder / "labels" / f"case{number}{suffix or '.nii'}", phantom.labels)


def _mri():
    patches = {"normalize": "standard_score", "patch": 4, "foreground": 0.5}
    skm = partial(mri.write_skm, shapes=[KNEE] * 2)
    yield "skm", Format("mri", skm, {"normalize": "standard_score"})
    yield "skm-gzip", Format("mri", partial(skm, compression="gzip"), patches)
    yield "nii", Format("mri", partial(_pairs, suffix=".nii"), patches)
    yield "nii.gz", Format("mri", partial(_pairs, suffix=".nii.gz"))
    yield "dicom", Format("mri", partial(_pairs, suffix=""), victims="images/**/*")


def _prepare(folder, original, compress):
    (raw := folder.with_name(f"{folder.name}-raw")).mkdir()
    FORMATS[original].write(raw)
    hr.prepare(FORMATS[original].open(raw), folder, compress=compress)
    shutil.rmtree(raw)


def _prepared():
    originals = ["weather/hdf5", "simulation/mattflow", "motion/scenario", "events/nmnist"]
    for number, original in enumerate([*originals, "images/baseline.jpg", "mri/skm-gzip"]):
        write = partial(_prepare, original=original, compress=number % 2 == 0)
        yield original.partition("/")[0], Format("prepared", write, victims="**/[!.]*")


FORMATS = {
    f"{one.domain}/{name}": one
    for listed in (_weather, _simulation, _motion, _events, _images, _mri, _prepared)
    for name, one in listed()
}
OF_EACH_DOMAIN = (
    "weather/hdf5",
    "simulation/well",
    "motion/scenario",
    "events/dvsgesture",
    "images/baseline.jpg",
    "mri/skm",
)
