import h5py
import numpy as np
import pytest

from headrace.weather import generate


@pytest.fixture(scope="session")
def years(tmp_path_factory):
    """Two years in FourCastNet's layout: the folder, and all its values (11, 21, 7, 12)."""
    folder = tmp_path_factory.mktemp("fourcastnet")
    generate.write_fourcastnet(folder, {2015: 5, 2016: 6}, shape=(7, 12))
    with h5py.File(folder / "orography.h5", "w") as file:
        file["orog"] = np.arange(84, dtype=np.float32).reshape(7, 12)
    return folder, np.stack([generate.frame(step, 21, (7, 12)) for step in range(11)])
