"""Small files in the variants of each format that the domains' own generators do not write."""

import io
import pickle
import shutil

import h5py
import numpy as np

import headrace as hr
from headrace.events import generate as events
from headrace.events.formats.events import COLUMNS
from headrace.events.tools import encode
from headrace.images import generate as images
from headrace.motion import generate as motion
from headrace.motion.tools import encode as motion_encode
from headrace.mri import generate as mri
from headrace.simulation import generate as simulation
from headrace.weather import generate as weather

SENSOR = (128, 100)
GRID = (7, 12)
KNEE = (12, 10, 8)


def fourcastnet(folder):
    weather.write_fourcastnet(folder, {2015: 3, 2016: 3}, 3, GRID)


def statistics(folder):
    fourcastnet(folder)
    hr.statistics(hr.weather.open(folder / "train")).save(folder / "stats")


def _frames():
    return np.stack([weather.frame(step, 2, GRID) for step in range(3)])


def makani(folder):
    """In HDF5's newest layout, whose headers and chunk lists differ from the usual ones."""
    scales = {
        "timestamp": 1577836800.0 + 21600 * np.arange(3),
        "channel": [b"a", b"b"],
        "lat": np.linspace(90, -90, GRID[0]),
        "lon": 30.0 * np.arange(GRID[1]),
    }
    with h5py.File(folder / "2020.h5", "w", libver="latest") as file:
        fields = file.create_dataset("fields", data=_frames(), chunks=(1, 1, *GRID))
        for axis, (name, scale) in enumerate(scales.items()):
            file[name] = scale
            file[name].make_scale(name)
            fields.dims[axis].attach_scale(file[name])


def scale_offset(folder):
    """A filter that only h5py undoes."""
    with h5py.File(folder / "2020.h5", "w") as file:
        file.create_dataset("fields", data=_frames(), chunks=(3, 1, *GRID), scaleoffset=2)


def era5(folder, service):
    weather.write_era5(folder / "a.nc", [0, 6, 12], service=service)


def by_xarray(folder, name):
    from tests.weather.test_formats import write

    write(folder, name)


def cdf5(folder):
    import netCDF4

    with netCDF4.Dataset(folder / "a.nc", "w", format="NETCDF3_64BIT_DATA") as file:
        for name, size in zip(("time", "y", "x"), (None, *GRID), strict=True):
            file.createDimension(name, size)
        cloud = file.createVariable("cloud", "i1", ("time", "y", "x"), fill_value=-1)
        cloud[:3] = 10 * _frames()[:, 0]
        cloud.setncatts({"_Unsigned": "true", "scale_factor": np.float32(0.5)})


def zarr_codecs(folder):
    """A variable for each codec that the other stores lack."""
    import numcodecs
    import zarr

    chains = {
        "lz4": ([numcodecs.Delta("<f4")], numcodecs.LZ4()),
        "bz2": ([numcodecs.Quantize(2, "<f4")], numcodecs.BZ2()),
        "lzma": ([numcodecs.FixedScaleOffset(0, 100, "<f4", "<i2")], numcodecs.LZMA(preset=0)),
        "crc32": ([numcodecs.AsType("<f8", "<f4")], numcodecs.CRC32()),
        "adler32": ([numcodecs.BitRound(8)], numcodecs.Adler32()),
        "fletcher32": (None, numcodecs.Fletcher32()),
        "plain": (None, None),
    }
    store = zarr.open_group(folder / "a.zarr", mode="w", zarr_format=2)
    axes = {"_ARRAY_DIMENSIONS": ["time", "y", "x"]}
    for name, (filters, compressor) in chains.items():
        storage = {"filters": filters, "compressors": compressor, "attributes": axes}
        store.create_array(name, data=_frames()[:2, 0], **storage)


def anemoi(folder):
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


