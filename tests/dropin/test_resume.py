"""A resumed loader goes on as the one that was saved did."""

import random

import pytest
import torch

from dataloader2 import DataLoader
from tests.dropin import data
from tests.dropin.cases import OF_TORCH, OTHERS, Case, announce, step, through_a_file

EXAMPLES, QUICK = 600, 12

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def walk(loader, first_epoch, loop_draws):
    """Yields at every place where a state can be taken: the epoch to go on with, and the last step."""
    yield first_epoch, None
    for epoch in range(first_epoch, 3):
        announce(loader, epoch)
        batches = iter(loader)
        yield epoch, None
        while (batch := step(batches)) is not None:
            yield epoch, (epoch, batch, torch.rand(()).item() if loop_draws else None)
        yield epoch + 1, None


def assert_resumes(case, rng, restores_globals):
    data.seed_all(1)
    loader, points = case.build(DataLoader), []
    for epoch, seen in walk(loader, 0, restores_globals):
        globals_ = random.getstate(), data.np.random.get_state(), torch.get_rng_state()
        points.append((epoch, seen, loader.state_dict(), globals_))
    cut = rng.randrange(len(points))
    expected = [seen for _, seen, *_ in points[cut + 1 :] if seen]
    epoch, _, state, globals_ = points[cut]
    found = []
    for stop in (rng.randrange(8), None):  # the second job is saved and resumed in its turn
        data.seed_all(rng.randrange(2, 1000))
        loader = case.build(DataLoader, generator_seed=rng.randrange(6, 1000))
        loader.load_state_dict(through_a_file(state))
        if restores_globals:
            random.setstate(globals_[0])
            data.np.random.set_state(globals_[1])
            torch.set_rng_state(globals_[2])
        for number, (epoch, seen) in enumerate(walk(loader, epoch, restores_globals)):  # noqa: B007, B020
            found += [seen] if seen else []
            if number == stop:
                break
        state = loader.state_dict()
        globals_ = random.getstate(), data.np.random.get_state(), torch.get_rng_state()
    assert found == expected, f"point {cut} of {case}"


@pytest.mark.parametrize(
    "number", [n if n < QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in range(EXAMPLES)]
)
def test_example(number):
    """With other global seeds; or with a loop that draws, and that restores the global generators itself."""
    rng = random.Random(number)
    case = Case.draw(rng, OF_TORCH + OTHERS, counts=False)
    shares_the_generator = case.sampler == "drawing" or (case.iterable and not case.workers)
    # Without workers, such a sampler and the samples that a resume skips take turns at one generator.
    if case.sampler == "drawing" and not case.workers:
        case = Case(**vars(case) | {"draws": (), "collate": None})
    assert_resumes(case, rng, restores_globals=number % 2 and not shares_the_generator)


class Shuffled(torch.utils.data.IterableDataset):
    """Every worker makes the same shuffle, and takes its share of it."""

    def __iter__(self):
        worker, ids = torch.utils.data.get_worker_info(), list(range(24))
        random.shuffle(ids)
        return iter(ids[worker.id :: worker.num_workers])


def seed_alike(worker):
    random.seed(0)


@pytest.mark.parametrize("steps", [1, 2])
def test_a_resumed_epoch_is_saved_before_each_persistent_worker_has_delivered(steps):
    def build(state=None):
        loader = DataLoader(
            Shuffled(), None, num_workers=3, persistent_workers=True, worker_init_fn=seed_alike
        )
        if state:
            loader.load_state_dict(through_a_file(state))
        return loader

    first = build()
    list(first)
    second = build(first.state_dict())
    batches = iter(second)
    found = [next(batches) for _ in range(steps)]
    found += build(second.state_dict())

    assert sorted(found) == list(range(24))
    assert found == list(first)
