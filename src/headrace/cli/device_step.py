"""`headrace bench --device`: the work that FourCastNet's throughput test does with each batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from headrace.core.field import Spec
from headrace.loader.delivery.base import is_numeric
from headrace.loader.delivery.normalize import declared_statistics


@dataclasses.dataclass(frozen=True)
class DeviceStep:
    """Multiplies two fields on a PyTorch device, sums the product and fetches the sum."""

    device: str
    spec: Spec

    def __str__(self) -> str:
        return f"sum({'·'.join(self._factors())}) on {self.device}"

    def __call__(self, batch: Mapping[str, Any]) -> float:
        left, right = self._factors()
        return float((batch[left] * batch[right]).sum())

    def loader_options(self) -> dict[str, Any]:
        """The keywords that make a loader deliver there, and unpack packed values there."""
        normalize = bool(declared_statistics(self.spec))
        return {"framework": "torch", "device": self.device, "normalize": normalize}

    def _factors(self) -> tuple[str, str]:
        """`x` and `y` if they have one shape, or else the largest field twice."""
        spec = self.spec
        if "x" in spec and "y" in spec and spec["x"].shape == spec["y"].shape:
            return "x", "y"
        numbers = [name for name, field in spec.items() if is_numeric(field.dtype)]
        largest = max(numbers, key=lambda name: spec[name].nbytes)
        return largest, largest
