"""Which setups may be explored. Drawing, shrinking and reading an id all stay within these bounds."""

from collections.abc import Iterator

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restarts import Restarts
from loaderproof._suite.large import LARGEST_SEED

NUMBERS = {
    "size": range(140_001),
    "epochs": range(1, 21),
    "ranks": range(1, 9),
    "workers": range(9),
    "nodes": range(1, 9),
    "batch_size": range(1, 1025),
    "abandon": range(1001),
    "seed": range(LARGEST_SEED),  # so that the next seed is one too
}
OPTIONAL = ("batch_size", "abandon", "seed")
SWITCHES = ("shuffle", "draws", "lockstep")
CHOICES = {
    "filter": ("even", "odd", "thirds", "head", "lopsided"),
    "files": ("one", "two", "unequal"),
    "feature": ("collate", "drop_last", "evaluation", "dispatch", "any_layout", "endless"),
}
_MOST_STOPS = 4
_MOST_STEPS_SAVED = 200  # to have the state after an epoch's last step, a job saves after each


def objections(job: Scenario) -> Iterator[str]:
    """Each reason why `job` is no setup to explore."""
    for name, allowed in NUMBERS.items():
        value = getattr(job, name)
        if (name not in OPTIONAL) if value is None else (value not in allowed):
            yield f"{name} must be from {allowed[0]:,} to {allowed[-1]:,}"
            return
    for name, words in CHOICES.items():
        if getattr(job, name) not in (None, *words):
            yield f"{name} must be one of {', '.join(words)}"
            return
    needs = {
        "collate": job.batch_size,
        "drop_last": job.batch_size,
        "evaluation": job.ranks > 1,
        "dispatch": job.workers,
        "endless": isinstance(job, Restarts) and job.epochs == 1 and job.abandon,
    }
    if job.ranks % job.nodes:
        yield "nodes must divide ranks"
    elif not needs.get(job.feature or "", True):
        yield f"the feature {job.feature} makes no sense in this job"
    elif sum(bool(getattr(job, name)) for name in CHOICES) > 1 or (job.files and job.size < 48):
        yield "only one of filter, files and feature may be given, and files need 48 samples"
    elif isinstance(job, Restarts):
        yield from _objections_to_stops(job)


def sure_steps(job: Scenario, samples: int) -> int:
    """Steps after which more of these samples are still to come, whatever remainders the loader drops."""
    return samples // (job.ranks * (job.batch_size or 1)) - max(job.workers, 1) - 1


def _objections_to_stops(job: Restarts) -> Iterator[str]:
    stops, samples = job.sequence, len(job.expected_ids)
    resizes = [stop.resize for stop in stops if stop.resize]
    if len(stops) > _MOST_STOPS or job.lockstep or job.abandon == 0 or sure_steps(job, samples) < 1:
        yield f"a job with stops has at most {_MOST_STOPS} of them, several steps, and no lockstep"
    elif any(
        ranks not in NUMBERS["ranks"] or workers not in NUMBERS["workers"] for ranks, workers in resizes
    ):
        yield "a job is resized beyond the bounds of ranks and workers"
    elif resizes and (job.feature not in (None, "collate") or job.filter or job.files):
        yield "only a plain job is resized"
    elif job.ranks > 1 and (job.filter or job.files):
        yield "a job with stops has a filter or files on one rank only"
    elif job.feature == "endless":
        steps = [stop.cut.steps or 0 for stop in stops if stop.cut.epoch == 0]
        if len(steps) < len(stops) or min(steps) < 1 or sum(steps) >= (job.abandon or 0):
            yield "the stops of an endless stream must come before it is abandoned"
    else:
        epoch, left = int(job.abandon is not None), samples
        for stop, running in zip(stops, [job, *job.resized()], strict=False):
            cut = stop.cut
            left = left if cut.epoch == epoch else samples
            if cut.steps is None:  # an epoch must follow
                fits = cut.at == "end" or (running is job and sure_steps(job, samples) <= _MOST_STEPS_SAVED)
                fits, following = fits and epoch <= cut.epoch < job.epochs - 1, (cut.epoch + 1, samples)
            else:
                fits = epoch <= cut.epoch < job.epochs and 0 < cut.steps <= sure_steps(running, left)
                following = cut.epoch, left - cut.steps * running.ranks * (job.batch_size or 1)
            if not fits:
                yield f"the job may never come to the stop {stop}"
                return
            epoch, left = following
