"""Made-up results, for tests only."""

import random
from datetime import UTC, datetime, timedelta

from loaderproof_reports._analysis.questions import QUESTIONS
from loaderproof_reports._formats import benchmarks as bench
from loaderproof_reports._formats.benchmarks import BenchmarkResult, Measurement
from loaderproof_reports._formats.conformance import (
    CaseResult,
    ConformanceResult,
    Implementation,
    RequirementInfo,
)
from loaderproof_reports._formats.machine import Machine

REQUIREMENTS = [
    RequirementInfo(id="CORE-01", level="must", profile="core", title="delivers every sample once"),
    RequirementInfo(id="CORE-02", level="must", profile="core", title="keeps the source's order"),
    RequirementInfo(
        id="SHARD-02",
        level="must",
        profile="distributed",
        title="splits evenly",
        effect="The model never sees some samples.",
    ),
    RequirementInfo(id="SHARD-05", level="should", profile="distributed", title="has an evaluation mode"),
]


def start_of(number):
    return datetime(2025, 1, 1, 2, tzinfo=UTC) + timedelta(days=number)


def case(requirement, outcome="pass", params=None, **fields):
    suffix = ",".join(f"{key}={value}" for key, value in (params or {}).items())
    name = f"{requirement}[{suffix}]" if suffix else requirement
    return CaseResult(id=name, requirement=requirement, outcome=outcome, params=params or {}, **fields)


def checked(*cases, name="mine", version="1.0", day=0, fill=True, **fields):
    """A result with those cases, and a passing one for each requirement that they leave out."""
    covered = {given.requirement for given in cases}
    passing = [case(r.id) for r in REQUIREMENTS if fill and r.id not in covered]
    return ConformanceResult(
        implementation=Implementation(name=name, version=version),
        started=start_of(day),
        requirements=REQUIREMENTS,
        cases=[*cases, *passing],
        **fields,
    )


def whole(*cases, unsupported=(), **fields):
    """A result with every requirement that a question rests on. Those that `cases` leave out pass."""
    ids = [rule.requirement for question in QUESTIONS for rule in question.rules]
    rest = [
        case(id, "unsupported", message="no state") if id.startswith(tuple(unsupported)) else case(id)
        for id in ids
        if id not in {given.requirement for given in cases}
    ]
    result = checked(fill=False, largest_job={"ranks": 4, "samples": 1000}, **fields)
    result.requirements = [
        RequirementInfo(id=id, level="must", profile="all", title="is right") for id in ids
    ]
    result.cases = [*cases, *rest]
    return result


def audited():
    ranks = [{"rank": rank, "delivered": 48, "repeated": 24} for rank in (0, 1)]
    summary = {
        "conclusion": "job fails SHARD-02.",
        "findings": [{"requirement": "SHARD-02", "message": "rank 1 repeats rank 0", "fix": "split by rank"}],
        "covered": "96 samples",
        "unchecked": ["SEED-03: one epoch"],
        "outside": [],
        "epochs": [{"title": "epoch 0", "world_size": 2, "ranks": ranks, "lost": 24, "repeated": 24}],
    }
    return checked(lost_samples(), name="job", version="", audit_summary=summary)


def lost_samples(**fields):
    return case(
        "SHARD-02",
        "fail",
        {"size": 8, "world_size": 2, "workers": 3},
        message="8 samples divide evenly over 2 ranks, but 6 and 7 were never delivered",
        evidence={"shares": {"rank 0": [0, 2, 4], "rank 1": [1, 3, 5, 4]}, "lost": [6, 7], "repeated": [4]},
        rerun=["loaderproof", "check", "--impl", "my loader", "--only", "SHARD-02"],
        **fields,
    )


def timed(
    rates,
    *,
    day=0,
    machine="host-a",
    noise=0.0,
    rounds=7,
    workloads=("tokens",),
    workers=(2,),
    every_metric=False,
    **fields,
):
    """A run in which each `name` or `name/variant` of `rates` has that throughput at two workers."""
    rng = random.Random(f"{day} {machine}")
    measurements = []
    for workload in workloads:
        for count in workers:
            for who, rate in rates.items():
                name, _, variant = who.partition("/")
                typical = {bench.SAMPLES_PER_SECOND: rate * max(count, 0.8) / 2}
                if every_metric:
                    typical = dict.fromkeys(bench.METRICS, 16 / rate) | typical
                    typical |= {bench.NEXT_P99: 200 / rate, bench.PEAK_PSS: 400 + 50 * count}
                measurements.append(
                    Measurement(
                        implementation=name,
                        version="1.0",
                        variant="ceiling" if name == bench.CEILING else variant or "default",
                        workload=workload,
                        workers=count,
                        batch_size=16,
                        rounds={
                            metric: [value * rng.lognormvariate(0, noise) for _ in range(rounds)]
                            for metric, value in typical.items()
                        },
                    )
                )
    host = Machine(id=machine, cpu="Some CPU", cores=2, memory_gb=8, platform="Linux", python="3.11.7")
    return BenchmarkResult(
        run=f"run-{day}", started=start_of(day), machine=host, measurements=measurements, **fields
    )


def save(folder, *results):
    for at, result in enumerate(results):
        if isinstance(result, BenchmarkResult):
            result.save(folder / f"{result.machine.id}-{result.run}")
        else:
            result.write(folder / f"{at}.conformance.json")
    return folder
