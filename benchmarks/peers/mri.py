"""What headrace's MRI reader is measured against. Each is a PyTorch data set of (image, mask)."""

import time

import h5py
import nibabel
import numpy as np
import torch

AGGREGATED_LABELS = (1, 2, 3, 3, 4, 4)


class PlainScans(torch.utils.data.Dataset):
    """Whole SKM-TEA scans with h5py, NumPy and PyTorch: echo 1 as standard scores."""

    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        with h5py.File(self.files[index]) as file:
            echo, flags = file["echo1"][()], file["seg"][()]
        labels = np.zeros(echo.shape, np.uint8)
        for flag in reversed(range(len(AGGREGATED_LABELS))):
            labels[flags[..., flag]] = AGGREGATED_LABELS[flag]
        # Transposing the narrow types and then widening them is the faster order.
        image = torch.from_numpy(echo).permute(2, 0, 1).contiguous().float()
        mask = torch.from_numpy(labels).permute(2, 0, 1).contiguous().int()
        mean, deviation = image.mean(), image.std()
        return image.sub_(mean).div_(deviation)[None], mask


class MappedScan(torch.utils.data.Dataset):
    """Boxes of one uncompressed scan with NumPy alone, from memory maps into reused memory.

    Its mean and deviation are found beforehand. `labels` is (x, y, z), or has a flag a tissue.
    """

    def __init__(self, image, labels, corners, size):
        self.image, self.labels, self.corners, self.size = image, labels, corners, size
        self.mean, self.deviation = np.float32(image.mean()), np.float32(image.std(dtype="f4"))
        self.out = np.ones((1, *size), np.float32), np.ones(size, np.int32)

    @classmethod
    def of_hdf5(cls, path, *boxes):
        with h5py.File(path) as file:
            stored = [file[name] for name in ("echo1", "seg")]
            places = [(one.dtype, "r", one.id.get_offset(), one.shape) for one in stored]
        return cls(*(np.asarray(np.memmap(path, *place)) for place in places), *boxes)

    @classmethod
    def of_nifti(cls, pair, *boxes):
        return cls(*(np.asarray(nibabel.load(path).dataobj) for path in pair), *boxes)

    def __len__(self):
        return len(self.corners)

    def __getitem__(self, index):
        z, x, y = (slice(s, s + n) for s, n in zip(self.corners[index], self.size, strict=True))
        image, mask = self.out
        _copy_turned(self.image[x, y, z], image[0])
        image -= self.mean
        image /= self.deviation
        labels = self.labels[x, y, z]
        _copy_turned(labels if labels.ndim == 3 else _first_flag(labels), mask)
        return image, mask


def _first_flag(flags):
    """Few voxels have any, so only those planes are looked at closely."""
    labels = np.zeros(flags.shape[:3], np.uint8)
    for plane, out in zip(flags, labels, strict=True):
        if plane.any():
            voxels, tissues = np.divmod(np.flatnonzero(plane)[::-1], len(AGGREGATED_LABELS))
            out.reshape(-1)[voxels] = np.take(AGGREGATED_LABELS, tissues)
    return labels


def _copy_turned(values, out):
    """From (x, y, z) to (z, x, y), a plane at a time, which stays in the processor's cache."""
    if values.strides[0] < values.strides[2]:
        for z, plane in enumerate(out):
            plane[...] = values[:, :, z]
    else:
        for x, plane in enumerate(values):
            out[:, x] = plane.T


class Patches(torch.utils.data.Dataset):
    """One patch of a NIfTI pair for each read of it, at the (z, x, y) corners given."""

    def __init__(self, pairs, corners, size):
        self.pairs, self.corners, self.size = pairs, corners, size

    def __len__(self):
        return len(self.pairs)

    def __getitem__(self, index):
        (z, x, y), (depth, rows, columns) = self.corners[index], self.size
        start, stop = (x, y, z), (x + rows, y + columns, z + depth)
        image, mask = self.cut(*self.pairs[index], start, stop)
        return image.permute(0, 3, 1, 2).contiguous(), mask[0].permute(2, 0, 1).int().contiguous()


class MonaiPatches(Patches):
    """MONAI's transforms, with the labels left in their stored type."""

    def cut(self, image, labels, start, stop):
        from monai import transforms

        crop = transforms.SpatialCropd(("image", "mask"), roi_start=start, roi_end=stop)
        sample = {"image": image, "mask": labels}
        for step in (*_monai_loading(), crop):
            sample = step(sample)
        return sample["image"].as_tensor(), sample["mask"].as_tensor()


class CachedMonaiPatches(Patches):
    """One pair from MONAI's `CacheDataset`, which keeps it normalised and is not asked to copy it.

    Attributes:
        seconds, nbytes: What filling the cache took, and what it holds.
    """

    def __init__(self, pair, corners, size):
        from monai import data, transforms

        super().__init__([pair] * len(corners), corners, size)
        steps = transforms.Compose(_monai_loading())
        files = [dict(zip(("image", "mask"), pair, strict=True))]
        start = time.perf_counter()
        self.cache = data.CacheDataset(files, steps, copy_cache=False, progress=False)
        self.seconds = time.perf_counter() - start
        self.nbytes = sum(volume.nbytes for volume in self.cache[0].values())

    def cut(self, image, labels, start, stop):
        from monai import transforms

        crop = transforms.SpatialCropd(("image", "mask"), roi_start=start, roi_end=stop)
        sample = crop(self.cache[0])
        return sample["image"].as_tensor(), sample["mask"].as_tensor()


def _monai_loading():
    from monai import transforms

    return [
        transforms.LoadImaged("image", ensure_channel_first=True),
        transforms.LoadImaged("mask", ensure_channel_first=True, dtype=None),
        transforms.NormalizeIntensityd("image"),
    ]


class TorchioPatches(Patches):
    """TorchIO's subject, normalisation and sampler."""

    def cut(self, image, labels, start, stop):
        import torchio

        subject = torchio.Subject(image=torchio.ScalarImage(image), mask=torchio.LabelMap(labels))
        subject = torchio.ZNormalization(copy=False)(subject)
        sampler = torchio.UniformSampler(tuple(np.subtract(stop, start)))
        patch = sampler.extract_patch(subject, start)
        return patch["image"].data, patch["mask"].data
