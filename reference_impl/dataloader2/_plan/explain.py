"""What `DataLoader2.explain` prints."""

from __future__ import annotations

from typing import Any

from dataloader2._core.graph import ids, name_of, walk
from dataloader2._core.protocols import Threaded, implementing
from dataloader2._plan.blocks import BlockPlan, plan_blocks
from dataloader2._plan.diagnostics import warnings_for
from dataloader2._plan.placement import branches
from dataloader2._plan.settings import Settings


def explain(sink: Any, settings: Settings, *, private_rng: bool, replay: str | None) -> str:
    """The plan, in words."""
    lines = [f"rank {settings.topology.rank} of {settings.topology.world_size}, {settings.workers} workers"]
    if (plan := plan_blocks(sink)) is not None:
        return "\n".join([*lines, *_of_blocks(plan, settings), *_warnings(sink, settings)])
    elsewhere: set[int] = set()
    for branch in branches(sink) if settings.workers else ():
        for place, end in (("dispatcher", branch.dispatched), ("each worker", branch.sink)):
            pipes = [] if end is None else [pipe for pipe in walk(end) if id(pipe) not in elsewhere]
            elsewhere |= ids(pipes)
            lines += [f"{place}: {_listed(pipes)}"] if pipes else []
    here = [pipe for pipe in walk(sink) if id(pipe) not in elsewhere]
    lines += [f"main process: {_listed(here)}"] if here else []
    lines += [f"uneven ranks: {settings.uneven}"] if settings.uneven else []
    lines.append(
        "resume: skips what was delivered, on any number of ranks and workers"
        if replay is None
        else f"resume: replays the epoch so far, with the same ranks and workers only, because {replay}"
    )
    if implementing(here, Threaded) or settings.local_prefetch:
        lines.append(
            "random numbers: may not repeat, as a thread of the main process shares the caller's generators"
        )
    elif implementing(walk(sink), Threaded):
        lines.append("random numbers: repeat for the same seed only if a worker uses them on one thread")
    elif here and not private_rng:
        lines.append(
            "random numbers: in the main process, from the caller's generators until seed() is called"
        )
    else:
        lines.append("random numbers: repeat for the same seed")
    return "\n".join([*lines, *_warnings(sink, settings)])


def _warnings(sink: Any, settings: Settings) -> list[str]:
    return [f"warning: {text}" for text in warnings_for(sink, settings)]


def _of_blocks(plan: BlockPlan, settings: Settings) -> list[str]:
    place = "a worker" if settings.workers else "the main process"
    lines = []
    for each in plan.active:
        pipes = _listed([each.source, *each.pipes][::-1])
        lines.append(f"{each.name}: {each.source._blocks} blocks, each in {place}: {pipes}")
    here = [*([plan.packer] if plan.packer is not None else []), *plan.steps, *plan.prefetchers]
    lines += [f"main process, across blocks: {_listed(here[::-1])}"] if here else []
    return [*lines, "resume: makes one block of each source again, on any number of ranks and workers"]


def _listed(pipes: list[Any]) -> str:
    return " -> ".join(name_of(pipe) for pipe in reversed(pipes))
