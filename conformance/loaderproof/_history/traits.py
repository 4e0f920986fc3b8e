"""What a user's loader shows of itself, as an audit records it."""

from dataclasses import dataclass
from typing import Literal

Order = Literal["shuffled", "flagged", "sequential", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Part of the stored format of a record. Each default means that the loader does not tell."""

    workers: int | None = None
    batch_size: int | None = None
    batched: bool | None = None
    torch: bool = False
    """A torch DataLoader."""
    dataloader2: bool = False
    """A DataLoader2, ours or torchdata's."""
    collated: bool = False
    """By torch's `default_collate`."""
    indexed: bool = False
    """A torch DataLoader over a map-style dataset, whose workers are dealt their indices."""
    size: int | None = None
    """The length of that dataset."""
    order: Order = "unknown"
    """`shuffled` by one of torch's samplers, `flagged` by some other `shuffle=True`, or `sequential`."""
    set_epoch: tuple[str, ...] = ()
    own_set_epoch: bool = False
    """The user wrote one of them."""
    pads_batches: bool = False
    stateful: bool = False
    once: bool = False
    """An iterator, which has only one epoch."""
