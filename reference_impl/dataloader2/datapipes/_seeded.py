"""How the random pipes take their seeds."""

from __future__ import annotations

import random
from typing import Any, Self

from dataloader2.datapipes._base import Pipe
from dataloader2.random import draw_seed


class SeededMixin:
    """Mixed into a pipe, gives it the `set_seed` that a loader calls before each epoch."""

    _seed: int | None = None
    _passes = 0

    def set_seed(self, seed: int) -> Self:
        self._seed, self._passes = seed, 0
        return self

    def _generator_for_pass(self) -> random.Random:
        if self._seed is None:
            return random.Random(draw_seed(advance=True))
        # Later passes, as under `cycle`, follow from the seed alone, so that shards go on agreeing.
        passes, self._passes = self._passes, self._passes + 1
        return random.Random(f"{self._seed}/{passes}" if passes else self._seed)


class ShufflingPipe(SeededMixin, Pipe):
    """A pipe with one input, whose shuffling the `Shuffle` adapter can turn off."""

    def __init__(self, source_datapipe: Any) -> None:
        super().__init__(source_datapipe)
        self._enabled = True

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._enabled = shuffle
        return self
