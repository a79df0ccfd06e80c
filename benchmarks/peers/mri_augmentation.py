"""batchgeneratorsv2 and MONAI, on a normalised (1, Z, X, Y) image and its mask in memory."""

import math

import torch
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform

ANGLE = math.radians(30)
SCALE = (0.7, 1.4)


def spatial(patch, *, turn=True, zoom=True, rotation=(-ANGLE, ANGLE), scale=SCALE, **options):
    """A function from (image, mask) to their patches."""
    step = SpatialTransform(
        patch,
        [side // 2 for side in patch],
        random_crop=options.pop("random_crop", True),
        p_rotation=turn,
        rotation=rotation,
        p_scaling=zoom,
        scaling=scale,
        p_synchronize_scaling_across_axes=1,
        **options,
    )

    def run(image, mask):
        sample = step(image=image, segmentation=mask)
        return sample["image"], sample["segmentation"]

    return run


def monai_affine(patch, rotation=(ANGLE,) * 3, scale=SCALE):
    """`RandAffined`, with its grid cached and no tracking of metadata."""
    import monai

    monai.data.set_track_meta(False)
    step = monai.transforms.RandAffined(
        ("image", "mask"),
        spatial_size=patch,
        prob=1,
        rotate_range=rotation,
        scale_range=[(scale[0] - 1, scale[1] - 1)] * 3,
        mode=("bilinear", "nearest"),
        padding_mode="zeros",
        cache_grid=True,
    )
    return lambda image, mask: tuple(step({"image": image, "mask": mask}).values())


def intensity_steps(fixed=None):
    """nnU-Net's, under the names of headrace's draws. `fixed` replaces every range."""

    def drawn(low, high, kind=tuple):
        return kind((low, high)) if fixed is None else fixed

    gamma = {"synchronize_channels": False, "p_per_channel": 1, "p_retain_stats": 1}
    return {
        "RandomNoise.applied": GaussianNoiseTransform(drawn(0, 0.1), synchronize_channels=True),
        "RandomBlur.applied": GaussianBlurTransform(drawn(0.5, 1), benchmark=False),
        "RandomBrightness.applied": MultiplicativeBrightnessTransform(
            drawn(0.75, 1.25, BGContrast), False
        ),
        "RandomContrast.applied": ContrastTransform(drawn(0.75, 1.25, BGContrast), True, False),
        "RandomLowResolution.applied": SimulateLowResolutionTransform(
            drawn(0.5, 1), False, True, None
        ),
        "RandomGamma.applied": GammaTransform(drawn(0.7, 1.5, BGContrast), 1, **gamma),
        "RandomGamma.applied'": GammaTransform(drawn(0.7, 1.5, BGContrast), 0, **gamma),
    }


class Chain:
    """nnU-Net's default chain, which takes the steps that one of headrace's samples took."""

    def __init__(self, patch):
        self.spatial = {
            (turn, zoom): spatial(patch, turn=turn, zoom=zoom)
            for turn in (False, True)
            for zoom in (False, True)
        }
        self.steps = intensity_steps()

    def __call__(self, image, mask, draws):
        warp = self.spatial[draws["RandomAffine.applied"], draws["RandomAffine.applied'"]]
        patch, mask = warp(image, mask)
        # A plain crop may be a view, and the steps work in place.
        if patch.untyped_storage().data_ptr() == image.untyped_storage().data_ptr():
            patch = patch.clone()
        for name, step in self.steps.items():
            if draws[name].any():
                patch = step(image=patch)["image"]
        axes = [1 + axis for axis in range(3) if draws["flip"][axis]]
        return (torch.flip(patch, axes), torch.flip(mask, axes)) if axes else (patch, mask)
