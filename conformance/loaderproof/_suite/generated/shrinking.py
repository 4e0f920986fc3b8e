"""Make a failing setup smaller, until no option can go and no number can be lowered."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restarts import Restarts, Stop, spell
from loaderproof._scenarios.resume import Cut
from loaderproof._suite.generated.bounds import CHOICES, NUMBERS, SWITCHES

# Tried from the smallest up, since small runs are cheap and a fault need not grow with a number.
_FIRST_TRIES = (*range(10), *(2**bits + 1 for bits in range(4, 18)))
_Fails = Callable[[Scenario], bool]


def shrink(job: Scenario, fails: _Fails) -> Scenario:
    fails, before = cache(fails), None
    while job != before:
        before = job
        for at in range(len(_numbers(job))):
            job = _lowest(*_numbers(job)[at], fails)
        while plainer := next(filter(fails, _plainer(job)), None):
            job = plainer
    return job


def _lowest(value: int, change: Callable[[int], Scenario], fails: _Fails) -> Scenario:
    passing = -1
    for tried in (each for each in _FIRST_TRIES if each < value):
        if fails(change(tried)):
            value = tried
            if tried - 1 > passing and not fails(change(tried - 1)):
                passing = tried - 1  # the limit is a power of two
            break
        passing = tried
    while value - passing > 1:
        middle = (passing + value) // 2
        passing, value = (passing, middle) if fails(change(middle)) else (middle, value)
    return change(value)


def _numbers(job: Scenario) -> list[tuple[int, Callable[[int], Scenario]]]:
    """Each number of the job, with a function that changes it."""
    found: list[tuple[int, Callable[[int], Scenario]]] = []
    if isinstance(job, Restarts):
        for at, stop in enumerate(job.sequence):
            parts = [stop.cut.epoch, stop.cut.at, *(stop.resize or ())]
            numbers = [(part, value) for part, value in enumerate(parts) if isinstance(value, int)]
            found += [(value, partial(_with_part, job, at, parts, part)) for part, value in numbers]
    named = (name for name in NUMBERS if name != "seed" and getattr(job, name) is not None)
    return found + [(getattr(job, name), partial(_with_number, job, name)) for name in named]


def _with_number(job: Scenario, name: str, value: Any) -> Scenario:
    job = replace(job, **{name: value})
    return replace(job, nodes=job.ranks) if name == "ranks" and value % job.nodes else job


def _with_part(job: Restarts, at: int, parts: list[Any], part: int, value: int) -> Scenario:
    changed: list[Any] = [*parts[:part], value, *parts[part + 1 :]]
    epoch, steps, *resize = changed
    return _with_stop(job, at, Stop(Cut(epoch, steps), (resize[0], resize[1]) if resize else None))


def _with_stop(job: Restarts, at: int, *stop: Stop) -> Scenario:
    return replace(job, stops=spell([*job.sequence[:at], *stop, *job.sequence[at + 1 :]]))


def _plainer(job: Scenario) -> Iterator[Scenario]:
    usual = Scenario()
    for name in (*CHOICES, *SWITCHES, "abandon", "batch_size", "seed"):
        if getattr(job, name) != getattr(usual, name):
            yield replace(job, **{name: getattr(usual, name)})
    yield from (replace(job, seed=seed) for seed in (2**31, 2**32, 2**53) if seed < (job.seed or 0))
    if isinstance(job, Restarts):
        for at, stop in enumerate(job.sequence):
            if len(job.sequence) > 1:
                yield _with_stop(job, at)
            if stop.resize:
                yield _with_stop(job, at, Stop(stop.cut))
