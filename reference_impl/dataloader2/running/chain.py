"""Whether a graph's outputs can be counted back to its inputs, which cheap and elastic resume need."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from dataloader2._torch import Batcher, Collator, FileOpener, Grouper, Mapper, ShardingFilter
from dataloader2.datapipes.iter import BucketBatcher, MaxTokenBucketizer
from dataloader2.dataset.indices import RankBatcher
from dataloader2.graph.shard import is_dealt, is_split
from dataloader2.graph.walk import has_method, inputs, name_of, walk

# The global generators are reseeded about this often, which bounds what a resume transforms again.
# It fixes the draws, so changing it needs a new version of the state.
_SAMPLES_PER_BLOCK = 256


@dataclass(frozen=True)
class Chain:
    """One `sharding_filter`, followed only by pipes that turn a fixed number of items into one."""

    split: Any
    items_per_step: int
    steps_per_block: int


def find_chain(tail: Any) -> Chain | str:
    """The graph's chain, or the reason that it has none."""
    if not any(is_split(pipe) or is_dealt(pipe) for pipe in walk(tail)):
        return "the graph has no sharding_filter"
    pipe, items_per_step = tail, 1
    while type(pipe) is not ShardingFilter:
        if is_split(pipe) or is_dealt(pipe):
            return f"{name_of(pipe)} splits the data in place of a sharding_filter"
        ratio, sources = _inputs_per_output(pipe), inputs(pipe)
        if ratio is None or len(sources) != 1:
            return f"{name_of(pipe)}, after the split, neither maps one to one nor batches"
        pipe, items_per_step = sources[0], items_per_step * ratio
    before = walk(pipe)[1:]
    if any(is_split(other) or is_dealt(other) for other in before):
        return "a second split precedes the ShardingFilter"
    if pipe.sharding_group_filter is not None:
        return "the ShardingFilter is bound to one level"
    samples_per_step = items_per_step * math.prod(map(_samples_per_batch, before))
    return Chain(pipe, items_per_step, max(1, _SAMPLES_PER_BLOCK // samples_per_step))


def _samples_per_batch(pipe: Any) -> int:
    if isinstance(pipe, Batcher | RankBatcher | BucketBatcher):
        return int(pipe.batch_size)
    if isinstance(pipe, MaxTokenBucketizer | Grouper):  # of any size, so each is a block of its own
        return _SAMPLES_PER_BLOCK
    return _inputs_per_output(pipe) or 1


def _inputs_per_output(pipe: Any) -> int | None:
    # Not `read_from_stream`, which gives nothing for an empty file.
    if type(pipe) in (Mapper, Collator, FileOpener):
        return 1
    if type(pipe) is Batcher:
        return int(pipe.batch_size)
    if has_method(pipe, "set_seed"):  # its own generator would miss the draws of skipped items
        return None
    ratio = getattr(pipe, "inputs_per_output", None)
    return ratio if isinstance(ratio, int) and ratio > 0 else None
