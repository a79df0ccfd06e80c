"""The usual tonic recipe, and the other decoders of event files. Nothing here downloads."""

from __future__ import annotations

import aedat
import expelliarmus
import faery
import numpy as np
import tonic
import torch
from spikingjelly.datasets import cifar10_dvs
from spikingjelly.datasets import utils as spikingjelly
from torchvision import transforms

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


def data_loader(dataset, batch_size, workers=0):
    torch.set_num_threads(1)
    return torch.utils.data.DataLoader(
        dataset, batch_size, shuffle=True, num_workers=workers, persistent_workers=workers > 0
    )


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
