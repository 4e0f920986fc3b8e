"""How a block pipeline divides: what runs on each block in a worker, and what follows in the main process."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch.utils.data import default_collate

from dataloader2._core.graph import copy_graph, inputs, name_of, rewire, walk
from dataloader2._core.protocols import (
    Replicable,
    Restartable,
    Threaded,
    has_blocks,
    implements,
    is_split,
)
from dataloader2._core.torch_imports import (
    Batcher,
    Collator,
    FileOpener,
    Filter,
    IterDataPipe,
    Mapper,
    Shuffler,
    StreamReader,
    UnBatcher,
)
from dataloader2._plan.placement import before_fullsync
from dataloader2._plan.seeking import inputs_per_output
from dataloader2._state.blocks import Identity, Rule
from dataloader2._state.fingerprint import Fingerprint
from dataloader2.datapipes._base import Unhooked
from dataloader2.datapipes.iter import Mixture, Packer, PinMemory, Prefetcher, WebDataset
from dataloader2.datapipes.iter.blocks.source import BlockSource, digest_of
from dataloader2.datapipes.iter.files.streams import Unpacker
from dataloader2.datapipes.utils import collate_packed

# torch's pipes cannot declare themselves `Restartable`, so this is done for them.
_TORCH_RESTARTABLE = (Batcher, Collator, FileOpener, Filter, Mapper, Shuffler, StreamReader, UnBatcher)
_ONLY_SOURCE = "source"


class Inlet(Unhooked, IterDataPipe[Any]):
    """The start of a chain of pipes that is given its items from outside."""

    split_elsewhere = True

    def __init__(self) -> None:
        self.items: Iterator[Any] = iter(())

    def _open(self) -> Iterator[Any]:
        return self.items


@dataclass(frozen=True)
class SourcePlan:
    name: str
    rule: Rule
    source: BlockSource
    pipes: list[Any]  # run on each block


@dataclass(frozen=True)
class BlockPlan:
    sources: list[SourcePlan]
    packer: Packer | None  # cuts rows across blocks and sources
    steps: list[Any]  # make a step from the mixed stream, and hold nothing between steps
    prefetchers: list[Any]  # read whole steps ahead

    @property
    def active(self) -> list[SourcePlan]:
        return [each for each in self.sources if each.rule.weight]

    @property
    def may_be_random(self) -> bool:
        """Whether a pipe in the main process may use the global generators, which cost time to seed."""
        return not all(map(_is_plain, [*self.steps, *self.prefetchers]))

    def without_prefetch(self) -> BlockPlan:
        """The same steps, each made when it is asked for."""
        pipes: list[Any] = [
            Mapper(Inlet(), partial(_pinned, pipe)) if isinstance(pipe, PinMemory) else pipe
            for pipe in self.prefetchers
            if type(pipe) is not Prefetcher
        ]
        steps = list(itertools.takewhile(_holds_nothing, pipes))
        return replace(self, steps=self.steps + steps, prefetchers=pipes[len(steps) :])

    def identity(self, plan: SourcePlan) -> Identity:
        source, unit = plan.source, None if self.packer is None else ("tokens", self.packer.eos_id)
        pipes = Fingerprint.of(chained(Inlet(), plan.pipes), False).digest
        layout = digest_of([pipes, unit, name_of(source), source._layout, source._enabled])
        return Identity(layout, source._data, source._stamps, source._blocks, source._contents)


def chained(first: Any, pipes: Sequence[Any]) -> Any:
    """Copies of the pipes, each reading from the one before."""
    for pipe in pipes:
        twin = copy_graph(pipe)
        rewire(twin, lambda _, source=first: source)  # type: ignore[misc]
        first = twin
    return first


def plan_blocks(sink: Any) -> BlockPlan | None:
    """None for a graph without a block source. ValueError if it has one, but could not resume."""
    if not has_blocks(walk(sink)):
        return None
    head, pipes = _chain(before_fullsync(sink))
    ahead = next((n for n in range(len(pipes)) if _reads_steps_ahead(pipes[:n], pipes[n:])), len(pipes))
    pipes, prefetchers = pipes[:ahead], pipes[ahead:]
    cut = _first_across_blocks(pipes)
    shared, steps = pipes[:cut], pipes[cut:]
    packer = steps.pop(0) if steps and _is_concat(steps[0]) else None
    for pipe in steps:
        if not _holds_nothing(pipe):
            raise _refusal(
                pipe,
                "follows pack, where only map, filter, batch, collate and a closing prefetch or pin_memory "
                "may. Move it before pack; to end an epoch early, leave the loop",
            )
    return BlockPlan(_sources(head, shared), packer, steps, prefetchers)


def _first_across_blocks(pipes: list[Any]) -> int:
    for number, pipe in enumerate(pipes):
        if _is_concat(pipe):
            return number
    for number, pipe in enumerate(pipes):
        # Rows of a best fit are mixed as they are, since a later pipe may hide how many tokens they hold.
        begins = _begins_steps(pipe) or (number and isinstance(pipes[number - 1], Packer))
        if begins and all(map(_holds_nothing, pipes[number:])):
            return number
    return len(pipes)


def _sources(head: Any, shared: list[Any]) -> list[SourcePlan]:
    if not isinstance(head, Mixture):
        return [_source(_ONLY_SOURCE, Rule(), head, shared)]
    plans = []
    for name, pipe in head.sources.items():
        source, own = _chain(pipe)
        plans.append(_source(name, head._rules[name], source, own + shared))
    return plans


def _source(name: str, rule: Rule, source: Any, pipes: list[Any]) -> SourcePlan:
    if isinstance(source, Mixture):
        raise _refusal(source, "is inside another. Give all sources to one Mixture, and multiply the weights")
    if not isinstance(source, BlockSource):
        raise _refusal(
            source, "is not cut into blocks, as the other sources are. Add .shard_blocks(n) after it"
        )
    for number, pipe in enumerate(pipes):
        if _is_concat(pipe):
            raise _refusal(pipe, "precedes the Mixture. Put pack after it, or use strategy='best_fit'")
        if is_split(pipe):
            raise _refusal(pipe, "would shard the blocks a second time. Remove it")
        if getattr(pipe, "drop_last", False):
            raise _refusal(pipe, "would drop samples at the end of every block. Pass drop_last=False")
        if isinstance(pipe, WebDataset) and not any(isinstance(each, Unpacker) for each in pipes[:number]):
            raise _refusal(pipe, "needs all files of a sample in one block. Put shard_blocks after it")
        if isinstance(pipe, Prefetcher) or (implements(pipe, Replicable) and not pipe.is_replicable()):
            raise _refusal(pipe, "must stay in the main process. Move it to the end")
        if not (
            type(pipe) in _TORCH_RESTARTABLE or implements(pipe, Restartable) or inputs_per_output(pipe) == 1
        ):
            raise _refusal(
                pipe,
                "would begin anew with every block. If it gives out all that it holds when its input ends, "
                "set `restartable = True` on it. To repeat a source, use a Mixture of one",
            )
    return SourcePlan(name, rule, source, pipes)


def _chain(pipe: Any) -> tuple[Any, list[Any]]:
    """The source or Mixture that a pipe reads from, and the pipes from there to it."""
    pipes: list[Any] = []
    while not isinstance(pipe, Mixture) and (sources := inputs(pipe)):
        if len(sources) > 1:
            raise _refusal(
                pipe, "has several inputs. Join sources with a Mixture, and look values up in a map"
            )
        pipes.append(pipe)
        (pipe,) = sources
    return pipe, pipes[::-1]


def _is_plain(pipe: Any) -> bool:
    is_stacking = type(pipe) is Collator and pipe.fn in (default_collate, collate_packed)
    return is_stacking or type(pipe) in (Batcher, Prefetcher, PinMemory)


def _pinned(pipe: PinMemory, item: Any) -> Any:
    return pipe.pin_memory_fn(item, pipe.device)


def _is_concat(pipe: Any) -> bool:
    return isinstance(pipe, Packer) and not pipe.restartable


def _begins_steps(pipe: Any) -> bool:
    pinned = implements(pipe, Replicable) and not pipe.is_replicable()
    return pinned or _is_concat(pipe) or type(pipe) is Batcher or (inputs_per_output(pipe) or 1) > 1


def _holds_nothing(pipe: Any) -> bool:
    return type(pipe) is Filter or (inputs_per_output(pipe) is not None and not implements(pipe, Threaded))


def _reads_steps_ahead(before: list[Any], rest: list[Any]) -> bool:
    in_main = isinstance(rest[0], Prefetcher) or any(map(_begins_steps, before))
    return in_main and implements(rest[0], Threaded) and all(inputs_per_output(pipe) == 1 for pipe in rest)


def _refusal(pipe: Any, reason: str) -> ValueError:
    return ValueError(f"This block pipeline could lose or repeat data, since {name_of(pipe)} {reason}.")
