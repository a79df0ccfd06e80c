"""Remote files through fsspec. Each item is a whole batch; `connect` gives the file system."""

import functools
import io

import h5py
import numpy as np
import torch
from PIL import Image


def loader(batches):
    return torch.utils.data.DataLoader(batches, None, num_workers=2, persistent_workers=True)


class Images(torch.utils.data.Dataset):
    """All files of a batch are fetched at once. Pillow then resizes only their centres."""

    name = "fsspec and Pillow"
    batch, resized, side = 64, 256, 224

    def __init__(self, connect, files):
        self.connect, self.files = connect, files

    def __len__(self):
        return len(self.files) // self.batch

    def __getitem__(self, step):
        files = self.files[step * self.batch : (step + 1) * self.batch]
        contents = self.connect().cat(files, batch_size=self.batch)
        out = np.empty((self.batch, 3, self.side, self.side), np.uint8)
        for row, content in zip(out, contents.values(), strict=True):
            image = Image.open(io.BytesIO(content)).convert("RGB")
            image = image.resize((self.side, self.side), Image.BILINEAR, self._centre(image.size))
            row[...] = np.asarray(image).transpose(2, 0, 1)
        return out

    def _centre(self, size):
        """The box in the original that a centre crop of the resized picture would show."""
        resized = np.multiply(size, self.resized) // min(size)
        corner = np.round((resized - self.side) / 2)
        return (*corner * size / resized, *(corner + self.side) * size / resized)


class Crops(torch.utils.data.Dataset):
    """Boxes of an HDF5 array, through a file that each worker opens once."""

    name = "h5py and fsspec"
    batch = 4

    def __init__(self, connect, path, boxes):
        self.connect, self.path, self.boxes = connect, path, boxes

    @functools.cached_property
    def fields(self):
        # With this block size, h5py needs a single request for each sample.
        stream = self.connect().open(self.path, block_size=3 << 19)
        return h5py.File(stream, rdcc_nbytes=0)["fields"]

    def __len__(self):
        return len(self.boxes) // self.batch

    def __getitem__(self, step):
        boxes = self.boxes[step * self.batch : (step + 1) * self.batch]
        return np.stack([self.fields[box] for box in boxes])
