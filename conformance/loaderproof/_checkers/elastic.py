"""The lives of a restarted job, and the global batches of different world sizes."""

from loaderproof._checkers.finding import Finding, Findings
from loaderproof._checkers.resume import Attempt, committed, ids
from loaderproof._history import History
from loaderproof._history.epochs import ProbedEpoch
from loaderproof._history.events import Raised
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restart import COMMITTED_STEPS, LifeBegan, LifeEnded, Restart, life_name
from loaderproof_reports._text import count, listing


def epochs_of(history: History[Restart], life: int) -> Attempt:
    return [each for each in history.epochs if each.loader == life_name(life)]


def committed_by(history: History[Restart], life: int) -> Attempt:
    """Steps after the checkpoint are replayed by the next life, which is no fault."""
    checkpoint = history.scenario.lives[life].checkpoint
    epochs = epochs_of(history, life)
    return epochs if checkpoint is None else committed(epochs, checkpoint.epoch, COMMITTED_STEPS)


def launcher_failed(history: History[Restart]) -> bool:
    """Whether the job broke down between lives, when no loader was at work."""
    marks = [type(event) for event in history.events if isinstance(event, LifeBegan | LifeEnded)]
    return history.breakdown is not None and not history.of(Raised) and marks[-1:] != [LifeBegan]


def same_global_batches(one: History[Scenario], other: History[Scenario]) -> Findings:
    """Compares the steps that the data fills; the remainder is the subject of SHARD."""
    job = one.scenario
    full_steps = job.size // (job.ranks * (job.batch_size or 1))
    ours, theirs = one.by_epoch(), other.by_epoch()
    for epoch in ours:
        for step in range(full_steps):
            first, second = _global_batch(ours[epoch], step), _global_batch(theirs[epoch], step)
            if first != second:
                shards = {_job(one.scenario): first, _job(other.scenario): second}
                how = ", but ".join(f"{listing(batch) or 'nothing'} on {on}" for on, batch in shards.items())
                yield Finding(f"step {step + 1} of epoch {epoch} holds {how}", {"shares": shards})
                return


def _global_batch(ranks: list[ProbedEpoch], step: int) -> list[int]:
    return sorted(id for rank in ranks for each in rank.steps[step : step + 1] for id in ids(each))


def _job(scenario: Scenario) -> str:
    return f"{count(scenario.ranks, 'rank')} with batches of {scenario.batch_size}"
