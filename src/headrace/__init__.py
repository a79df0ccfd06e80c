"""Raw scientific and sensor files to training batches.

The public interface is what this module, each domain (such as `headrace.weather`),
`headrace.adapters` and `headrace.testing` list in `__all__`. The rest may change between releases.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from headrace import adapters, events, images, motion, mri, simulation, testing, weather
    from headrace.base.errors import DataError, DataWarning
    from headrace.core.field import Field
    from headrace.core.from_python import from_arrays, from_dataset
    from headrace.core.order import Groups, Order
    from headrace.core.request import Request
    from headrace.core.source import Source
    from headrace.core.transform import Transform
    from headrace.core.views import concat, mix
    from headrace.formats.statistics import Statistics
    from headrace.grids.file_arrays import open_array
    from headrace.io.remote.faults import RemoteError
    from headrace.io.remote.settings import configure_remote
    from headrace.loader.loader import Loader
    from headrace.preparation.prepare import open_prepared, prepare
    from headrace.preparation.statistics import statistics
    from headrace.samples import sample_data

__all__ = [
    "DataError",
    "DataWarning",
    "Field",
    "Groups",
    "Loader",
    "Order",
    "RemoteError",
    "Request",
    "Source",
    "Statistics",
    "Transform",
    "adapters",
    "concat",
    "configure_remote",
    "events",
    "from_arrays",
    "from_dataset",
    "images",
    "mix",
    "motion",
    "mri",
    "open_array",
    "open_prepared",
    "prepare",
    "sample_data",
    "simulation",
    "statistics",
    "testing",
    "weather",
]

# Names are imported on first use, because Numba alone takes a third of a second to import.
_HOMES = {
    "DataError": "base.errors",
    "DataWarning": "base.errors",
    "Field": "core.field",
    "Groups": "core.order",
    "Loader": "loader.loader",
    "Order": "core.order",
    "RemoteError": "io.remote.faults",
    "Request": "core.request",
    "Source": "core.source",
    "Statistics": "formats.statistics",
    "Transform": "core.transform",
    "concat": "core.views",
    "configure_remote": "io.remote.settings",
    "from_arrays": "core.from_python",
    "from_dataset": "core.from_python",
    "mix": "core.views",
    "open_array": "grids.file_arrays",
    "open_prepared": "preparation.prepare",
    "prepare": "preparation.prepare",
    "sample_data": "samples",
    "statistics": "preparation.statistics",
}
# `headrace inspect` tries them in this order: the layouts least likely to be mistaken come first.
_DOMAINS = ("mri", "motion", "events", "simulation", "weather", "images")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            globals()[name] = getattr(importlib.import_module(f"headrace.{_HOMES[name]}"), name)
            return globals()[name]
        if name in __all__:
            return importlib.import_module(f"headrace.{name}")
        raise AttributeError(f"module 'headrace' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
