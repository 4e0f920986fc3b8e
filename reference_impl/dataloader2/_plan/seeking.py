"""Whether a graph's outputs can be counted back to its inputs, which cheap and elastic resume need."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from dataloader2._core.graph import inputs, name_of, walk
from dataloader2._core.protocols import (
    Batching,
    Seeded,
    Seekable,
    has_blocks,
    implements,
    is_split,
    is_split_elsewhere,
)
from dataloader2._core.torch_imports import Batcher, Collator, FileOpener, Grouper, Mapper, ShardingFilter
from dataloader2._plan.placement import before_fullsync, branches
from dataloader2._plan.settings import Settings

# The global generators are reseeded about this often, which bounds what a resume transforms again.
# It fixes the random numbers, so changing it needs a new version of the state.
_SAMPLES_PER_BLOCK = 256


@dataclass(frozen=True)
class SeekPlan:
    """One `sharding_filter`, followed only by pipes that turn a fixed number of items into one."""

    split: Any
    items_per_step: int
    steps_per_block: int


def plan_seek(sink: Any) -> SeekPlan | str:
    """How the graph can seek, or the reason that it cannot."""
    if not any(is_split(pipe) or is_split_elsewhere(pipe) for pipe in walk(sink)):
        return "the graph has no sharding_filter"
    pipe, items_per_step = sink, 1
    while type(pipe) is not ShardingFilter:
        if is_split(pipe) or is_split_elsewhere(pipe):
            return f"{name_of(pipe)} splits the data in place of a sharding_filter"
        ratio, sources = inputs_per_output(pipe), inputs(pipe)
        if ratio is None or len(sources) != 1:
            return f"{name_of(pipe)}, after the split, neither maps one to one nor batches"
        pipe, items_per_step = sources[0], items_per_step * ratio
    before = walk(pipe)[1:]
    if any(is_split(other) or is_split_elsewhere(other) for other in before):
        return "a second split precedes the ShardingFilter"
    if pipe.sharding_group_filter is not None:
        return "the ShardingFilter is bound to one level"
    samples_per_step = items_per_step * math.prod(map(_samples_per_batch, before))
    return SeekPlan(pipe, items_per_step, max(1, _SAMPLES_PER_BLOCK // samples_per_step))


def why_replay(sink: Any, settings: Settings) -> str | None:
    """Why a resume must replay the epoch so far, and keep its ranks and workers. None if neither holds."""
    if has_blocks(walk(sink)):
        return None
    sink = before_fullsync(sink)
    plan = plan_seek(sink)
    if not isinstance(plan, SeekPlan):
        return plan
    if settings.workers:
        parts = [plan_seek(branch.sink) for branch in branches(sink)]
        if len(parts) != 1 or not isinstance(parts[0], SeekPlan):
            return "the ShardingFilter follows a pipe that is not replicable"
        if parts[0].items_per_step != plan.items_per_step:
            return "a Batcher follows a pipe that is not replicable"
    return None


def _samples_per_batch(pipe: Any) -> int:
    if isinstance(pipe, Batcher):
        return int(pipe.batch_size)
    if isinstance(pipe, Grouper):  # of any size, so each is a block of its own
        return _SAMPLES_PER_BLOCK
    if implements(pipe, Batching):
        return int(min(pipe.samples_per_output, _SAMPLES_PER_BLOCK))
    return inputs_per_output(pipe) or 1


def inputs_per_output(pipe: Any) -> int | None:
    # Not `read_from_stream`, which gives nothing for an empty file.
    if type(pipe) in (Mapper, Collator, FileOpener):
        return 1
    if type(pipe) is Batcher:
        return int(pipe.batch_size)
    if implements(pipe, Seeded):  # its own generator would not advance over skipped items
        return None
    ratio = pipe.inputs_per_output if implements(pipe, Seekable) else None
    return ratio if isinstance(ratio, int) and ratio > 0 else None
