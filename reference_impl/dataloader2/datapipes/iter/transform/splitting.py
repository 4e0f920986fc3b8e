"""One pipe into several: by column, or at random."""

from __future__ import annotations

import itertools
import math
import operator
import random
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from dataloader2._core.graph import walk
from dataloader2._core.protocols import Seeded, implementing, is_split
from dataloader2._core.torch_imports import IterDataPipe, Mapper
from dataloader2.datapipes._base import Pipe, Unhooked, functional, length_of
from dataloader2.datapipes.iter.transform.mixing import SampleMultiplexer


def kept_columns(sequence_length: int, columns_to_skip: Sequence[int] | None) -> list[int]:
    kept = [column for column in range(sequence_length) if column not in (columns_to_skip or ())]
    if not kept:
        raise RuntimeError(
            f"unzip has no column left of {sequence_length}, after skipping {columns_to_skip}."
        )
    return kept


class Column(Unhooked, Mapper[Any]):
    """One output of `unzip`. As with an output of `fork`, a new iterator restarts all outputs at once."""

    state_name = "Mapper"
    optional_at_end = True
    inputs_per_output = 1

    def _open(self) -> Iterator[Any]:
        return (self.fn(row) for row in self.datapipe)


@functional("unzip")
class UnZipper(IterDataPipe[Any]):
    """A list of pipes, one for each column. They share a buffer, as those of `fork` do."""

    def __new__(
        cls,
        source_datapipe: Any,
        sequence_length: int,
        buffer_size: int = 1000,
        columns_to_skip: Sequence[int] | None = None,
    ) -> Any:
        kept = kept_columns(sequence_length, columns_to_skip)
        forks = source_datapipe.fork(len(kept), buffer_size) if len(kept) > 1 else [source_datapipe]
        return [Column(fork, operator.itemgetter(column)) for fork, column in zip(forks, kept, strict=True)]


@functional("random_split")
class RandomSplitter(IterDataPipe[Any]):
    """A list of disjoint pipes, one for each key of `weights`; or the one for `target`.

    An item's part follows from its position and `seed`, and not from the loader's seed.
    """

    def __new__(
        cls,
        source_datapipe: Any,
        weights: Mapping[Any, float],
        seed: Any,
        total_length: int | None = None,
        target: Any = None,
    ) -> Any:
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
            raise ValueError(f"random_split needs weights that are not negative or all 0, but got {weights}.")
        if target is not None and target not in weights:
            raise KeyError(f"The target of random_split must be among {list(weights)}, but got {target!r}.")
        if total_length is None:
            try:
                total_length = length_of(source_datapipe)
            except TypeError:
                raise TypeError("random_split needs total_length, since its source has no length.") from None
        _check_order(source_datapipe)
        shares, seeds = _scaled(list(map(float, weights.values())), total_length), [_checked(seed)]
        parts = [_Part(source_datapipe, shares, total_length, seeds, number) for number in range(len(shares))]
        return parts if target is None else parts[list(weights).index(target)]


def _check_order(source: Any) -> None:
    seeded = implementing(walk(source), Seeded)
    for pipe in seeded:
        if hasattr(pipe, "set_shuffle") or isinstance(pipe, SampleMultiplexer):
            raise ValueError(
                f"random_split goes by position, and {type(pipe).__name__} before it gives another order in "
                "every epoch, so the parts would leak into each other. Split first, then shuffle each part."
            )
    for pipe in [*seeded, *_splits(source)]:
        warnings.warn(
            f"random_split goes by position. If {type(pipe).__name__} before it gives other items for "
            "another epoch or number of shards, the parts overlap. Put random_split first.",
            stacklevel=2,
        )


def _splits(source: Any) -> list[Any]:
    return [pipe for pipe in walk(source) if is_split(pipe)]


def _checked(seed: Any) -> Any:
    if seed is None:
        raise ValueError("random_split needs a seed, or each process would split in its own way.")
    return seed if isinstance(seed, str | bytes | float) else operator.index(seed)


class _Part(Pipe):
    state_options = ("shares", "split_seed", "target")

    def __init__(
        self, source: Any, shares: list[float], total_length: int, split_seed: list[Any], target: int
    ) -> None:
        super().__init__(source)
        self.shares = shares
        self.total_length = total_length
        self.split_seed = split_seed  # one seed, in a list that all parts share
        self.target = target
        self._sharded = bool(_splits(source))

    def override_seed(self, seed: Any) -> Self:
        """Split anew, for all parts. A loader that exists already keeps the old split."""
        self.split_seed[0] = _checked(seed)
        return self

    def __iter__(self) -> Iterator[Any]:
        # An urn that holds each part's share, drawn from without replacement.
        generator, left = random.Random(self.split_seed[0]), list(self.shares)
        numbers = range(len(left))
        for position, item in enumerate(self.source_datapipe):
            if position == self.total_length:
                raise ValueError(f"The source of random_split has more items than total_length={position}.")
            (drawn,) = generator.choices(numbers, left)
            left[drawn] -= 1
            if left[drawn] < 0:  # its share was not whole, and the others make up for that
                left[drawn] = 0
                left = _scaled(left, self.total_length - position - 1) if any(left) else left
            if drawn == self.target:
                yield item

    def __len__(self) -> int:
        if self._sharded or not all(share.is_integer() for share in self.shares):
            raise TypeError("A part of random_split has a length only before sharding, and if all are whole.")
        return int(self.shares[self.target])


def _scaled(weights: Sequence[float], total: int) -> list[float]:
    # Not `sum`, which rounds otherwise from Python 3.12 on.
    *_, whole = itertools.accumulate(weights)
    return [weight * total / whole for weight in weights]
