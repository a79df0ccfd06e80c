"""A small data set for every variant of every format that headrace reads, and how it is opened.

Names are `domain/format` or `domain/format-variant`.
"""

import dataclasses
from collections.abc import Callable
from functools import partial

import headrace as hr
from headrace.events import generate as events
from headrace.events.tools import encode
from headrace.images import generate as images
from headrace.motion.generate_argoverse import write_argoverse
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather
from tests.events import writers as recordings
from tests.images import containers
from tests.reliability import writers
from tests.reliability.writers import KNEE, SENSOR


@dataclasses.dataclass(frozen=True)
class DataSet:
    """`write(folder)` fills an empty folder.

    Attributes:
        domain: "prepared" for what `prepare` wrote.
        options: For `open`. Those in `paths` are below the folder.
        victims: A glob for the files that may be damaged.
        has_checksums: Whether they cover every value, so that no damage may change one.
    """

    domain: str
    write: Callable
    options: dict = dataclasses.field(default_factory=dict)
    victims: str = "**/*"
    paths: dict = dataclasses.field(default_factory=dict)
    has_checksums: bool = False

    def open(self, folder):
        if self.domain == "prepared":
            return hr.open_prepared(folder)
        places = {"path": folder} | {name: folder / place for name, place in self.paths.items()}
        return getattr(hr, self.domain).open(**places, **self.options)

    def files(self, folder):
        return sorted(path for path in folder.glob(self.victims) if path.is_file())


def format_of(name):
    return name.partition("-")[0]


def _weather():
    one, train = partial(DataSet, "weather"), {"path": "train"}
    yield "hdf5", one(writers.fourcastnet, victims="train/*", paths=train)
    yield "hdf5-makani", one(writers.makani)
    yield "hdf5-scaleoffset", one(writers.scale_offset)
    yield "statistics", one(writers.statistics, {}, "stats/*", train | {"stats": "stats"})
    yield "netcdf3-era5", one(partial(writers.era5, service="old"), {"zenith": True})
    yield "netcdf4-era5", one(partial(writers.era5, service="new"))
    cosmo = partial(weather.write_cosmo, hours=range(2), shape=(3, 4))
    yield "netcdf3-cosmo", one(cosmo, {"fill_levels": True})
    yield "netcdf3-cdf5", one(writers.cdf5)
    by_xarray = {
        "netcdf3": ("classic.nc", "records.nc"),
        "netcdf4": ("plain.nc", "deflated.nc"),
        "zarr2": ("blosc.zarr", "filtered.zarr"),
        "zarr3": ("zstd.zarr", "transposed.zarr", "sharded.zarr"),
    }
    for kind, names in by_xarray.items():
        for name in names:
            yield f"{kind}-{name.partition('.')[0]}", one(partial(writers.by_xarray, name=name))
    yield "zarr2-codecs", one(writers.zarr_codecs)
    yield "zarr2-anemoi", one(writers.anemoi)
    members = {"select": {"member": "all"}, "differences": True}
    scaled, places = members | {"constants": "z", "stride": 2}, {"stats": "a.zarr"}
    yield "zarr2-tendencies", one(writers.anemoi_with_statistics, scaled, paths=places)
    yield "netcdf3-ensemble", one(writers.ensemble, members | {"forcings": "co2"})
    yield "netcdf3-wrf", one(writers.wrf, {"constants": "sin_latitude"})
    yield "grib1", one(partial(writers.grib, edition=1))
    yield "grib2", one(writers.grib)
    yield "grib2-ccsds", one(partial(writers.grib, packingType="grid_ccsds"))


def _simulation():
    one, whole = partial(DataSet, "simulation"), {"split": "all"}
    mattflow = partial(simulation.write_run, frames=8, size=6)
    yield "npy-mattflow", one(mattflow, whole | {"normalize": "train_ds"})
    yield "npy", one(writers.plain_run, whole)
    named = whole | {"variables": "u", "constants": "mask", "stored_layout": "BTCYX", "ghost": 0}
    yield "netcdf3-named", one(writers.named_arrays, named)
    scaled = whole | {"normalize": "zscore", "differences": True}
    places = {"path": "a.hdf5", "stats": "stats.yaml"}
    yield "yaml-well", one(writers.well_with_statistics, scaled, "*.yaml", places)
    forced = whole | {"constants": "force", "ghost": 0}
    yield "hdf5-incompressible", one(writers.incompressible_flow, forced)
    yield "hdf5-scalars", one(writers.well_with_scalars, whole | {"scalars": True})
    yield "npy-fortran", one(partial(writers.plain_run, dtype=">f8", order="F"), whole)
    layouts = {
        "well": {"write": simulation.write_well},
        "groups": {"write": simulation.write_pdebench_groups, "compression": "lzf"},
        "fields": {"write": simulation.write_pdebench_fields, "compression": "gzip", "shuffle": 1},
    }
    for name, storage in layouts.items():
        yield f"hdf5-{name}", one(partial(writers.runs, **storage), whole)


