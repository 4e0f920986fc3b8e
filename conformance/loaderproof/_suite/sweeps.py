"""The scenarios that several requirements share. Faults hide in corners, so these cover pairs of settings."""

from dataclasses import replace
from itertools import product
from typing import Any

from loaderproof._scenarios.base import Scenario

# None, one, fewer than the shards, and sizes that leave different remainders: 17 shows unequal steps
# with batches of 4 that 23 hides.
SIZES = (0, 1, 2, 8, 17, 23, 200)
WORKERS = (0, 1, 2, 3)
FILES = ("one", "two", "unequal")


def _grid(ranks: tuple[int, ...]) -> list[Scenario]:
    """Every size with every number of workers; the other settings turn so that all pairs occur."""
    return [
        Scenario(
            size=size,
            workers=workers,
            ranks=ranks[(row // 2 + workers) % len(ranks)],
            batch_size=4 if (row + workers // 2) % 2 else None,
            shuffle=bool((row // 4 + row + (workers + 1) // 2) % 2),
        )
        for (row, size), workers in product(enumerate(SIZES), WORKERS)
    ]


def _files(ranks: int) -> list[Scenario]:
    return [
        Scenario(size=48, ranks=ranks, workers=workers, batch_size=4, shuffle=workers == 0, files=files)
        for files, workers in product(FILES, (0, 3 if ranks == 1 else 2))
    ]


PLAIN = Scenario()
BATCHED_BY_WORKERS = Scenario(size=17, workers=2, batch_size=4, shuffle=True)
COLLATED = Scenario(size=200, workers=2, batch_size=4, shuffle=True, feature="collate")
ONE_RANK = [PLAIN, BATCHED_BY_WORKERS, COLLATED, *_grid((1,)), *_files(1)]

EIGHT_OVER_SIX_SHARDS = Scenario(size=8, ranks=2, workers=3)
TRAINING_LOOP = Scenario(size=17, ranks=2, workers=2, batch_size=4, shuffle=True, lockstep=True)
ONE_SAMPLE_FOR_TWO = Scenario(size=1, ranks=2, workers=2, batch_size=4)
SEVERAL_RANKS = [
    EIGHT_OVER_SIX_SHARDS,
    TRAINING_LOOP,
    ONE_SAMPLE_FOR_TWO,
    Scenario(size=17, ranks=2, batch_size=4, lockstep=True),
    Scenario(size=24, ranks=3, workers=3, batch_size=4, shuffle=True, lockstep=True),
    Scenario(size=18, ranks=3, workers=2),
    Scenario(size=24, ranks=2, workers=2, shuffle=True, feature="dispatch"),
    *_grid((2, 3)),
    *_files(2),
]


def seeded(**changes: Any) -> Scenario:
    """A shuffled run with random numbers, long enough that no two orders agree by chance."""
    return replace(Scenario(size=96, batch_size=4, shuffle=True, draws=True), **changes)


LAUNCHED_BY_SPAWN = seeded(ranks=2, workers=2, epochs=2, launcher="spawn")
LAUNCHED_BY_TORCHRUN = seeded(ranks=2, workers=2, epochs=2, launcher="torchrun")
