"""Hand-built histories."""

from loaderproof import Promises
from loaderproof._history import History
from loaderproof._scenarios.base import Scenario


def sample(id, **fields):
    return {"id": id, "pid": 100, "thread": 100, **fields}


def history(*epochs, promises=None, extra=(), ended=True, scenario=None, **settings):
    """Each epoch is a list of the ranks' steps; a step is an id, a sample, or a list of either."""
    events = []
    for number, ranks in enumerate(epochs):
        for rank, steps in enumerate(ranks):
            common = {"pid": rank + 1, "rank": rank, "epoch": number, "loader": "main"}
            events.append({"event": "epoch", "thread": rank + 1, **common})
            for step in steps:
                batched = isinstance(step, list)
                samples = [
                    sample(s) if isinstance(s, int) else dict(s) for s in (step if batched else [step])
                ]
                padding = sum(each.pop("padding", False) for each in samples)
                events.append(
                    {"event": "step", "samples": samples, "batched": batched, "padding": padding, **common}
                )
            if ended:
                events.append({"event": "end", **common})
    events += [{"pid": 1, "rank": 0, **event} for event in extra]
    scenario = scenario or Scenario(ranks=len(epochs[0]) if epochs else 1, **settings)
    return History(scenario, promises or Promises(), events)


def said(findings):
    """The first finding's message, or None."""
    return next((finding.message for finding in findings), None)