def _motion():
    one = partial(DataSet, "motion", has_checksums=True)
    for name, scenario in (("example", False), ("scenario", True)):
        write = partial(writers.scenes, name="a.tfrecord", scenario=scenario)
        yield name, one(write, {"vectors": True})
    yield "gzip", one(partial(writers.scenes, name="a.tfrecord.gz", scenario=True))
    polylines = {"representation": "polylines", "max_agents": 4, "max_polylines": 16}
    yield "scenario-polylines", one(write, polylines | {"augment": True})
    scenarios = partial(write_argoverse, count=2, roads=1, agents=3)
    yield "argoverse", DataSet("motion", scenarios, polylines)


_AEDAT_4 = partial(encode.aedat_4, sensor_size=SENSOR, packet_events=20)
_RECORDINGS = {
    "atis": ("bin", encode.atis),
    "dat": ("dat", encode.dat),
    "evt2": ("raw", partial(encode.evt2, sensor_size=SENSOR)),
    "evt3": ("raw", partial(encode.evt3, sensor_size=SENSOR)),
    "aedat2-dvs128": ("aedat", encode.aedat_2),
    "aedat2-davis": ("aedat", partial(encode.aedat_2, chip="davis")),
    "aedat3": ("aedat", partial(encode.aedat_3, packet_events=20)),
    "aedat4-plain": ("aedat4", partial(_AEDAT_4, compression="none")),
    "aedat4-lz4": ("aedat4", partial(_AEDAT_4, compression="lz4")),
    "aedat4-zstd": ("aedat4", partial(_AEDAT_4, compression="zstd")),
    "npy-tonic": ("npy", encode.npy),
    "npy-columns": ("npy", writers.event_columns),
    "npy-records": ("npy", writers.event_records),
    "npz-deflated": ("npz", encode.npz),
    "npz-stored": ("npz", partial(encode.npz, compressed=False)),
    "npz-imagenet": ("npz", recordings.n_imagenet),
    "evt21": ("raw", recordings.evt21),
    "text": ("txt", recordings.text),
    "text-csv": ("csv", recordings.csv),
    "hdf5-dsec": ("h5", recordings.dsec),
    "hdf5-mvsec": ("hdf5", recordings.mvsec),
}


def _events():
    one = partial(DataSet, "events")
    for name, (suffix, encoder) in _RECORDINGS.items():
        write = partial(writers.recording, name=f"a.{suffix}", encoder=encoder)
        yield name, one(write, {"dataset": "folder", "split": "all"}, has_checksums=suffix == "npz")
    for name in ("evt3", "aedat4-lz4", "text", "hdf5-dsec"):  # These go through the time index.
        suffix, encoder = _RECORDINGS[name]
        write = partial(writers.recording, name=f"a.{suffix}", encoder=encoder)
        # Few bins: with its header damaged, a file may have a sensor of 2048 × 2048 pixels.
        options = {"dataset": "recordings", "sample_window": 40_000, "n_time_bins": 2}
        yield f"{name}-samples", one(write, options)
    small = partial(events.write_dataset, files=1, events=60, classes=2)
    public = {"nmnist": "atis", "ncars": "dat", "cifar10dvs": "aedat2", "dvsgesture": "aedat3"}
    for dataset, kind in public.items():
        options = {"dataset": dataset, "split": "all", "augment": True}
        yield f"{kind}-{dataset}", one(partial(small, dataset=dataset), options)
    options = {"dataset": "nmnist", "split": "all", "time_window": 70_000}
    yield "atis-windows", one(partial(small, dataset="nmnist"), options)
    boxes = partial(events.write_detection, events=60, duration=300_000)
    yield "gen1", one(boxes, {"dataset": "gen1"}, victims="train/*")
    spikes = partial(events.write_spikes, samples=3, events=20)
    yield "shd", one(spikes, {"dataset": "shd"}, victims="shd_train.h5")


_PICTURES = {
    "jpeg": {"suffix": "jpg"},
    "jpeg-progressive": {"suffix": "jpg", "progressive": True},
    "jpeg-restarts": {"suffix": "jpg", "restart_marker_rows": 1, "subsampling": "4:4:4"},
    "jpeg-grey": {"suffix": "jpg", "mode": "L"},
    "jpeg-cmyk": {"suffix": "jpg", "mode": "CMYK"},
    "png": {"suffix": "png"},
    "png-palette": {"suffix": "png", "mode": "P", "transparency": 0},
    "png-16bit": {"suffix": "png", "mode": "I;16"},
    "bmp": {"suffix": "bmp"},
    "ppm": {"suffix": "ppm"},
    "ppm-16bit": {"suffix": "pgm", "mode": "I;16"},
    "tiff": {"suffix": "tif"},
    "tiff-lzw": {"suffix": "tif", "compression": "tiff_lzw"},
    "webp": {"suffix": "webp"},
    "webp-lossless": {"suffix": "webp", "lossless": True},
    "gif": {"suffix": "jpg", "format": "GIF"},
}


