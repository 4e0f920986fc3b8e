"""What Lightning's Trainer expects of a loader, beyond what a plain loop does."""

from __future__ import annotations

import warnings
from types import SimpleNamespace
from typing import Any


class Integration:
    """The rules of a plain training loop."""

    loads_after_iter = False

    def ends_epoch(self, loader: Any, steps: int) -> bool:
        """Whether the loop takes the epoch for finished, though it has not asked for another item."""
        return False

    def batch_sampler(self, loader: Any) -> Any:
        raise AttributeError("A DataLoader2 has no batch_sampler.")


class Lightning(Integration):
    loads_after_iter = True

    def ends_epoch(self, loader: Any, steps: int) -> bool:
        try:
            return 0 < steps == len(loader)
        except TypeError:
            warnings.warn(
                "The loader has no length, so unless limit_train_batches is set, Lightning reads a batch "
                "ahead of the step and a resume loses it. Set that to the steps of an epoch.",
                stacklevel=3,
            )
            return False

    def batch_sampler(self, loader: Any) -> Any:
        """Lightning announces each epoch here. It loads no state from an epoch's end, and may end early."""
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=loader._skip_to))
