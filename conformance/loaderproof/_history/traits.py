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
    """A loader over a map-style dataset, whose workers are dealt their indices."""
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
    replacement: bool = False
    """One of torch's samplers that are meant to repeat and to skip samples."""
    chosen: bool = False
    """The sampler was given the indices to use, which need not be all."""
    marks_padding: bool = False
    """It tells the loop which samples are padding, as Accelerate and the reference do."""
    own_sampler: bool = False
    """The user wrote its sampler or its batch sampler."""
    len_unsure: bool = False
    """The recorded `len` is missing, or may be out of date."""
    reads_ahead: bool = False
    """Something between the loader and the loop may hold batches back."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """An underlying map-style dataset."""

    kind: str
    size: int
    digest: int
    """Of a few of the samples that it holds if `stored`, and otherwise of its settings."""
    stored: bool = False
    names: int | None = None
    """As `digest`, but of texts and single integers alone, if these tell the samples apart."""
    catalog: int | None = None
    """Names the file that has a digest of every sample."""


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """A recorded index counts through the `sources`, laid end to end."""

    sources: tuple[Source, ...]
    members: int | None = None
    """A digest of the indices of a subset, sorted."""
    order: int | None = None
    """A digest of those indices as they stand."""


def catalog_name(number: int) -> str:
    return f"catalog-{number % 2**64:016x}.bin"
