"""The same batches, and the same generators after every step, as with torch's DataLoader.

`tox -e dataloader` runs all 2,000 examples. Each follows from its number alone.
"""

import inspect
import multiprocessing
import random
import sys
from functools import partial

import pytest
import torch.utils.data

from dataloader2 import DataLoader
from tests.dropin import data
from tests.dropin.cases import OF_TORCH, OTHERS, Case, announce, sampler_of, step

EXAMPLES, QUICK = 2000, 20
# A spawned worker takes seconds to import torch. A fork server does that once, and is sent the same pickles.
START_METHODS = dict.fromkeys(range(QUICK, EXAMPLES, 20), "forkserver") | dict.fromkeys(
    range(200, EXAMPLES, 400), "spawn"
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def short_stacks(monkeypatch):
    """In every worker, `torch.manual_seed` formats the whole stack for each kind of device."""
    monkeypatch.setattr(sys, "tracebacklimit", 4, raising=False)


def train(case, loader_class, loop_seed):
    """Three epochs of a loop that draws random numbers, changes things and may leave early."""
    loop, seen = random.Random(loop_seed), []
    data.seed_all(loop_seed)
    loader = case.build(loader_class)
    # Once a worker's stream has ended, how far torch's other workers read ahead depends on their speed.
    may_leave = not (case.iterable and case.persistent and case.workers > 1) or (
        case.split == "even" and case.size >= case.workers * case.batch_size * 12 and case.fails_at is None
    )
    for epoch in range(3):
        announce(loader, epoch)
        limit = loop.choice([0, 1, 2, 4]) if loop.randrange(4) == 0 and may_leave else 1000
        batches = iter(loader)
        for number in range(limit):
            for name in loop.sample(list(data.DRAWS), loop.randrange(2)):
                data.DRAWS[name]()
            if loader.generator is not None and loop.randrange(3) == 0:
                seen.append(torch.rand((), generator=loader.generator).item())
            if isinstance(sampler := sampler_of(loader), data.Reacting):
                sampler.loss = loop.randrange(100)
            if isinstance(loader, DataLoader) and number % 5 == 2:
                loader.state_dict()
            seen += [batch := step(batches), hash(data.generators())]
            if batch is None:
                break
        seen += [data.generators(), loader.generator and loader.generator.get_state().tolist()]
        if case.kind != "pipe":
            loader.dataset.version += 1
        # An error leaves torch's iterator to the collector, under which it waits 5 s for each worker.
        if case.workers and not isinstance(loader, DataLoader) and (epoch == 2 or not case.persistent):
            batches._shutdown_workers()
    return seen


def assert_same(case, loop_seed, **only_ours):
    theirs = train(case, torch.utils.data.DataLoader, loop_seed)
    ours = train(case, partial(DataLoader, **only_ours), loop_seed)
    for place, (expected, found) in enumerate(zip(theirs, ours, strict=False)):
        assert found == expected, f"observation {place} of {case}"
    assert len(ours) == len(theirs), case


@pytest.mark.parametrize(
    "number", [n if n < QUICK else pytest.param(n, marks=pytest.mark.exhaustive) for n in range(EXAMPLES)]
)
def test_example(number):
    if (method := START_METHODS.get(number)) == "forkserver":
        multiprocessing.set_forkserver_preload(["pytest", "dataloader2", data.__name__])
    fixed = {"start_method": method, "workers": 2, "in_order": True, "persistent": number % 3 > 0}
    case = Case.draw(
        random.Random(number), [*OF_TORCH, *OTHERS, "shuffle", "reacting"], **fixed if method else {}
    )
    assert_same(case, number)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            Case(size=9000, batch_size=256, workers=1, generator=True), marks=pytest.mark.exhaustive
        ),
        Case(size=24, sampler="reacting"),
        Case(size=24, sampler="drawing", persistent=True, draws=("gauss", "normal"), counts=True),
        Case(size=72, kind="stream", persistent=True, draws=("torch",), counts=True),
        Case(payload="channels last", batching="none"),
        Case(payload="mixed types"),
        Case(kind="own iterator", workers=0),
    ],
)
def test_corner(case):
    assert_same(case, 3)


def test_the_signature_is_that_of_torch():
    assert issubclass(DataLoader, torch.utils.data.DataLoader)
    *shared, added = inspect.signature(DataLoader).parameters.values()
    assert shared == list(inspect.signature(torch.utils.data.DataLoader).parameters.values())
    assert (added.name, added.kind) == ("num_threads", added.KEYWORD_ONLY)