def anemoi_with_statistics(folder):
    from tests.weather.data import write_anemoi

    values = np.random.default_rng(0).random((5, 2, 2, 84), np.float32)
    write_anemoi(folder / "a.zarr", values, ["t", "z"], constant_fields=["z"])


def wrf(folder):
    import xarray

    dims = ("Time", "bottom_top", "south_north", "west_east")
    north = np.broadcast_to(np.arange(7.0)[:, None], (3, *GRID))
    arrays = dict.fromkeys(("XLAT", "XLONG"), ((dims[0], *dims[2:]), north))
    arrays["Times"] = "Time", np.array([f"2020-01-01_0{hour}:00:00" for hour in range(3)], "S")
    xarray.Dataset({"T": (dims, _frames()), **arrays}).to_netcdf(
        folder / "wrfout_d01", format="NETCDF3_64BIT"
    )


def ensemble(folder):
    """With a series over time, a valid range and times in months."""
    from tests.weather.data import dataset

    data = dataset(range(3))[["sp"]].expand_dims(member=[1, 2]).assign(co2=("time", [1.0, 2, 3]))
    data.sp.attrs["valid_range"] = [0.0, 10.0]
    data["time"] = "time", [0, 1, 2], {"units": "months since 2000-01-01", "calendar": "noleap"}
    data.to_netcdf(folder / "a.nc", format="NETCDF3_64BIT")


def incompressible_flow(folder):
    values = simulation.trajectories(2, 4, 6).transpose(0, 1, 4, 3, 2)
    with h5py.File(folder / "a.h5", "w") as file:
        file["particles"], file["velocity"] = values[..., :1], values[..., 1:]
        file["force"], file["t"] = values[:, 0, ..., 1:], np.tile(np.arange(4.0), (2, 1))


def well_with_scalars(folder):
    path = simulation.write_well(folder / "a.hdf5", simulation.trajectories(2, 4, 6))
    with h5py.File(path, "a") as file:
        file["scalars"].attrs["field_names"] = ["heat"]
        heat = file.create_dataset("scalars/heat", data=np.ones((2, 4)))
        heat.attrs.update(sample_varying=True, time_varying=True)


def grib(folder, **keys):
    from tests.weather.test_formats import write_grib

    write_grib(folder / "a.grib", [0, 6], **keys)


def runs(folder, write, **storage):
    write(folder / "a.h5", simulation.trajectories(2, 4, 6), **storage)


def plain_run(folder, dtype="<f4", order="C"):
    np.save(folder / "a.npy", simulation.trajectories(1, 4, 6)[0].astype(dtype, order))


def named_arrays(folder):
    import xarray

    values = simulation.trajectories(2, 4, 6)
    arrays = {"u": (tuple("btcyx"), values), "mask": (tuple("yx"), values[0, 0, 0])}
    xarray.Dataset(arrays).to_netcdf(folder / "a.nc", format="NETCDF3_64BIT")


def well_with_statistics(folder):
    simulation.write_well(folder / "a.hdf5", simulation.trajectories(1, 4, 6))
    table = ":\n  height: 1.0E+00\n  momentum: [0.5, 0.25]\n"
    (folder / "stats.yaml").write_text("".join(key + table for key in ("mean", "std", "std_delta")))


def scenes(folder, name, scenario):
    worlds = [motion.traffic(seed, roads=1, agents=3) for seed in range(2)]
    if scenario:
        payloads = map(motion.scenario_payload, worlds)
    else:
        payloads = (motion_encode.example(motion.example_features(w, 3500)) for w in worlds)
    motion.write_records(folder / name, payloads)


def recording(folder, name, encoder):
    found = events.recording(np.random.default_rng(0), 0, 60, SENSOR, 100_000)
    (folder / "wave").mkdir()
    (folder / "wave" / name).write_bytes(encoder(found))


def event_records(found):
    np.save(file := io.BytesIO(), found[list(COLUMNS)].astype([(n, "<i8") for n in COLUMNS]))
    return file.getvalue()


