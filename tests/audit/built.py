"""Studies that are built by hand."""

import random

import numpy as np

from loaderproof._audit.judges import judge
from loaderproof._audit.options import Options
from loaderproof._audit.study import Epoch, Pass, Study
from loaderproof._audit.traits import Traits

INDEXED = Traits(indexed=True, batched=True, batch_size=4, workers=2)
STREAM = Traits(batched=True, batch_size=4, workers=2)


def shuffled(ids, seed):
    return random.Random(seed).sample(list(ids), len(ids))


def one_pass(ids, rank=0, traits=INDEXED, **fields):
    size = traits.batch_size or 4
    sizes = [min(size, len(ids) - start) for start in range(0, len(ids), size)]
    keys = np.array(ids, np.int64)
    return Pass(rank=rank, keys=keys, sizes=np.array(sizes, np.int64), traits=traits, **fields)


def epoch(*shares, number=0, traits=INDEXED, **fields):
    passes = [one_pass(list(share), rank, traits, **fields) for rank, share in enumerate(shares)]
    return Epoch(f"epoch {number}", passes, len(shares))


def study(*shares, data=None, traits=INDEXED, options=None, ended=True, length=None, **fields):
    """Two runs of two epochs that all look like this. `data` is what one rank delivers."""
    runs = [
        [epoch(*shares, number=n, traits=traits, ended=ended, length=length) for n in (0, 1)] for _ in "ab"
    ]
    baseline = None if data is None else one_pass(list(data), traits=INDEXED, ended=ended)
    return Study(**{"runs": runs, "baseline": baseline, "options": Options(**options or {})} | fields)


def verdicts(study):
    return {" ".join(filter(None, [each.requirement, each.check])): each for each in judge(study)}


def failures(study):
    return {name for name, verdict in verdicts(study).items() if verdict.outcome == "fail"}


def outcome(study, name):
    return verdicts(study)[name].outcome
