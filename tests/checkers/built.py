"""Hand-built histories."""

from dataclasses import replace

from loaderproof import Promises
from loaderproof._history import History
from loaderproof._history.events import EpochEnded, EpochStarted, Sample, Step
from loaderproof._scenarios.base import Scenario


def sample(id, **fields):
    return Sample(id, **{"pid": 100, "thread": 100, **fields})


def reads(steps, epoch=0, rank=0, loader="main", ended=True):
    """One rank's epoch. A step is an id, a sample, a list of either, or a `Step`."""
    events = [EpochStarted(epoch, loader, thread=rank + 1)]
    for step in steps:
        if not isinstance(step, Step):
            batched = isinstance(step, list)
            samples = [
                sample(each) if isinstance(each, int) else each for each in (step if batched else [step])
            ]
            step = Step(samples, batched, loader=loader)
        events.append(step)
    return [replace(event, rank=rank, pid=rank + 1) for event in events + [EpochEnded(loader)] * ended]


def history(*epochs, promises=None, extra=(), ended=True, scenario=None, **settings):
    """Each epoch is a list of the ranks' steps."""
    events = [
        event
        for number, ranks in enumerate(epochs)
        for rank, steps in enumerate(ranks)
        for event in reads(steps, number, rank, ended=ended)
    ]
    events += [replace(event, rank=0, pid=1) for event in extra]
    scenario = scenario or Scenario(ranks=len(epochs[0]) if epochs else 1, **settings)
    return History(scenario, promises or Promises(), events)


def said(findings):
    """The first finding's message, or None."""
    return next((finding.message for finding in findings), None)
