"""Mixing sources in given shares of their tokens or samples."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

from dataloader2._core.torch_imports import IterDataPipe
from dataloader2._state.blocks import Rule
from dataloader2.datapipes._base import Unhooked
from dataloader2.datapipes.iter.blocks.packing import tokens_in

OnExhausted = Literal["repeat", "stop", "continue"]

_END = object()


class Mixture(Unhooked, IterDataPipe[Any]):
    """Always takes from the source that is furthest behind its weight, so shares hold over any window.

    `by` says whether weights are shares of "tokens" or of "samples". When a source runs out, `on_exhausted`
    says whether to "repeat" it with a new shuffle, to "stop" the epoch, or to "continue" without the source.
    It may be a dict with a value for each source.
    """

    def __init__(
        self,
        sources: Mapping[str, Any],
        weights: Mapping[str, float],
        *,
        by: Literal["tokens", "samples"],
        on_exhausted: OnExhausted | Mapping[str, OnExhausted],
    ) -> None:
        if not all(
            isinstance(name, str) and isinstance(pipe, IterDataPipe) for name, pipe in sources.items()
        ):
            raise TypeError("Mixture needs a dict from each source's name to its IterDataPipe.")
        policies = on_exhausted if isinstance(on_exhausted, Mapping) else dict.fromkeys(sources, on_exhausted)
        for what, given in ("weights", weights), ("on_exhausted", policies):
            if given.keys() != sources.keys():
                raise ValueError(f"Mixture has the sources {list(sources)}, but {what} for {list(given)}.")
        if not all(0 <= weight < math.inf for weight in weights.values()) or not any(weights.values()):
            raise ValueError(f"Mixture needs weights of 0 or more, and not all 0, but got {dict(weights)}.")
        if by not in ("tokens", "samples"):
            raise ValueError(f"Mixture mixes by 'tokens' or by 'samples', but got {by!r}.")
        if not set(policies.values()) <= set(get_args(OnExhausted)):
            raise ValueError(
                f"on_exhausted must be one of {get_args(OnExhausted)}, but got {on_exhausted!r}."
            )
        # Sorted, so that the stream does not depend on the order of a dict.
        self.sources = {name: sources[name] for name in sorted(sources)}
        total = math.fsum(weights.values())
        self._rules = {name: Rule(float(weights[name]) / total, by, policies[name]) for name in self.sources}

    @property
    def mixing(self) -> str:
        return repr([tuple(rule) for rule in self._rules.values()])

    state_options = ("mixing",)

    def _open(self) -> Iterator[Any]:
        names = [name for name, rule in self._rules.items() if rule.weight]
        rules = [self._rules[name] for name in names]
        items = [self._passes(name) for name in names]
        shares, counts = Shares(rules), [0] * len(names)
        while (number := shares.next_source()) is not None:
            if (item := next(items[number], _END)) is _END:
                shares.exhaust(number)
                continue
            counts[number] += tokens_in(item) if rules[number].by == "tokens" else 1
            shares.update(number, counts[number])
            yield item

    def _passes(self, name: str) -> Iterator[Any]:
        while True:
            empty = True
            for item in self.sources[name]:
                empty = False
                yield item
            if self._rules[name].on_exhausted != "repeat":
                return
            if empty:
                raise nothing_to_repeat(name)


class Shares:
    """Chooses the next source from what each has delivered, and so has no state to save."""

    def __init__(self, rules: Sequence[Rule], head_starts: Sequence[float] | None = None) -> None:
        self._rules = rules
        self._head_starts = head_starts or [0.0] * len(rules)
        self._due = [start / rule.weight for start, rule in zip(self._head_starts, rules, strict=True)]

    def next_source(self) -> int | None:
        due = min(self._due)
        return None if due == math.inf else self._due.index(due)

    def is_open(self, number: int) -> bool:
        return self._due[number] < math.inf

    def update(self, number: int, delivered: int) -> None:
        self._due[number] = (delivered + self._head_starts[number]) / self._rules[number].weight

    def exhaust(self, number: int) -> None:
        self._due[number] = math.inf
        if self._rules[number].on_exhausted == "stop":
            self._due = [math.inf] * len(self._due)


def nothing_to_repeat(name: str) -> ValueError:
    return ValueError(
        f"The source {name!r} should repeat, but it gives nothing. Check its files and filters."
    )
