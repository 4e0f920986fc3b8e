"""Where a loader stands: its seed, its epoch, and what it has delivered of that epoch."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dataloader2.error import StateError
from dataloader2.running.stints import Stint


@dataclass(frozen=True)
class Progress:
    seed: int | None = None  # None until the user gives one or the loader draws one
    seeded: bool = False  # whether the user gave it
    next_seed: int | None = None  # given during this epoch, for the next
    epoch: int = 0  # counted from the seed
    finished: bool = False
    earlier: tuple[Stint, ...] = ()  # parts of this epoch that ran on other layouts
    rank: int = 0
    world_size: int = 1
    workers: int = 0
    steps: int = 0
    replay: str | None = None  # why the steps cannot be counted back to samples, if they cannot

    @property
    def under_way(self) -> bool:
        return not self.finished and bool(self.steps or self.earlier)

    @property
    def place(self) -> int:
        """A number by which ranks see whether they stand at one step of an epoch. 0 at its start."""
        return zlib.crc32(repr((self.earlier, self.steps)).encode()) + 1 if self.under_way else 0

    def restarted(self) -> Progress:
        return replace(self, finished=False, earlier=(), steps=0, replay=None)

    def next_epoch(self) -> Progress:
        if self.next_seed is None:
            return replace(self.restarted(), epoch=self.epoch + 1)
        return Progress(seed=self.next_seed, seeded=True)


def resumed(
    saved: Sequence[Progress], rank: int, world_size: int, workers: int, replay: str | None
) -> Progress:
    """Where this rank goes on, given one old rank's progress or, in rank order, that of all.

    `replay` says why the new loader cannot skip, if it cannot.
    """
    first = saved[0]
    here = replace(first, rank=rank, world_size=world_size, workers=workers, finished=False)
    if all(each.finished for each in saved):
        return replace(here.next_epoch(), rank=rank, world_size=world_size, workers=workers)
    steps = tuple(each.steps for each in saved)
    if not any(steps) and not first.earlier:
        return here.restarted()
    replay = next((each.replay for each in saved if each.replay), replay)
    # Counting treats no workers as one. A replay does not: a split graph is seeded part by part.
    same_workers = workers == first.workers or (replay is None and max(workers, 1) == max(first.workers, 1))
    same_layout = same_workers and world_size == first.world_size
    if replay is not None and (first.earlier or not same_layout):
        raise StateError(
            f"The state was saved in mid-epoch with world size {first.world_size} and num_workers="
            f"{first.workers}, and cannot resume with world size {world_size} and num_workers={workers}, "
            f"because {replay}. Resume on the old layout, "
            "use a state from the end of an epoch, or let only map, batch and collate follow sharding_filter."
        )
    if same_layout:
        return replace(here, steps=steps[rank] if len(steps) > 1 else steps[0], replay=replay)
    stint = Stint(first.world_size, max(first.workers, 1), steps if len(set(steps)) > 1 else steps[:1])
    return replace(
        here, earlier=(*first.earlier, stint) if any(steps) else first.earlier, steps=0, replay=None
    )


def in_rank_order(saved: Sequence[Progress]) -> list[Progress]:
    """Check that these are one state, or one from each rank of a job in one epoch."""
    if len(saved) == 1:
        return list(saved)
    ordered = sorted(saved, key=lambda each: each.rank)
    if not any(each.steps or each.earlier or each.finished for each in saved):
        # No rank has begun, so they need not have agreed on a seed or even know their ranks.
        return ordered[:1]
    if [(each.rank, each.world_size) for each in ordered] != [(n, len(saved)) for n in range(len(saved))]:
        raise StateError(
            f"A list of states needs one from each rank of a job of world size {saved[0].world_size}, "
            f"but this one has those of ranks {[each.rank for each in saved]}."
        )
    if len({(each.seed, each.epoch, each.earlier, each.workers) for each in saved}) > 1:
        raise StateError(
            "The states are from different epochs, runs or numbers of workers. Save all at one step."
        )
    return ordered
