"""Weights, mixtures and packed text, on audit data that is built by hand."""

import random
from dataclasses import replace

import numpy as np
import pytest

from loaderproof._audit.data import AuditData, Epoch, Tokens
from loaderproof._audit.options import Options
from loaderproof._remote.audit.identity.tokens import TokenRuns
from tests.audit.built import STREAM, failures, rank_epoch, shuffled, verdicts

ONE_WORKER = replace(STREAM, workers=1)
SOURCE = 1000


def mixed(sources, share, seed, size=400, block=1):
    rng, ids = random.Random(seed), []
    while len(ids) < size:
        source = sources[rng.random() < share]
        ids += [next(source) for _ in range(block)]
    return ids


def laps(number, seed, size=40, reshuffled=True):
    for lap in range(1000):
        yield from (number * SOURCE + id for id in shuffled(range(size), f"{seed} {lap * reshuffled}"))


def mixture(alone, *ranks):
    def labelled(ids, rank=0):
        return rank_epoch(
            ids, rank, ONE_WORKER, ended=False, marks={"source": [(8, id // SOURCE) for id in ids]}
        )

    epoch = Epoch("epoch 0", [labelled(ids, rank) for rank, ids in enumerate(ranks)], len(ranks))
    return AuditData(
        runs=[[epoch]], baseline=labelled(alone), options=Options(with_replacement=True, max_batches=100)
    )


def reading(seed, share=0.3, block=1, source_seed=None, **more):
    return mixed(
        [laps(n, source_seed(n) if source_seed else (seed, n), **more) for n in (0, 1)],
        share,
        seed,
        block=block,
    )


@pytest.mark.parametrize("block", [1, 4, 20])
def test_no_right_mixture_is_accused(block):
    for seed in range(0, 60, 3):
        assert failures(mixture(*(reading(seed + at, block=block) for at in range(3)))) == set()


def test_shares_that_change_with_the_ranks():
    found = verdicts(mixture(reading(0, 0.5), reading(1, 0.2), reading(2, 0.2)))["DATA-04"]
    assert (found.outcome, "whose 'source' is 1" in found.message) == ("fail", True)


@pytest.mark.parametrize(
    ("read", "words"),
    [
        (lambda seed: reading(seed, reshuffled=False), "in the same shuffled order after every 40"),
        (
            lambda seed: reading(seed, source_seed=lambda n: n),
            "rank 0 and rank 1 read the samples whose 'source'",
        ),
        (lambda seed: reading(seed, source_seed=lambda n: seed), "come in the same shuffled order as"),
    ],
)
def test_a_source_that_replays(read, words):
    made = mixture(read(0), read(1), read(2))
    assert failures(made) == {"DATA-05"}
    assert words in verdicts(made)["DATA-05"].message


@pytest.mark.parametrize(
    ("seed", "expected"), [(lambda worker: worker, set()), (lambda worker: 0, {"SEED-08"})]
)
def test_workers_that_choose_sources_alike(seed, expected):
    own = [
        mixed(
            [iter(shuffled(range(n * SOURCE + w, n * SOURCE + 400, 2), f"{n}{w}")) for n in (0, 1)],
            0.3,
            seed(w),
            100,
        )
        for w in (0, 1)
    ]
    ids = [id for start in range(0, 100, 4) for stream in own for id in stream[start : start + 4]]
    each = rank_epoch(ids, traits=STREAM, marks={"source": [(8, id // SOURCE) for id in ids]})
    assert failures(AuditData(runs=[[Epoch("epoch 0", [each], 1)]])) == expected


@pytest.mark.parametrize(
    ("second", "expected"),
    [(lambda seed: seed, {"DATA-05"}), (lambda seed: (seed, "another"), set())],
    ids=["one seed", "two seeds"],
)
def test_a_source_that_is_listed_twice(second, expected):
    def read(seed):
        twice = mixed([laps(1, seed, 150), laps(1, second(seed), 150)], 0.4, seed)
        return mixed([laps(0, seed, 900), iter(twice)], 0.5, -seed - 1)

    assert failures(mixture(read(0), read(1), read(2))) == expected


def test_samples_that_are_repeated_for_augmentation_replay_nothing():
    ranks = ([id for id in reading(seed)[:200] for _ in "ab"] for seed in range(3))
    assert failures(mixture(*ranks)) == set()


BOILERPLATE = list(range(2000, 2060))
DOCUMENTS = [
    random.Random(n).choices(range(1, 999), k=30 + n % 90) + BOILERPLATE * (n % 10 == 0) + [0]
    for n in range(400)
]
TOKENS = sum(map(len, DOCUMENTS))


def packed(documents, rank=0):
    tokens = np.concatenate(documents)
    follow, batches = TokenRuns("."), tokens[: len(tokens) // 256 * 256].reshape(-1, 4, 64)[: 10**6]
    counts, runs = zip(*map(follow, batches), strict=True)
    followed = Tokens(
        np.array(counts), np.concatenate(runs).astype(np.int64), np.array(list(map(len, runs))), follow.stride
    )
    return rank_epoch(
        [hash(row.tobytes()) for row in batches.reshape(-1, 64)],
        rank,
        ONE_WORKER,
        tokens=followed,
        by="content",
    )


@pytest.mark.parametrize("recorded", [None, "job"])
@pytest.mark.parametrize(
    ("shard", "expected"),
    [
        (lambda rank: shuffled(DOCUMENTS, 0)[rank::2], set()),
        (lambda rank: shuffled(DOCUMENTS, rank), {"SHARD-01 repeated-tokens"}),
        (
            lambda rank: shuffled(DOCUMENTS, rank)[rank::2],
            {"SHARD-01 repeated-tokens", "SHARD-01 lost-tokens"},
        ),
        (lambda rank: [document[:64] for document in DOCUMENTS[rank::2]], {"SHARD-01 lost-tokens"}),
        (
            lambda rank: (DOCUMENTS[:100] * 4)[::-1][200 * rank : 200 * rank + 200],
            {"CORE-01 repeated-tokens", "SHARD-01 lost-tokens"},
        ),
    ],
    ids=[
        "right, though the text repeats itself",
        "unsharded",
        "a seed for each rank",
        "cut",
        "one chunk again and again",
    ],
)
def test_tokens_in_packed_rows(shard, expected, recorded):
    epoch = Epoch("epoch 0", [packed(shard(rank), rank) for rank in (0, 1)], 2)
    baseline = (
        None
        if recorded
        else packed(shard(0) + shard(1) if "CORE-01 repeated-tokens" in expected else DOCUMENTS)
    )
    made = AuditData(
        runs=[[epoch]],
        baseline=baseline,
        identified=False,
        recorded=recorded,
        options=Options(samples=TOKENS),
    )
    assert failures(made) - {"SHARD-03"} == expected
