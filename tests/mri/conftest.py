import pytest

from headrace.mri.sample import cutting
from headrace.mri.voxels import volume


@pytest.fixture
def small_tiles(monkeypatch):
    """Small volumes take the paths of large ones: many tiles, and streaming stores."""
    monkeypatch.setattr(volume, "_TILE_VOXELS", 1500)
    monkeypatch.setattr(cutting, "_TILE_VOXELS", 1500)
    monkeypatch.setattr(volume, "STREAMING_BYTES", 0)
