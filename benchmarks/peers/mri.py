"""What headrace's MRI reader is measured against. Each is a PyTorch data set of (image, mask)."""

import h5py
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

        steps = [
            transforms.LoadImaged("image", ensure_channel_first=True),
            transforms.LoadImaged("mask", ensure_channel_first=True, dtype=None),
            transforms.NormalizeIntensityd("image"),
            transforms.SpatialCropd(("image", "mask"), roi_start=start, roi_end=stop),
        ]
        sample = {"image": image, "mask": labels}
        for step in steps:
            sample = step(sample)
        return sample["image"].as_tensor(), sample["mask"].as_tensor()


class TorchioPatches(Patches):
    """TorchIO's subject, normalisation and sampler."""

    def cut(self, image, labels, start, stop):
        import torchio

        subject = torchio.Subject(image=torchio.ScalarImage(image), mask=torchio.LabelMap(labels))
        subject = torchio.ZNormalization(copy=False)(subject)
        sampler = torchio.UniformSampler(tuple(np.subtract(stop, start)))
        patch = sampler.extract_patch(subject, start)
        return patch["image"].data, patch["mask"].data
