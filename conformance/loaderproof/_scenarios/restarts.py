"""A job that is stopped and resumed at given points, perhaps with other numbers of ranks and workers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from loaderproof._scenarios.resume import Cut, Resume

_STOP = re.compile(r"(\d{1,9}):(\d{1,9}|last|end)(?:@(\d{1,9})x(\d{1,9}))?")


@dataclass(frozen=True)
class Stop:
    """Written "18:6" for step 6 of epoch 18, or "18:6@4x2" if the next job has 4 ranks of 2 workers."""

    cut: Cut
    resize: tuple[int, int] | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        if (match := _STOP.fullmatch(text)) is None:
            raise ValueError(f"{text!r} is no stop, such as 1:5, 1:end or 1:5@2x4")
        epoch, at, ranks, workers = match.groups()
        place: Any = int(at) if at.isdigit() else at
        return cls(Cut(int(epoch), place), (int(ranks), int(workers)) if ranks else None)

    def __str__(self) -> str:
        return f"{self.cut.epoch}:{self.cut.at}" + ("@{}x{}".format(*self.resize) if self.resize else "")


def spell(stops: Iterable[Stop]) -> str:
    return "+".join(map(str, stops))


@dataclass(frozen=True, kw_only=True)
class Restarts(Resume):
    stops: str = ""
    """Each `Stop` in turn, joined by '+'. A job counts its steps from where it was resumed."""

    @property
    def sequence(self) -> list[Stop]:
        return [Stop.parse(each) for each in self.stops.split("+")]

    @property
    def resizes(self) -> bool:
        return any(stop.resize for stop in self.sequence)

    def resized(self) -> list[Resume]:
        """The job that follows each stop."""
        jobs, (ranks, workers) = [], (self.ranks, self.workers)
        for stop in self.sequence:
            ranks, workers = stop.resize or (ranks, workers)
            jobs.append(self.plain(ranks=ranks, workers=workers))
        return jobs