def event_columns(found):
    np.save(file := io.BytesIO(), np.asfortranarray(np.load(io.BytesIO(encode.npy(found)))))
    return file.getvalue()


def picture(folder, suffix, mode="RGB", **saving):
    from PIL import Image

    pixels = images.photographs(np.array([4]), (20, 24), np.random.default_rng(0))[0]
    (folder / "disc").mkdir()
    image = Image.fromarray(pixels)
    image = image.convert("L").convert(mode) if mode == "I;16" else image.convert(mode)
    image.save(folder / "disc" / f"a.{suffix}", **saving)


def old_pickles(folder):
    """CIFAR-10 in protocol 2, as the official files are."""
    for path in images.write_cifar(folder, 5, 1, binary=False).iterdir():
        path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()), 2))


def nifti_pairs(folder, suffix):
    for number in range(2):
        phantom = mri.knee(KNEE, number)
        mri.write_nifti(folder / "images" / f"case{number}{suffix}", phantom.echoes[0])
        mri.write_nifti(folder / "labels" / f"case{number}{suffix}", phantom.labels)


def nnunet_folder(folder):
    """With a `dataset.json`, and a table of classes."""
    mri.write_nnunet(folder, [KNEE] * 2)


def totalsegmentator_folder(folder):
    phantom = mri.knee(KNEE)
    mri.write_nifti(folder / "s0" / "mri.nii", phantom.echoes[0])
    for name, where in (("near", phantom.labels == 2), ("far", phantom.labels > 2)):
        mri.write_nifti(folder / "s0" / "segmentations" / f"{name}.nii", where.astype(np.uint8))
    (folder / "meta.csv").write_text("image_id;age;split\ns0;40;train\n")


def nifti_2(folder):
    """Big-endian, with two channels, a slope and only a qform."""
    import nibabel

    header = nibabel.Nifti2Header(endianness=">")
    header.set_data_dtype(np.int16)
    image = nibabel.Nifti2Image(np.moveaxis(mri.knee(KNEE).echoes, 0, -1) / 7, None, header)
    image.set_qform(mri.SAGITTAL, 1)
    image.to_filename(folder / "case.nii")


def dicom_pair(folder, compress=False):
    import pydicom

    phantom = mri.knee((*KNEE[:2], 3))
    series = mri.write_dicom(folder / "images" / "case", phantom.echoes[0])
    mri.write_nifti(folder / "labels" / "case.nii", phantom.labels)
    for path in series.iterdir() if compress else ():
        dataset = pydicom.dcmread(path)
        dataset.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
        dataset.save_as(path)


def dicom_jpeg(folder, syntax):
    from tests.mri import dicom_files

    for path in mri.write_dicom(folder / "case", mri.knee((*KNEE[:2], 2)).echoes[0]).iterdir():
        dicom_files.compress(path, syntax)


def dicom_enhanced(folder):
    from tests.mri import dicom_files

    (series := folder / "case").mkdir()  # A series is named after its folder.
    dicom_files.write_enhanced(series / "a.dcm", mri.knee((*KNEE[:2], 3)).echoes[0][..., None])


def dicom_mosaic(folder):
    from tests.mri import dicom_files

    (series := folder / "case").mkdir()
    dicom_files.write_mosaic(series / "a.dcm", mri.knee((*KNEE[:2], 3)).echoes[0])


def analyze(folder):
    import nibabel

    nibabel.AnalyzeImage(mri.knee(KNEE).echoes[0], None).to_filename(folder / "case.hdr")


def itk_volume(folder, suffix, compress):
    from SimpleITK import GetImageFromArray, WriteImage

    WriteImage(GetImageFromArray(mri.knee(KNEE).echoes[0]), folder / f"case{suffix}", compress)


def prepared(folder, original, compress):
    (raw := folder.with_name(f"{folder.name}-raw")).mkdir()
    original.write(raw)
    hr.prepare(original.open(raw), folder, compress=compress)
    shutil.rmtree(raw)
