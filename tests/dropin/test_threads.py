"""`num_threads` overlaps reads, and changes no batch."""

import random
import threading
import warnings
from functools import partial
from itertools import count, islice

import numpy as np
import pytest
import torch
from torch.utils import data as td

from dataloader2 import DataLoader, from_dataset
from tests.dropin import data
from tests.dropin.cases import OF_TORCH, OTHERS, Case
from tests.dropin.test_behaviour import Calling, outcomes
from tests.dropin.test_same_as_torch import assert_same
from tests.reference.helpers import DEADLINE

EXAMPLES, QUICK = 100, 4
BUILDERS = {"DataLoader": DataLoader, "from_dataset": partial(from_dataset, seed=1)}

pytestmark = pytest.mark.filterwarnings("error:.*num_threads has no effect")
either = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@pytest.mark.parametrize(
    "number", [n if n < QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in range(EXAMPLES)]
)
def test_the_batches_are_those_of_torch(number):
    warnings.simplefilter("ignore", UserWarning)
    rng = random.Random(number)
    fixed = {"kind": rng.choice(["indexed", "indexed", "at once"]), "counts": False}
    case = Case.draw(rng, [*OF_TORCH, *OTHERS, "reacting"], **fixed, **{"draws": ()} if number % 3 else {})
    if case.collate and case.workers:  # a rare draw cannot be told from those of a collate_fn beside it
        case = Case(**vars(case) | {"every": 1})
    assert_same(case, number, num_threads=rng.choice([1, 3, 16]))


@either
@pytest.mark.parametrize(("workers", "batch_size"), [(0, 4), (1, 2), (1, None)])
def test_reads_overlap(build, workers, batch_size):
    """With a worker, across batches. Subset's `__getitems__` would read a batch in order."""
    together, reads = threading.Barrier(3, timeout=DEADLINE), count()

    def read(index):
        if 0 < next(reads) <= 3:  # the very first read is alone
            together.wait()
        return index

    loader = build(td.Subset(Calling(read, 12), range(12)), batch_size, num_workers=workers, num_threads=3)
    assert np.ravel(list(loader)).tolist() == list(range(12))


@pytest.mark.parametrize("workers", [0, 2])
def test_from_dataset_gives_the_same_random_numbers_and_takes_the_same_state(workers):
    def build(threads):
        options = {"num_workers": workers, "collate_fn": data.with_noise, "num_threads": threads}
        return from_dataset(range(1500), 100, True, seed=3, **options)

    with build(0) as plain, build(250) as threaded:
        assert data.bits(list(threaded)) == data.bits(list(plain))
        list(islice(batches := iter(plain), 7))
        state, rest = plain.state_dict(), list(batches)
    with build(4) as resumed:
        resumed.load_state_dict(state)
        assert data.bits(list(resumed)) == data.bits(rest)


def in_pairs(index):
    """As when an image and its mask must get the same crop."""
    seed, crops = np.random.randint(2**31), []
    for _ in range(2):
        torch.manual_seed(seed)
        threading.Event().wait(0.0005)
        crops.append(torch.rand(()))
    return crops


@either
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("own", [False, True])
def test_a_dataset_that_takes_random_numbers_is_read_in_order(build, workers, own, recwarn):
    def epoch(threads):
        data.seed_all(0)
        generator = np.random.default_rng(0)
        dataset = Calling((lambda index: generator.random()) if own else in_pairs, 16)
        return data.bits(list(build(dataset, 4, num_workers=workers, num_threads=threads)))

    assert epoch(4) == epoch(0)
    if build is DataLoader or not workers:  # otherwise the worker prints it
        assert len([each for each in recwarn if "num_threads has no effect" in str(each.message)]) == 1


def test_a_retrys_random_number_does_not_end_the_threads():
    retries = [5]

    def read(index):
        if index in retries:
            retries.clear()
            random.random()
        return threading.current_thread() is threading.main_thread()

    before = random.getstate()
    batches = [batch.tolist() for batch in DataLoader(Calling(read, 12), 4, num_threads=2)]
    assert batches == [[False] * 4, [True] * 4, [False] * 4]
    assert random.getstate() == before


@pytest.mark.parametrize("workers", [0, 1])
def test_a_read_that_raises_costs_its_batch(workers):
    dataset = Calling(lambda index: {1: iter(()).__next__, 3: {}.popitem}.get(index, lambda: index)())
    found = outcomes(DataLoader(dataset, None, num_workers=workers, num_threads=4))
    assert found == [0, RuntimeError, 2, KeyError, 4, 5]
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(from_dataset(dataset, None, num_workers=workers, num_threads=4))


def test_a_sampler_that_raises_does_so_after_its_batches():
    class Failing:
        def __iter__(self):
            yield from range(20)
            raise OSError("no more")

    with from_dataset(range(20), None, sampler=Failing(), num_workers=1, num_threads=8) as loader:
        batches = iter(loader)
        assert list(islice(batches, 20)) == list(range(20))
        with pytest.raises(OSError, match="no more"):
            next(batches)


@either
def test_what_threads_cannot_read_is_refused(build):
    with pytest.raises(ValueError, match="can only be read in order"):
        build(data.Streamed(4), num_threads=2)
    with pytest.raises(ValueError, match="num_threads must be a whole number"):
        build(range(4), num_threads=-1)


def test_a_dataset_with_a_state_is_refused():
    with pytest.raises(ValueError, match="order of its reads matters"):
        DataLoader(type("Stateful", (data.Position, data.Indexed), {})(4), num_threads=2)
