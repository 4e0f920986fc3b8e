import pytest

from loaderproof._checkers import delivery, mesh
from loaderproof._suite.test_mesh import on
from tests.checkers.built import history, said, sample

FIRST, SECOND = [[0, 1]], [[2, 3]]


@pytest.mark.parametrize(
    ("shape", "positions"),
    [
        ("dp2xtp2", [[0, 1], [2, 3]]),
        ("pp2xdp2", [[0, 2], [1, 3]]),
        ("pp2xdp2xtp2", [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("dp1xcp2", [[0, 1]]),
    ],
)
def test_positions_follow_the_order_of_a_device_mesh(shape, positions):
    assert on(shape).positions == positions


def test_the_same_batches_are_right_on_one_mesh_and_wrong_on_another():
    epoch = [FIRST, FIRST, SECOND, SECOND]
    assert said(mesh.same_samples(history(epoch, scenario=on("dp2xtp2")))) is None
    message = said(mesh.same_samples(history(epoch, scenario=on("pp2xdp2"))))
    assert "ranks 0 and 2 hold data-parallel position 0 of pp2xdp2, but step 1" in message


def test_a_replica_that_ends_early_differs():
    run = history([FIRST + SECOND, FIRST], scenario=on("dp1xtp2"))
    assert "step 2 gave one 2 and 3, and the other nothing" in said(mesh.same_samples(run))


def test_each_data_parallel_group_must_get_all_the_data():
    run = history([FIRST, FIRST, SECOND, FIRST], scenario=on("dp2xtp2", size=4))
    right, wrong = (said(delivery.whole_epochs(group)) for group in mesh.data_parallel_groups(run))
    assert right is None
    assert "never delivered" in wrong


def test_the_generator_that_differs_between_replicas_is_named():
    def run(numbers):
        return history([[sample(0, random=(1, 2, 3))], [sample(0, random=numbers)]], scenario=on("dp1xtp2"))

    assert said(mesh.same_random_numbers(run((1, 2, 3)))) is None
    assert "from numpy for sample 0" in said(mesh.same_random_numbers(run((1, 9, 3))))
