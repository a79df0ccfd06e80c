"""Hugging Face Accelerate."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from headrace.adapters.checks import already_imported, check_loader
from headrace.loader.loader import Loader


def to_accelerate(loader: Loader, accelerator: Any) -> Any:
    """What `accelerator.prepare` makes of a PyTorch loader, without the second sharding.

    Batches arrive on `accelerator.device`, `accumulate` steps on an epoch's last batch,
    `gather_for_metrics` drops the repeats that fill it, and `save_state` includes the loader.
    The result has the loader's methods.

    Examples:
        >>> from accelerate import Accelerator
        >>> loader = hr.Loader(hr.from_arrays({"x": np.arange(6)}), 4, framework="torch")
        >>> for batch in hr.adapters.to_accelerate(loader, Accelerator(cpu=True)):
        ...     print(batch["x"])
        tensor([0, 1, 2, 3])
        tensor([4, 5])
    """
    check_loader(loader, "torch")
    accelerator.register_for_checkpointing(loader)
    return AcceleratedLoader(loader, accelerator)


class AcceleratedLoader:
    """A loader that tells Accelerate where its epochs end.

    Attributes:
        end_of_dataloader: Whether the latest batch is its epoch's last.
        remainder: At that batch, the samples in it on all ranks together. Repeats come after them
            in a gathered batch, and Accelerate cuts it there.
    """

    def __init__(self, loader: Loader, accelerator: Any) -> None:
        self._loader = loader
        self._accelerator = accelerator
        self.end_of_dataloader = False
        self.remainder = len(loader.source)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        loader, accelerator = self._loader, self._accelerator
        send_to_device = already_imported("accelerate.utils").send_to_device
        position = loader.position
        state = accelerator.gradient_state
        state.dataloader_references += [self]  # Accelerate watches the last one.
        try:
            for batch in loader:
                self.end_of_dataloader = loader.position == 0
                self.remainder = len(loader.source) - position
                position = loader.position
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device)
                yield batch
        finally:
            state.dataloader_references = [r for r in state.dataloader_references if r is not self]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)
