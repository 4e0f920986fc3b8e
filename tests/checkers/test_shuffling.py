import numpy as np
import pytest

from loaderproof import Promises
from loaderproof._checkers.shuffling import mixes_well
from tests.checkers.built import history, said

SIZE = 2400


def through_a_buffer(buffer, seed):
    random, held, order = np.random.default_rng(seed), list(range(buffer)), []
    for id, place in zip(range(buffer, SIZE), random.integers(buffer, size=SIZE), strict=False):
        order.append(held[place])
        held[place] = id
    return order + random.permutation(held).tolist()


def verdict(*orders, stated=None):
    return said(
        mixes_well(
            history(*([order] for order in orders), size=SIZE, promises=Promises(shuffle_buffer=stated))
        )
    )


@pytest.mark.parametrize("buffer", [2, 16, 100, 1000, SIZE])
def test_a_buffer_is_held_to_its_stated_size(buffer):
    assert verdict(*(through_a_buffer(buffer, seed) for seed in range(8)), stated=buffer) is None


def test_a_smaller_buffer_than_is_stated_fails():
    assert "no shuffle buffer, so a whole shuffle" in verdict(through_a_buffer(100, 0))
    assert "a shuffle buffer of 1,000" in verdict(through_a_buffer(50, 0), stated=1000)


def test_a_batch_may_be_sorted():
    batches = np.sort(np.reshape(through_a_buffer(SIZE, 0), (-1, 100))).tolist()
    assert said(mixes_well(history([batches], size=SIZE))) is None


def test_an_epoch_must_not_keep_the_neighbours_of_the_one_before():
    order = through_a_buffer(SIZE, 0)
    assert "lay only 1 apart in the epoch before" in verdict(order, order[::-1])
