"""Audit data that are built by hand."""

import random

import numpy as np

from loaderproof._audit.checkers import check
from loaderproof._audit.data import AuditData, Epoch, RecordedEpoch
from loaderproof._audit.options import Options
from loaderproof._history.traits import Traits

INDEXED = Traits(indexed=True, batched=True, batch_size=4, workers=2)
STREAM = Traits(batched=True, batch_size=4, workers=2)


def shuffled(ids, seed):
    return random.Random(seed).sample(list(ids), len(ids))


def rank_epoch(ids, rank=0, traits=INDEXED, **fields):
    size = traits.batch_size or 4
    sizes = [min(size, len(ids) - start) for start in range(0, len(ids), size)]
    keys = np.array(ids, np.int64)
    return RecordedEpoch(rank=rank, keys=keys, sizes=np.array(sizes, np.int64), traits=traits, **fields)


def epoch(*shards, number=0, traits=INDEXED, **fields):
    passes = [rank_epoch(list(share), rank, traits, **fields) for rank, share in enumerate(shards)]
    return Epoch(f"epoch {number}", passes, len(shards))


def audit_data(*shards, data=None, traits=INDEXED, options=None, ended=True, length=None, **fields):
    """Two runs of two epochs that all look like this. `data` is what one rank delivers."""
    runs = [
        [epoch(*shards, number=n, traits=traits, ended=ended, length=length) for n in (0, 1)] for _ in "ab"
    ]
    baseline = None if data is None else rank_epoch(list(data), traits=INDEXED, ended=ended)
    return AuditData(**{"runs": runs, "baseline": baseline, "options": Options(**options or {})} | fields)


def verdicts(audit_data):
    return {" ".join(filter(None, [each.requirement, each.check])): each for each in check(audit_data)}


def failures(audit_data):
    return {name for name, verdict in verdicts(audit_data).items() if verdict.outcome == "fail"}


def outcome(audit_data, name):
    return verdicts(audit_data)[name].outcome
