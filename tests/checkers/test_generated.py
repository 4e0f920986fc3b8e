"""Drawing, naming and shrinking the setups of `--explore`. No loader runs here."""

from random import Random

import pytest

from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.restarts import Restarts
from loaderproof._session.lookup import case_with, split_case_id
from loaderproof._suite.generated.cases import EXPLORED, generated_case, requirements_of
from loaderproof._suite.generated.drawing import draw
from loaderproof._suite.generated.shrinking import shrink
from loaderproof._util.errors import UsageError

JOBS = [draw(Random(f"1 {number}")) for number in range(300)]


def test_the_setups_cover_every_dimension_and_requirement():
    assert {job.ranks for job in JOBS} == set(range(1, 9))
    assert {job.workers for job in JOBS} == set(range(9))
    assert {id for job in JOBS for id in requirements_of(job)} == set(EXPLORED)
    for stretched in (
        lambda job: job.size > 100_000,
        lambda job: job.batch_size == 1024,
        lambda job: job.epochs == 20,
        lambda job: 1 < job.nodes < job.ranks,
        lambda job: job.ranks * job.workers > 32,
        lambda job: job.seed == 0,
        lambda job: (job.seed or 0) > 2**62,
        lambda job: job.feature == "endless",
        lambda job: isinstance(job, Restarts) and job.resizes and len(job.sequence) > 1,
    ):
        assert any(map(stretched, JOBS))


def test_an_id_gives_its_case_again():
    for case in (generated_case(id, job) for job in JOBS for id in requirements_of(job)[:1]):
        assert case_with(*split_case_id(case.selector)) is case


@pytest.mark.parametrize(
    ("id", "words"),
    [
        ("SHARD-01[ranks=5000", "ranks must be from 1 to 8"),
        ("SHARD-01[ranks=none", "ranks must be from 1 to 8"),
        ("SHARD-01[ranks=3,nodes=2", "nodes must divide ranks"),
        ("SHARD-01[size=9", "decides nothing about SHARD-01"),
        ("CORE-01[launcher=spawn", "no param of a generated case"),
        ("CORE-01[size=-1", "no param of a generated case"),
        ("CORE-01[filter=most", "filter must be one of"),
        ("CKPT-01[stops=soon", "is no stop"),
        ("CKPT-01[stops=0:23", "may never come to the stop 0:23"),
        ("ELASTIC-03[stops=0:2@0x1", "beyond the bounds"),
    ],
)
def test_a_wrong_id_is_refused_with_the_cause(id, words):
    with pytest.raises(UsageError, match=words):
        case_with(*split_case_id(f"{id},generated=true]"))


LARGE = {
    "size": 100_003,
    "ranks": 6,
    "nodes": 3,
    "workers": 5,
    "batch_size": 100,
    "shuffle": True,
    "epochs": 20,
}


@pytest.mark.parametrize(
    ("job", "fails", "smallest"),
    [
        (Scenario(**LARGE), lambda job: job.size > 2**16, Scenario(size=65_537, epochs=1)),
        (Scenario(**LARGE), lambda job: job.size >= 12_345, Scenario(size=12_345, epochs=1)),
        (Scenario(**LARGE), lambda job: job.nodes > 1, Scenario(size=0, ranks=2, nodes=2, epochs=1)),
        (
            Scenario(**LARGE),
            lambda job: job.workers == 5 and job.epochs > 16,
            Scenario(size=0, workers=5, epochs=17),
        ),
        (Scenario(seed=2**62 + 1), lambda job: job.seed >= 2**32, Scenario(size=0, epochs=1, seed=2**32)),
        (
            Restarts(**LARGE, stops="3:100+12:9@2x1+15:end"),
            lambda job: any(stop.cut.epoch > 9 and stop.cut.steps for stop in job.sequence),
            Restarts(size=3, epochs=11, stops="10:1"),
        ),
    ],
)
def test_shrinking_keeps_only_what_the_fault_needs(job, fails, smallest):
    assert shrink(job, lambda job: bool(requirements_of(job)) and fails(job)) == smallest
