"""From the loader's `framework` and `device` options to a delivery."""

from __future__ import annotations

from typing import Any

from headrace.base.checks import check_choice
from headrace.core.field import Spec
from headrace.loader.delivery.base import Delivery
from headrace.loader.delivery.jax import JaxDelivery
from headrace.loader.delivery.torch import torch_delivery


def choose_delivery(framework: str, device: Any, spec: Spec) -> Delivery:
    """The delivery for the loader's options of those names."""
    check_choice("framework", framework, ("numpy", "torch", "jax"))
    if framework == "torch":
        return torch_delivery(device)
    if framework == "jax":
        return JaxDelivery(device, spec)
    if device is not None and str(device) != "cpu":
        raise ValueError(
            f"NumPy arrays cannot be on the device {device!r}. Add framework='torch' or 'jax'."
        )
    return Delivery()
