"""The usual tonic recipe, and the other decoders of event files. Nothing here downloads."""

from __future__ import annotations

import struct
import zipfile
from pathlib import Path

import aedat
import deflate
import expelliarmus
import faery
import lz4.frame
import numpy as np
import tonic
import torch
import zstandard
from spikingjelly.datasets import cifar10_dvs
from spikingjelly.datasets import utils as spikingjelly
from torchvision import transforms

from headrace.events.formats import aedat4

# It ends with the lengths of a member's name and of its extra field.
_ZIP_HEADER = struct.Struct("<26xHH")
_TONIC_CLASSES = {"nmnist": "NMNIST", "cifar10dvs": "CIFAR10DVS", "dvsgesture": "DVSGesture"}


def frames_dataset(root, name, time_bins, transform=None):
    """tonic's training frames, with `transform` after them."""

    class OnDisk(getattr(tonic.datasets, _TONIC_CLASSES[name])):
        def _check_exists(self):
            return True

        def download(self):
            raise AssertionError("A benchmark never downloads.")

    OnDisk.__name__ = _TONIC_CLASSES[name]  # tonic finds its folder by this name.
    steps = [tonic.transforms.ToFrame(sensor_size=OnDisk.sensor_size, n_time_bins=time_bins)]
    return OnDisk(str(root), transform=transforms.Compose([*steps, *filter(None, [transform])]))


def cached(dataset, folder, transform):
    """tonic's disk cache at its fastest: one copy, uncompressed."""
    return tonic.DiskCachedDataset(dataset, str(folder), transform=transform, compress=False)


def frame_transform(size, steps):
    """Resize, then those of crop, flip and rotate that `steps` names."""

    def resize(frames):
        values = torch.from_numpy(frames).float()
        return torch.nn.functional.interpolate(values, size, mode="bilinear", align_corners=True)

    augment = {
        "crop": transforms.RandomCrop(size, padding=size // 12),
        "flip": transforms.RandomHorizontalFlip(),
        "rotate": transforms.RandomRotation(15),
    }
    return transforms.Compose([resize, *(augment[step] for step in steps)])


def first_samples(dataset, most):
    return torch.utils.data.Subset(dataset, range(min(most, len(dataset))))


def bare_codec(path):
    """A function that unpacks an AEDAT 4 or .npz file, which is already in memory."""
    data = Path(path).read_bytes()
    if path.endswith(".npz"):
        with zipfile.ZipFile(path) as archive:
            members = [(_stored_bytes(data, each), each.file_size) for each in archive.infolist()]
        return lambda: sum(len(deflate.deflate_decompress(*member)) for member in members)
    position, packets = len(aedat4.MAGIC), []
    position += 4 + int.from_bytes(data[position : position + 4], "little")
    while position < len(data):
        length = aedat4.PACKET_HEAD.unpack_from(data, position)[1]
        position += aedat4.PACKET_HEAD.size + length
        packets.append(data[position - length : position])
    is_zstd = packets[0].startswith(zstandard.FRAME_HEADER)
    decompress = zstandard.ZstdDecompressor().decompress if is_zstd else lz4.frame.decompress
    return lambda: sum(len(decompress(packet)) for packet in packets)


def _stored_bytes(archive, member):
    start = member.header_offset + _ZIP_HEADER.size
    start += sum(_ZIP_HEADER.unpack_from(archive, member.header_offset))
    return archive[start : start + member.compress_size]


def _expelliarmus(encoding):
    return expelliarmus.Wizard(encoding).read


def _faery(path):
    return faery.events_stream_from_file(path).to_array()


def _aedat(path):
    packets = [packet["events"] for packet in aedat.Decoder(path) if "events" in packet]
    # As bytes, because NumPy joins records field by field, which is slower.
    return np.concatenate([packet.view(np.uint8) for packet in packets]).view(packets[0].dtype)


def _npz(path):
    with np.load(path) as arrays:
        return {name: arrays[name] for name in "txyp"}


# Each returns something with a column "t".
DECODERS = {
    "atis": {"SpikingJelly": spikingjelly.load_ATIS_bin},
    "dat": {"expelliarmus": _expelliarmus("dat"), "faery": _faery},
    "evt2": {"expelliarmus": _expelliarmus("evt2"), "faery": _faery},
    "evt3": {"expelliarmus": _expelliarmus("evt3"), "faery": _faery},
    "aedat2": {"SpikingJelly": cifar10_dvs._load_origin_data},
    "aedat3": {"SpikingJelly": spikingjelly.load_aedat_v3},
    "aedat4": {"aedat": _aedat, "faery": _faery},
    "npz": {"SpikingJelly": _npz},
}
