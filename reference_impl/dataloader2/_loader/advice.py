"""Warnings for a resume that is allowed, but that probably loses samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataloader2._core.topology import Topology
from dataloader2._plan.length import steps_of_rank
from dataloader2._plan.settings import Settings
from dataloader2._state.position import EpochState, Position


def advice(position: Position, upcoming: EpochState, graph: Any, settings: Settings) -> Iterator[str]:
    """`graph` is None if its length cannot be trusted."""
    saved = position.loaded
    partial = len(saved) == 1 and saved[0].under_way and upcoming.under_way and not saved[0].in_step
    if partial and (saved[0].rank, saved[0].world_size) != (upcoming.rank, upcoming.world_size):
        yield (
            f'The state is that of rank {saved[0].rank} alone, and with uneven="keep" the other ranks may '
            "have been at other steps. If so, samples are lost or repeated. Load the list of all ranks' "
            "states, or give the loader itself to torch.distributed.checkpoint."
        )
    if (left := position.left_behind(upcoming)) is None:
        return
    state, announced = left
    length = _length(graph, state, settings)
    if state.steps < length if length is not None else not announced or bool(state.earlier):
        yield (
            f"Epoch {state.epoch} was resumed from a state and is left at step {state.steps}, so its "
            f"remaining samples are skipped and epoch {upcoming.epoch} begins. If that was a peek such as "
            f"next(iter(loader)), call loader.set_epoch({state.epoch}) after it, or peek at another loader."
        )


def _length(graph: Any, state: EpochState, settings: Settings) -> int | None:
    if graph is None or state.earlier:
        return None
    then = replace(settings, topology=Topology(state.rank, state.world_size), workers=state.workers)
    try:
        return steps_of_rank(graph, then)
    except TypeError:
        return None
