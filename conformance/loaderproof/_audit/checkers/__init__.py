"""Pure functions from audit data to verdicts, under the ids of the suite."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from loaderproof._audit.checkers import (
    datasets,
    evaluation,
    loop,
    loss,
    mixtures,
    order,
    randomness,
    repeats,
    replicas,
    restarts,
    resumes,
    steps,
    tokens,
)
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import AuditData, Epoch
from loaderproof._spec.audit import ALL_REQUIREMENTS

__all__ = ["Verdict", "check", "ranks_disagree"]

_OF_SHARDS = ("SHARD-01", "SHARD-11", "SEED-06")
_OF_AGREEMENT = ("SHARD-01", "SEED-06", "DATA-01", "DATA-03")
_BY_HASH = (
    "the fault goes when all ranks hash strings alike, so it comes from hash() of a string or from the order "
    "of a set, which differ in each Python process. Sort the set, and shard or seed by a position or by "
    "zlib.crc32"
)


def check(data: AuditData) -> list[Verdict]:
    if data.shortage:
        return [unchecked("CORE-01", data.shortage)]
    verdicts = _breakdown(data) or _delivery(data)
    if data.evaluation or data.options.evaluation:
        verdicts = evaluation.excused(data, verdicts)
    ids = list(ALL_REQUIREMENTS)
    return sorted(verdicts, key=lambda verdict: ids.index(verdict.requirement))


def _breakdown(data: AuditData) -> list[Verdict]:
    """One crash is one finding."""
    if (breakdown := data.breakdown) is None:
        return []
    first = "SHARD-01" if data.world_size > 1 else "CORE-01"
    fix = "see the traceback below"
    if breakdown.kind == "hung":
        fix = "see the stacks below; if the loader is merely slow, raise --timeout-scale"
    elif breakdown.kind == "died":
        fix = "see the output below; SIGKILL usually means that memory ran out"
    return [failed("CORE-04" if breakdown.epoch else first, breakdown.message, fix, breakdown.evidence)]


def _delivery(data: AuditData) -> list[Verdict]:
    if not any(each.steps for each in data.rank_epochs) and not (data.baseline and data.baseline.steps):
        return [unchecked("CORE-01", "the loader delivered no batch")]
    again, runs = steps.whole_again(data)
    data = replace(data, runs=runs)
    samples = Samples(data)
    restarted, counted = restarts.check(samples)
    found = {(each.requirement, each.check): each for each in (*again, *_of_epochs(samples, counted))}
    for later in _in_further_epochs(data):
        if (earlier := found.get(key := (later.requirement, later.check))) is None or not earlier.failed:
            found[key] = later
    verdicts = [*found.values(), *_on_other_nodes(samples, list(found.values())), *restarted]
    for checker in (order, randomness, evaluation, mixtures, resumes):
        verdicts += checker.check(samples)
    for verdict in loop.check(samples):
        # Its passes are not the epochs that the job trains on, so their order would name a wrong fix.
        echoes = ("SEED-03", *{each.requirement for each in restarted}) if verdict.failed else ()
        verdicts = [*(each for each in verdicts if each.requirement not in echoes), verdict]
    verdicts += [replace(unchecked(id, why), check="omitted") for id, why in data.omitted.items()]
    return _without_echoes(_by_hash(data, verdicts))


def ranks_disagree(data: AuditData) -> bool:
    """Whether there is a fault of the kind that ranks have if each hashes strings in its own way."""
    found = _of_epochs(Samples(data))
    return any(each.failed and each.requirement in _OF_AGREEMENT for each in found)


def _by_hash(data: AuditData, verdicts: list[Verdict]) -> list[Verdict]:
    epochs = list(data.hashed_alike)
    if len(epochs) < len(data.runs[0]) or ranks_disagree(replace(data, runs=[epochs])):
        return verdicts
    return [
        replace(each, fix=_BY_HASH)
        if each.failed and each.requirement in (*_OF_AGREEMENT, "SEED-01")
        else each
        for each in verdicts
        if each.requirement != "SEED-06"
    ]


def _of_epochs(samples: Samples, counted: Sequence[Epoch] = ()) -> list[Verdict]:
    """What holds for each epoch by itself. `counted` are those that restarts have made whole."""
    data = samples.data
    by_tokens = list(tokens.check(samples, counted))
    rows = Samples(replace(data, options=replace(data.options, samples=None))) if by_tokens else samples
    by_rows = [*repeats.check(rows), *loss.check(rows)]
    if by_tokens and not data.identified:  # a packed row is no sample
        quiet = not any(verdict.failed for verdict in by_tokens)
        by_rows = [
            each
            for each in by_rows
            if each.requirement == "SHARD-11" or (quiet and each.failed and each.check == "repeats")
        ]
    verdicts = [*by_tokens, *by_rows, *steps.equal_steps(data), *steps.true_length(data)]
    return [*verdicts, *datasets.check(samples), *replicas.check(samples)]


def _in_further_epochs(data: AuditData) -> Iterator[Verdict]:
    """Only findings count. Another seed may choose other samples than the run on one rank had."""
    if not data.further:
        return
    again, runs = steps.whole_again(replace(data, runs=data.further))
    samples = Samples(replace(data, runs=runs))
    comparable = data.stride or data.options.samples or all(map(samples.comparable, samples.data.epochs))
    for verdict in (*again, *_of_epochs(samples)):
        if verdict.failed and (comparable or verdict.check != "loss"):
            yield verdict


def _on_other_nodes(samples: Samples, usual: list[Verdict]) -> Iterator[Verdict]:
    """A fault that one node does not have comes from what differs between nodes."""
    data = samples.data
    if (epoch := data.other_nodes) is None:
        return
    other = _of_epochs(Samples(replace(data, runs=[[epoch]])))
    one, several = (other, usual) if (data.options.nodes or 1) > 1 else (usual, other)
    if any(verdict.failed for verdict in one):
        return
    if faults := [verdict for verdict in several if verdict.failed]:
        fault = next((verdict for verdict in faults if verdict.check.startswith("repeat")), faults[0])
        message = f"on several nodes, but not on one, {fault.message.removeprefix(repeats.SAME_SHARD)}"
        yield replace(failed("SHARD-01", message, repeats.BY_NODE, fault.evidence), check="nodes")
    else:
        yield replace(passed("SHARD-01", "it is as right on several nodes as on one"), check="nodes")


def _without_echoes(verdicts: list[Verdict]) -> list[Verdict]:
    """A finding that only follows from another must not name a fix of its own."""
    faults = {(verdict.requirement, verdict.check): verdict for verdict in verdicts if verdict.failed}
    if cause := faults.get(("SHARD-01", "nodes")):
        echoes = [each for each in faults.values() if each.requirement in _OF_SHARDS]
    elif cause := next((each for each in faults.values() if each.check.endswith("later-epochs")), None):
        echoes = [each for each in faults.values() if each.check == "loss" or each.requirement == "CORE-04"]
    elif cause := next((each for each in faults.values() if each.check.startswith("start-")), None):
        start = f"({cause.check.replace('-', ' ')}, "
        echoes = [
            each for each in faults.values() if each.requirement in _OF_SHARDS and start in each.message
        ]
    else:
        return verdicts
    return [
        replace(each, fix=cause.fix) if each in echoes else each
        for each in verdicts
        if not (each in echoes and each.requirement == "SEED-06")
    ]
