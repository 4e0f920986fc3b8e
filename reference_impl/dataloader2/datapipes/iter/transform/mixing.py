"""Several pipes into one, until all have run out."""

from __future__ import annotations

import itertools
import math
import random
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dataloader2._core.torch_imports import IterDataPipe
from dataloader2.datapipes._base import functional, length_of
from dataloader2.datapipes._seeded import SeededMixin

_END = object()


class _Mixer(IterDataPipe[Any]):
    _is_child_datapipe = False

    def __init__(self, datapipes: Iterable[Any]) -> None:
        self.datapipes = tuple(datapipes)
        for pipe in self.datapipes:
            if not isinstance(pipe, IterDataPipe):
                raise TypeError(
                    f"{type(self).__name__} needs IterDataPipes, but got {type(pipe).__name__}. "
                    "Wrap it in IterableWrapper."
                )

    def __len__(self) -> int:
        return sum(map(length_of, self.datapipes))


@functional("mux_longest")
class MultiplexerLongest(_Mixer):
    """An item from each pipe in turn, passing over those that have run out."""

    def __init__(self, *datapipes: Any) -> None:
        super().__init__(datapipes)

    def __iter__(self) -> Iterator[Any]:
        turns = deque(map(iter, self.datapipes))
        while turns:
            items = turns.popleft()
            if (item := next(items, _END)) is not _END:
                turns.append(items)
                yield item


@functional("zip_longest")
class ZipperLongest(_Mixer):
    """Tuples of an item from each pipe, with `fill_value` for those that have run out."""

    def __init__(self, *datapipes: Any, fill_value: Any = None) -> None:
        super().__init__(datapipes)
        self.fill_value = fill_value

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        yield from itertools.zip_longest(*self.datapipes, fillvalue=self.fill_value)

    def __len__(self) -> int:
        return max(map(length_of, self.datapipes), default=0)


class SampleMultiplexer(SeededMixin, _Mixer):
    """Takes each item from a pipe that is drawn by weight. A loader's seed takes the place of `seed`."""

    state_options = ("weights",)

    def __init__(self, pipes_to_weights_dict: Mapping[Any, float], seed: int | None = None) -> None:
        self.weights = tuple(map(float, pipes_to_weights_dict.values()))
        if not self.weights or not all(0 < weight < math.inf for weight in self.weights):
            raise ValueError(f"SampleMultiplexer needs pipes with positive weights, but got {self.weights}.")
        super().__init__(pipes_to_weights_dict)
        self._own_generator = None if seed is None else random.Random(seed)

    def __iter__(self) -> Iterator[Any]:
        own = self._own_generator if self._seed is None else None
        generator = own or self._generator_for_pass()
        sources, weights = list(map(iter, self.datapipes)), list(self.weights)
        while len(sources) > 1:
            numbers, bounds = range(len(sources)), list(itertools.accumulate(weights))
            while True:
                (drawn,) = generator.choices(numbers, cum_weights=bounds)
                if (item := next(sources[drawn], _END)) is _END:
                    break
                yield item
            del sources[drawn], weights[drawn]
        yield from sources[0]