def _images():
    one = partial(DataSet, "images")
    for name, suffix in (("idx", ""), ("idx-gzip", ".gz")):
        write = partial(images.write_mnist, train=2, test=1, suffix=suffix)
        yield name, one(write, {"dataset": "mnist"}, "**/train-*", has_checksums=bool(suffix))
    for classes in (10, 100):
        for name, binary in (("cifar", True), ("pickle", False)):
            write = partial(images.write_cifar, train=5, test=1, classes=classes, binary=binary)
            yield f"{name}-{classes}", one(write, {"dataset": f"cifar{classes}"})
    yield "pickle-protocol2", one(writers.old_pickles, {"dataset": "cifar10"})
    for name, saving in _PICTURES.items():
        write, options = partial(writers.picture, **saving), {"dataset": "folder", "size": 16}
        yield name, one(write, options, has_checksums=saving["suffix"] == "png")
    files = {"dataset": "files", "size": 16}
    for name in ("tar", "zip-stored", "zip-deflated", "parquet"):
        yield name, one(partial(containers.shard, kind=name), files)
    yield (
        "labels",
        one(containers.labelled, files, "*.csv", {"path": "images", "labels": "labels.csv"}),
    )
    yield "masks", one(containers.labelled, files, "masks/*", {"masks": "masks"}, True)
    yield "tar-imagenet", one(containers.imagenet, {"dataset": "imagenet"}, "*train.tar")
    solution = partial(containers.imagenet, devkit=False)
    yield "labels-imagenet", one(solution, {"dataset": "imagenet", "split": "val"}, "*.csv")
    yield "devkit", one(containers.imagenet, {"dataset": "imagenet", "split": "val"}, "*.gz")


def _mri():
    one = partial(DataSet, "mri")
    patches = {"normalize": "standard_score", "patch": 4, "foreground": 0.5}
    skm = partial(mri.write_skm, shapes=[KNEE] * 2)
    yield "skm", one(skm, {"normalize": "standard_score"})
    yield "skm-gzip", one(partial(skm, compression="gzip"), patches)
    yield "nifti", one(partial(writers.nifti_pairs, suffix=".nii"), patches)
    yield "nifti-gzip", one(partial(writers.nifti_pairs, suffix=".nii.gz"), has_checksums=True)
    yield "nifti-2", one(writers.nifti_2)
    plan = {"orientation": "RAS", "crop": "nonzero", "spacing": 0.5, "augment": "nnunet"}
    plan |= patches | {"clip_percentiles": (1, 99), "foreground_by": "class"}
    yield "nifti-resampled", one(partial(writers.nifti_pairs, suffix=".nii"), plan)
    table = {"labels": "grades.csv"}
    yield "nnunet", one(writers.nnunet_folder, {"channels": ["echo1"]}, "*.*", table)
    yield "totalsegmentator", one(writers.totalsegmentator_folder)
    yield "dicom", one(writers.dicom_pair, victims="images/**/*")
    yield "dicom-rle", one(partial(writers.dicom_pair, compress=True), victims="images/**/*")
    yield "dicom-jpegls", one(partial(writers.dicom_jpeg, syntax="JPEGLSLossless"))
    yield "dicom-jpeg", one(partial(writers.dicom_jpeg, syntax="JPEGLosslessSV1"))
    yield "dicom-enhanced", one(writers.dicom_enhanced)
    yield "dicom-mosaic", one(writers.dicom_mosaic)
    yield "analyze", one(writers.analyze)
    for name, suffix in (("nrrd", ".nrrd"), ("metaimage", ".mha")):
        yield name, one(partial(writers.itk_volume, suffix=suffix, compress=False))
        yield f"{name}-deflate", one(partial(writers.itk_volume, suffix=suffix, compress=True))


def _named(*lists):
    return {f"{one.domain}/{name}": one for listed in lists for name, one in listed()}


DATA_SETS = _named(_weather, _simulation, _motion, _events, _images, _mri)
OF_EACH_DOMAIN = (
    "weather/hdf5",
    "simulation/hdf5-well",
    "motion/scenario",
    "events/aedat3-dvsgesture",
    "images/jpeg",
    "mri/skm",
)


def _prepared():
    for number, name in enumerate(OF_EACH_DOMAIN):
        original = DATA_SETS[name]
        write = partial(writers.prepared, original=original, compress=number % 2 == 0)
        yield original.domain, DataSet("prepared", write, victims="**/[!.]*", has_checksums=True)


DATA_SETS |= _named(_prepared)
