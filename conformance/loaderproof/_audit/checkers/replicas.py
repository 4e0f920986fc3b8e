"""The ranks of one model replica must get the same batches, in order and in content."""

from collections.abc import Iterator

import numpy as np

from loaderproof._audit.checkers.samples import Samples, replica_groups
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, passed, unfinished
from loaderproof._audit.data import Epoch, RecordedEpoch
from loaderproof_reports._text import count

_ID = "DATA-03"
_ONE_ORDER = (
    "shuffle with one seed on all ranks of a replica: use the data-parallel rank, never the global rank"
)
SAME_RANDOM_NUMBERS = (
    "the ranks of a replica use different random numbers; seed their generators and workers with the "
    "data-parallel rank and never the global rank, or load on one rank and broadcast the batch"
)


def check(samples: Samples) -> Iterator[Verdict]:
    if samples.options.replicas > 1:
        yield heaviest(_of_epoch(samples, epoch) for epoch in samples.data.epochs)


def _of_epoch(samples: Samples, epoch: Epoch) -> Verdict:
    size = samples.options.replicas
    if (groups := replica_groups(epoch, size)) is None:
        if not epoch.attended:
            return unfinished(_ID, f"only {len(epoch.ranks)} of {epoch.world_size} ranks have recorded it")
        if samples.can_tell(epoch):
            return unfinished(_ID, "the ranks do not form groups of replicas")
        message = (
            f"the ranks do not form groups of {size} whose batches have the same content ({epoch.title})"
        )
        causes = (
            f"either {SAME_RANDOM_NUMBERS}; or they get other samples, so split by the data-parallel rank"
        )
        return failed(_ID, message, f"{causes}. With {samples.data.id_flag}, the audit tells which")
    pairs = [(group[0], other) for group in groups for other in group[1:]]
    for one, other in pairs:
        if found := _disagreement(one, other, epoch.title):
            return found
    if samples.data.identified and not all(one.marks and other.marks for one, other in pairs):
        return unfinished(
            _ID,
            (
                "the ranks of each replica get the same samples in order, but their content was not "
                "recorded; use loaderproof watch"
            ),
        )
    compared = min(len(column) for one, _ in pairs for column in one.marks.values() or [one.keys])
    return passed(
        _ID,
        f"the ranks of each replica agree in order, and in the content of {count(compared, 'sample')} each",
    )


def _disagreement(one: RecordedEpoch, other: RecordedEpoch, title: str) -> Verdict | None:
    steps, common = min(one.steps, other.steps), min(len(one.keys), len(other.keys))
    step_of = np.repeat(np.arange(one.steps), one.sizes)
    who = f"ranks {one.rank} and {other.rank} of one replica"
    differing = set(step_of[np.flatnonzero(one.keys[:common] != other.keys[:common])].tolist())
    differing |= set(np.flatnonzero(one.sizes[:steps] != other.sizes[:steps]).tolist())
    if differing:
        message = (
            f"{who} get the same samples in another order: they agree in {steps - len(differing):,} of "
            f"{count(steps, 'step')}"
        )
        return failed(_ID, f"{message} ({title})", _ONE_ORDER)
    for name in one.marks.keys() & other.marks.keys() if one.marks != other.marks else ():
        pairs = list(zip(one.marks[name], other.marks[name], strict=False))
        if differing := {int(step_of[at]) for at, (mine, theirs) in enumerate(pairs) if mine != theirs}:
            compared = int(step_of[len(pairs) - 1]) + 1
            fields = sorted(
                n
                for n in one.marks.keys() & other.marks.keys()
                if one.marks[n][: len(pairs)] != other.marks[n][: len(pairs)]
            )
            found = f"they agree in {compared - len(differing):,} of {count(compared, 'step')}"
            message = (
                f"{who} get the same samples with different content in {', '.join(map(repr, fields))}: "
                f"{found} ({title})"
            )
            return failed(_ID, message, SAME_RANDOM_NUMBERS)
    return None
