"""What `DataLoader2.explain` prints."""

from __future__ import annotations

from typing import Any

from dataloader2.graph import walk
from dataloader2.graph.plan import branches
from dataloader2.graph.walk import name_of
from dataloader2.running.inspection import is_threaded, uses_threads, warnings_for
from dataloader2.running.settings import Settings


def explain(tail: Any, settings: Settings, *, own_draws: bool, replay: str | None) -> str:
    """The plan, in words."""
    lines = [f"rank {settings.rank} of {settings.world_size}, {settings.workers} workers"]
    elsewhere: set[int] = set()
    for branch in branches(tail) if settings.workers else ():
        for place, end in (("dispatcher", branch.dispatched), ("each worker", branch.tail)):
            pipes = [] if end is None else [pipe for pipe in walk.walk(end) if id(pipe) not in elsewhere]
            elsewhere |= walk.ids(pipes)
            lines += [f"{place}: {_listed(pipes)}"] if pipes else []
    here = [pipe for pipe in walk.walk(tail) if id(pipe) not in elsewhere]
    lines += [f"main process: {_listed(here)}"] if here else []
    lines += [f"uneven ranks: {settings.uneven}"] if settings.uneven else []
    lines.append(
        "resume: skips what was delivered, on any number of ranks and workers"
        if replay is None
        else f"resume: replays the epoch so far, on the same layout only, because {replay}"
    )
    if any(map(is_threaded, here)) or settings.local_prefetch:
        lines.append(
            "draws: may not repeat, since a thread of the main process shares the caller's generators"
        )
    elif uses_threads(tail):
        lines.append("draws: repeat for the same seed only if all of a worker's draws happen on one thread")
    elif here and not own_draws:
        lines.append("draws: in the main process, from the caller's generators until seed() is called")
    else:
        lines.append("draws: repeat for the same seed")
    return "\n".join([*lines, *(f"warning: {text}" for text in warnings_for(tail, settings))])


def _listed(pipes: list[Any]) -> str:
    return " -> ".join(name_of(pipe) for pipe in reversed(pipes))
