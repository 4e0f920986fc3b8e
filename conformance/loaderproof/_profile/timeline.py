"""The lanes of the page's timelines: what the training loop and each process were doing."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from loaderproof._profile.timing import Step
from loaderproof_reports._formats.profile import STEP, WAIT, Lane, Span

_STEPS = 24
_COLUMNS = 600
_MOST_WORKERS = 16
# A column in which a process did less is left empty.
_LEAST_SHARE = 0.1


def shown_steps(steps: Sequence[Step]) -> Sequence[Step]:
    """Few enough to tell apart: those around the first gap between epochs, or else the last ones."""
    opening = next((at for at, step in enumerate(steps) if step.epoch), len(steps))
    first = max(min(opening - _STEPS // 2, len(steps) - _STEPS), 0)
    return steps[first : first + _STEPS]


def loop_lane(title: str, steps: Sequence[Step]) -> Lane:
    origin, spans = steps[0].asked, []
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        spans.append(Span(WAIT, step.asked - origin, step.came - origin))
        if following is not None:
            spans.append(Span(STEP, step.came - origin, following.asked - origin))
    return Lane(title=title, spans=spans)


def process_lanes(table: pd.DataFrame, main: int, steps: Sequence[Step]) -> Iterator[Lane]:
    origin, seconds = steps[0].asked, steps[-1].came - steps[0].asked
    shown = table[(table["stage"] != "") & (table["end"] > origin) & (table["start"] < origin + seconds)]
    yield Lane(title="main process", spans=_spans(shown[shown["pid"] == main], origin, seconds))
    workers = list(shown[shown["pid"] != main].groupby("pid"))
    for number, (_, rows) in enumerate(workers[:_MOST_WORKERS], 1):
        yield Lane(title=f"worker process {number}", spans=_spans(rows, origin, seconds))


def _spans(rows: pd.DataFrame, origin: float, seconds: float) -> list[Span]:
    """Each column gets the stage in which the process's threads spent the most of it."""
    edges = np.linspace(0, seconds, _COLUMNS + 1)
    stages = {"": np.full(_COLUMNS, _LEAST_SHARE * seconds / _COLUMNS)}
    for stage, group in rows.groupby("stage"):
        starts, ends = (group[name].to_numpy(float)[:, None] - origin for name in ("start", "end"))
        overlap = np.clip(np.minimum(ends, edges[1:]) - np.maximum(starts, edges[:-1]), 0, None)
        density = (group["computing"] + group["waiting"]) / (group["end"] - group["start"])
        stages[str(stage)] = density.to_numpy(float) @ overlap
    names, spans, at = list(stages), [], 0
    for winner, run in groupby(np.argmax(list(stages.values()), axis=0)):
        start, at = at, at + len(list(run))
        spans += [Span(names[winner], edges[start], edges[at])] * bool(winner)
    return spans
