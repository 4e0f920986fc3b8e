"""A worker's part of a block pipeline: each block is a pure function of its number and the seed."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from dataloader2._core import rng
from dataloader2._core.graph import walk
from dataloader2._core.protocols import Seeded, implementing
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._plan.blocks import BlockPlan, Inlet, chained
from dataloader2.datapipes._base import Unhooked
from dataloader2.datapipes.iter.blocks.packing import joined, tokens_in


class Task(NamedTuple):
    source: int
    block: int  # numbered through all passes
    seed: int  # of the source in this epoch


class Block(NamedTuple):
    items: Any  # a list, or all tokens in one array if the pipeline cuts rows from them
    ends: list[int]  # the number of tokens up to the end of each item
    checksum: int


class BlockMaker(Unhooked, IterDataPipe[Any]):
    """What an executor runs in place of a branch of the graph."""

    split_elsewhere = True

    def __init__(self, plan: BlockPlan) -> None:
        self.names = [each.name for each in plan.active]
        self.sources = [each.source for each in plan.active]
        self.inlets = [Inlet() for _ in plan.active]
        self.sinks = [
            chained(inlet, each.pipes) for inlet, each in zip(self.inlets, plan.active, strict=True)
        ]
        self._joins = plan.packer is not None
        self._eos_id = None if plan.packer is None else plan.packer.eos_id
        self._by_tokens = plan.active[0].rule.by == "tokens"

    def make(self, tasks: Iterable[Task], seed_rng: bool) -> Iterator[Block]:
        for task in tasks:
            try:
                block = self._block(task, seed_rng)
            except Exception as error:
                error.add_note(f"In block {task.block} of the source {self.names[task.source]!r}.")
                raise
            yield block
            del block

    def _block(self, task: Task, seed_rng: bool) -> Block:
        source, sink = self.sources[task.source], self.sinks[task.source]
        pass_number, number = divmod(task.block, source._blocks)
        seed = rng.mix(rng.mix(task.seed, 0), task.block)
        if seed_rng:
            rng.seed_globals(seed)
        for position, pipe in enumerate(implementing(walk(sink), Seeded)):
            pipe.set_seed(rng.mix(seed, position))
        order = rng.mix(rng.mix(task.seed, 1), pass_number) if source._enabled else None
        self.inlets[task.source].items = iter(source._read_block(number, order))
        if self._joins:
            tokens, ends = joined(sink, self._eos_id)
            return Block(tokens, ends, zlib.crc32(tokens.data, _checksum(ends)))
        items = [item for item in sink]  # noqa: C416, since `list` would ask the pipes for their length
        ends = list(itertools.accumulate(tokens_in(item, needed=self._by_tokens) for item in items))
        return Block(items, ends, _checksum(ends))


def _checksum(ends: list[int]) -> int:
    return zlib.crc32(np.array(ends, "<i8").tobytes())
