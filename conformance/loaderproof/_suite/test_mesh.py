"""MESH: tensor, context and pipeline parallelism, where several ranks need the same batches."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from loaderproof._checkers import delivery, mesh, randomness, steps, streams
from loaderproof._checkers.resume import Resumption, each_sample_once
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._harness.controller.job import describe_exception
from loaderproof._history import History
from loaderproof._remote.program import RunSpec
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.mesh import Meshed, Remeshed, world_size
from loaderproof._scenarios.resume import Course, Cut, Unsaved
from loaderproof._suite.cases import assume, expect, requirement


def on(shape: str, **changes: Any) -> Meshed:
    return Meshed(mesh=shape, ranks=world_size(shape), **changes)


def moved(shape: str, to_shape: str, **changes: Any) -> Remeshed:
    return Remeshed(mesh=shape, ranks=world_size(shape), to_mesh=to_shape, **changes)


TENSOR, NEVER_SEEDED = on("dp2xtp2", workers=1), on("dp2xtp2", seed=None)
# With pipeline stages outermost, the ranks of one position are not neighbours.
SEEDED = [TENSOR, on("pp2xdp2"), on("dp3xtp2", size=50, batch_size=4)]
UNSEEDED = [NEVER_SEEDED, on("pp2xdp2", workers=2, seed=None), on("dp1xcp2", workers=1, seed=None)]


def _run(harness: Harness, scenario: Meshed) -> History[Meshed]:
    history = harness.run(scenario)
    enough = all(len(epoch.ids) >= streams.TELLING_LENGTH for epoch in history.epochs)
    assume(enough, "an epoch held too few samples to tell one order from another")
    return history


def _without_mesh(harness: Harness, scenario: Meshed) -> History[Scenario]:
    """The job that one data-parallel group would be alone. Its faults are the subject of other areas."""
    shared = {each.name: getattr(scenario, each.name) for each in fields(Scenario)}
    return harness.run(replace(Scenario(**shared), ranks=len(scenario.positions)))


@requirement("MESH-01", SEEDED + UNSEEDED, quick=[TENSOR, NEVER_SEEDED])
def test_one_position_gets_the_same_samples(harness: Harness, scenario: Meshed) -> None:
    history = _run(harness, scenario)
    expect(mesh.same_samples(history))
    # Ranks that never shuffle agree with no effort.
    if any(streams.new_order_each_epoch(history)):
        shuffles = streams.holds(streams.new_order_each_epoch(_without_mesh(harness, scenario)))
        assume(shuffles, "the loader keeps one order for every epoch even without a mesh")
        expect(streams.new_order_each_epoch(history))


@requirement("MESH-02", SEEDED + UNSEEDED, quick=[TENSOR, NEVER_SEEDED])
def test_positions_divide_the_data(harness: Harness, scenario: Meshed) -> None:
    for group in mesh.data_parallel_groups(harness.run(scenario)):
        for finding in (*delivery.whole_epochs(group), *steps.equal_steps(group)):
            expect(
                [replace(finding, message=f"in a data-parallel group of {scenario.mesh}, {finding.message}")]
            )


def _expect_same_random_numbers(harness: Harness, scenario: Meshed) -> None:
    history = _run(harness, scenario)
    assume(streams.holds(mesh.same_samples(history)), "the ranks of one position get different samples")
    expect(mesh.same_random_numbers(history))
    # One seed for the whole job agrees too, but repeats the augmentation across positions.
    repeats = list(randomness.distinct_random_numbers(mesh.data_parallel_groups(history)[0]))
    if repeats and streams.holds(randomness.distinct_random_numbers(_without_mesh(harness, scenario))):
        expect([replace(repeats[0], message=f"only on a mesh, {repeats[0].message}")])


@requirement("MESH-03", SEEDED, quick=[TENSOR])
def test_one_position_gets_the_same_augmentation(harness: Harness, scenario: Meshed) -> None:
    _expect_same_random_numbers(harness, scenario)


@requirement("MESH-04", UNSEEDED, quick=[NEVER_SEEDED])
def test_augmentation_agrees_with_no_seed(harness: Harness, scenario: Meshed) -> None:
    _expect_same_random_numbers(harness, scenario)


@requirement(
    "MESH-05",
    [moved("dp2xtp2", "pp2xdp2", seed=None), moved("dp3", "dp2xtp2", workers=1)],
    quick=[moved("dp2", "dp1xtp2")],
)
def test_a_state_moves_between_meshes(harness: Harness, scenario: Remeshed) -> None:
    cut = Cut(0, 4)
    saved, run_spec = _job(harness, scenario, Course(save_everywhere=True, until=cut))
    # Of each position, the last rank's state: it must not depend on who saved it.
    states = tuple(cut.file(run_spec.folder, ranks[-1]) for ranks in scenario.positions)
    for event in saved.of(Unsaved):
        if run_spec.folder / event.file in states:
            if event.type == "Unsupported":
                raise Unsupported(event.message)
            assume(
                False, f"the state could not be taken: {describe_exception(event, scenario.ranks).message}"
            )
    assume(all(path.exists() for path in states), "the epoch ended before the state was taken")
    resumed, _ = _job(harness, scenario.changed(), Course(states=states), run_spec.workdir)
    expect(mesh.same_samples(resumed))
    before, after = mesh.data_parallel_groups(saved)[-1], mesh.data_parallel_groups(resumed)[0]
    how = f"resumed on {scenario.to_mesh} from a state taken on {scenario.mesh} {cut}"
    resumption = Resumption(before.scenario, [before.epochs, after.epochs], how)
    tolerance = delivery.stated_tolerance(after.scenario, after.promises)
    expect(each_sample_once(resumption, range(scenario.epochs), scenario.expected_ids, tolerance))


def _job(
    harness: Harness, scenario: Remeshed, course: Course, workdir: Path | None = None
) -> tuple[History[Remeshed], RunSpec]:
    with harness.start(scenario, int(workdir is not None), inputs=course, workdir=workdir) as job:
        history = job.history()
    if history.breakdown:
        raise BrokeDown(scenario, history.breakdown)
    return history, job.run_spec
