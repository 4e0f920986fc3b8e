"""A slow worker, and a consumer that watches its own global generators."""

import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import islice
from pathlib import Path
from typing import Any

from loaderproof._history.events import Event
from loaderproof._probes.pacing import OneSlowWorker
from loaderproof._probes.samples import GENERATORS, Stamp
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario

BUILDING = "building the loader"


@dataclass(frozen=True, kw_only=True)
class SlowWorker(Scenario):
    epochs: int = 1
    slow: int | None = 0
    """Which worker is slow, in the order in which they get to work."""

    def transform(self, folder: Path) -> Stamp:
        return Stamp() if self.slow is None else OneSlowWorker(touches=folder / "touches", nth=self.slow)


@dataclass(frozen=True, kw_only=True)
class TwoSeeds(Scenario):
    """Compared with the same job under `other_seed`."""

    other_seed: int | None = None

    def seeded(self, seed: int | None) -> Scenario:
        plain = Scenario(**{each.name: getattr(self, each.name) for each in fields(Scenario)})
        return replace(plain, seed=seed)


@dataclass(frozen=True, kw_only=True)
class FirstSteps(Scenario):
    """Leaves every epoch after two steps."""

    def consume(self, rank: Rank, steps: Iterator[Any]) -> None:
        super().consume(rank, islice(steps, 2))


class GeneratorsSeen(Event):
    when: str
    changed: list[str]


@dataclass(frozen=True, kw_only=True)
class WatchedGenerators(Scenario):
    epochs: int = 2

    def play(self, rank: Rank) -> None:
        if self.needs_group:
            rank.join_group()
        look = watch_generators(rank)
        reader = rank.open()
        look(BUILDING)
        look = watch_generators(rank)
        for number in range(self.epochs):
            for step, _ in enumerate(rank.steps(reader, number)):
                look(f"step {step} of epoch {number}")
            look(f"the end of epoch {number}")


def watch_generators(rank: Rank) -> Callable[[str], None]:
    """Gives a function that records which global generators have changed since this call."""
    before = _generator_states()

    def look(when: str) -> None:
        now = _generator_states()
        rank.record(GeneratorsSeen(when, [name for name in now if now[name] != before[name]]))

    return look


def _generator_states() -> dict[str, object]:
    import numpy as np
    import torch

    states = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().numpy().tobytes()
    return dict(zip(GENERATORS, states, strict=True))
