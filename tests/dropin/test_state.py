"""States of the user's own, other numbers of ranks and workers, and what is refused."""

import copy
import multiprocessing
import pickle
import random
import re
import time
import warnings
import zlib
from collections import Counter
from itertools import count, islice

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DistributedSampler

from dataloader2 import DataLoader
from dataloader2.error import StateError
from tests.dropin import data
from tests.dropin.cases import OF_TORCH, Case, through_a_file
from tests.reference.helpers import on_ranks, quick

pytestmark = pytest.mark.filterwarnings("error")


def ids(batches):
    return [number for batch in batches for number in data.ids_of(batch)]


def cut(loader, steps):
    """The ids before a state, the state, and the ids after it."""
    before = ids(islice(batches := iter(loader), steps))
    return before, loader.state_dict(), ids(batches)


def resumed(loader, state):
    data.seed_all(99)
    loader.load_state_dict(state)
    return loader


class Logged:
    """A collate_fn that writes down which samples were loaded, in any process."""

    def __init__(self, path):
        self.path = path

    def __call__(self, samples):
        with self.path.open("a") as file:
            file.writelines(f"{sample['id']}\n" for sample in samples)
        return torch.utils.data.default_collate(samples)

    def loaded(self):
        return sorted(map(int, self.path.read_text().split()))


@pytest.mark.parametrize(
    "sampler", [s if s == "replacement" else pytest.param(s, marks=pytest.mark.exhaustive) for s in OF_TORCH]
)
def test_other_workers_get_the_same_order_and_load_nothing_twice(sampler, tmp_path):
    for number, (old, new) in enumerate([(2, 0), (0, 2), (2, 1)]):
        for steps in (0, 2):
            build = {n: Case(sampler=sampler, workers=n, generator=number == 1).build for n in (old, new)}
            _, state, rest = cut(build[old](DataLoader), steps)
            loader = resumed(build[new](DataLoader, 6), state)
            loader.collate_fn = log = Logged(tmp_path / f"{number}-{steps}")
            assert ids(loader) == rest
            assert log.loaded() == sorted(rest)


class IteratorWithState(data.Position):
    def __init__(self, dataset):
        self.dataset, self.ids = dataset, dataset.ids()

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == len(self.ids):
            raise StopIteration
        self.position += 1
        return self.dataset.sample(self.ids[self.position - 1])


class StateInIterator(data.Streamed):
    def __iter__(self):
        return IteratorWithState(self)


class Shuffling(data.Counting):
    shuffles, split = True, "uneven"


class OnlyEpoch(data.Streamed):
    """Its state says nothing of where it is inside an epoch."""

    epoch = 0

    def __iter__(self):
        self.epoch += 1
        yield from map(self.sample, random.Random(self.epoch).sample(self.ids(), len(self.ids())))

    def state_dict(self):
        return {"epoch": self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]


class Yielded(data.Drawing):
    """Its count stays at the end until the next pass begins."""

    yielded = start = 0

    def __iter__(self):
        self.yielded, self.start = self.start, 0
        for index in range(self.yielded, self.size):
            self.yielded += 1
            yield index

    def state_dict(self):
        return {"yielded": self.yielded}

    def load_state_dict(self, state):
        self.start = state["yielded"]


SOURCES = {
    "dataset": lambda: {"dataset": data.Counting(11)},
    "shuffling dataset": lambda: {"dataset": Shuffling(11)},
    "iterator": lambda: {"dataset": StateInIterator(11)},
    "only an epoch": lambda: {"dataset": OnlyEpoch(11)},
    "sampler": lambda: {"dataset": data.Indexed(11), "sampler": data.CountingSampler(11)},
    "sampler that stays at its end": lambda: {"dataset": data.Indexed(11), "sampler": Yielded(11)},
}


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("source", SOURCES)
def test_own_states_resume_at_every_step(source, workers):
    def build():
        return DataLoader(
            **SOURCES[source](), batch_size=3, num_workers=workers, persistent_workers=workers > 0
        )

    data.seed_all(0)
    list(loader := build())
    batches = iter(loader)
    seen, states = [], [loader.state_dict()]
    for batch in batches:
        seen.append(batch)
        states.append(loader.state_dict())
    at_end, following = loader.state_dict(), ids(loader)
    for steps, state in enumerate(states):
        assert ids(again := resumed(build(), state)) == ids(seen[steps:]), steps
    assert sorted(ids(again)) == list(range(11))
    assert ids(resumed(build(), at_end)) == following


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_with_a_state_is_not_read_again(workers, tmp_path):
    _, state, rest = cut(DataLoader(data.Counting(40), 2, num_workers=workers), 13)
    log = Logged(tmp_path / "log")
    assert ids(resumed(DataLoader(data.Counting(40), 2, num_workers=workers, collate_fn=log), state)) == rest
    assert log.loaded() == sorted(rest)


class SlowToSave(data.Counting):
    def state_dict(self):
        self.calls += 1
        time.sleep(0.05)
        return super().state_dict()


def test_a_slow_state_is_taken_less_often_and_still_resumes():
    batches = list(DataLoader(SlowToSave(200), 2, num_workers=1))
    assert int(re.match(r"calls (\d+)", batches[-1]["seen"][0])[1]) < 50
    _, state, rest = cut(DataLoader(SlowToSave(200), 2, num_workers=1), 57)
    assert ids(resumed(DataLoader(SlowToSave(200), 2, num_workers=1), state)) == rest


class Noisy(data.Indexed):
    def __init__(self):
        super().__init__(12)
        self.own = random.Random(0)

    def __getitem__(self, index):
        return {"id": self.own.randrange(1000) * 1000 + int(torch.randint(1000, ()))}

    def state_dict(self):
        return {"own": self.own.getstate(), "torch": torch.get_rng_state()}

    def load_state_dict(self, state):
        self.own.setstate(state["own"])
        torch.set_rng_state(state["torch"])


@pytest.mark.parametrize("workers", [0, 2])
def test_each_copy_of_a_map_style_dataset_has_its_state(workers):
    warnings.filterwarnings("ignore", "The generator Noisy.own")
    _, state, rest = cut(DataLoader(Noisy(), 2, num_workers=workers), 3)
    assert ids(resumed(DataLoader(Noisy(), 2, num_workers=workers), state)) == rest
    with pytest.raises(StateError, match="Keep num_workers"):
        DataLoader(Noisy(), 2, num_workers=1).load_state_dict(state)


class CannotSave(data.Counting):
    def state_dict(self):
        raise OSError("no state today")


@pytest.mark.parametrize("workers", [0, 1])
def test_a_state_dict_that_raises_harms_only_who_asks(workers):
    loader = DataLoader(CannotSave(9), 2, num_workers=workers)
    assert ids(islice(batches := iter(loader), 2)) == [0, 1, 2, 3]
    with pytest.raises(OSError, match="no state today"):
        loader.state_dict()
    assert ids(batches) == [4, 5, 6, 7, 8]


def sharded(size, ranks, rank, batch_size, drop_last=False, **options):
    dataset = data.Indexed(size)
    sampler = DistributedSampler(dataset, ranks, rank, drop_last=drop_last)
    return DataLoader(dataset, batch_size, sampler=sampler, **options)


@quick
@given(
    size=st.integers(1, 60),
    jobs=st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 4)), min_size=2, max_size=4),
    drop_last=st.booleans(),
    only_rank_zero=st.booleans(),
)
def test_a_resize_loses_and_repeats_only_what_the_sampler_would(size, jobs, drop_last, only_rank_zero):
    seen, states = Counter(), None
    for number, (ranks, batch_size, steps) in enumerate(jobs):
        loaders = [sharded(size, ranks, rank, batch_size, drop_last) for rank in range(ranks)]
        parts = []
        for loader in loaders:
            if states is None:
                loader.sampler.set_epoch(3)
            else:
                loader.load_state_dict(states[0] if only_rank_zero else states)
            parts.append(ids(islice(loader, steps if number < len(jobs) - 1 else None)))
        assert len({len(part) for part in parts}) == 1
        seen.update(sample for part in parts for sample in part)
        states = [loader.state_dict() for loader in loaders]
        if '"under_way":false' in states[0]["position"][0] and (steps or number == len(jobs) - 1):
            break
    most = max(ranks for ranks, _, _ in jobs) - 1
    lost, repeated = size - len(seen), seen.total() - len(seen)
    assert (lost <= most and not repeated) if drop_last else (repeated <= most and not lost)


def test_ranks_at_different_steps_resume_from_the_list():
    cuts = [cut(sharded(24, 2, rank, 2, num_workers=rank), steps) for rank, steps in enumerate((1, 4))]
    states = [state for _, state, _ in cuts]
    after = [ids(resumed(sharded(24, 7, rank, 2, num_workers=rank % 2), states)) for rank in range(7)]
    assert sorted(n for part in [*(before for before, _, _ in cuts), *after] for n in part) == list(range(24))
    assert ids(resumed(sharded(24, 2, 1, 2), states)) == cuts[1][2]
    with pytest.raises(StateError, match="one for each rank"):
        sharded(24, 2, 0, 2).load_state_dict(states[::-1])


def test_ranks_that_load_one_state_get_random_numbers_of_their_own():
    def build(rank):
        loader = sharded(24, 2, rank, 2, num_workers=1)
        loader.dataset.draws = ("torch",)
        return loader

    _, state, _ = cut(build(0), 2)
    numbers = [n for rank in (0, 1) for b in resumed(build(rank), state) for n in b["numbers"][0].tolist()]
    assert len(set(numbers)) == len(numbers) == 16


def test_distributed_checkpoint_saves_it_and_other_ranks_load_it(tmp_path):
    def save(rank):
        before = ids(islice(loader := sharded(30, 2, rank, 2, num_workers=1), 3))
        dcp.save({"loader": loader}, checkpoint_id=tmp_path)
        return before

    def load(rank):
        dcp.load({"loader": (loader := sharded(30, 3, rank, 2))}, checkpoint_id=tmp_path)
        return ids(loader)

    assert sorted(n for part in on_ranks(2, save) + on_ranks(3, load) for n in part) == list(range(30))


def test_a_loop_that_counts_its_epochs_skips_none():
    loader = sharded(8, 1, 0, 2)
    _, at_last_step, _ = cut(loader, 4)
    _, inside, _ = cut(resumed(loader, sharded(8, 1, 0, 2).state_dict()), 1)
    loader.sampler.set_epoch(1)
    following = ids(loader)
    assert ids(resumed(sharded(8, 1, 0, 2), at_last_step)) == []
    (loader := resumed(sharded(8, 1, 0, 2), at_last_step)).sampler.set_epoch(1)
    assert ids(loader) == following
    (loader := resumed(sharded(8, 1, 0, 2), inside)).sampler.set_epoch(1)
    with pytest.warns(UserWarning, match="3 of its batches are skipped"):
        assert ids(loader) == following


def test_a_peek_after_a_resume_is_pointed_out():
    loader = resumed(DataLoader(data.Indexed(9)), cut(DataLoader(data.Indexed(9)), 2)[1])
    next(iter(loader))
    with pytest.warns(UserWarning, match="call load_state_dict after it"):
        iter(loader)


class Uneven(data.Indexed):
    def __getitem__(self, index):
        time.sleep(0.1 * (index == 0))
        return super().__getitem__(index)


@pytest.mark.parametrize("dataset", [Uneven(30), Shuffling(30)], ids=["map-style", "iterable"])
def test_a_free_order_resumes_with_the_unseen_samples(dataset):
    seen, state = [], None
    for steps in (4, 3, None):
        loader = DataLoader(dataset, 2, num_workers=2, in_order=False)
        seen += ids(islice(resumed(loader, state) if state else loader, steps))
        state = loader.state_dict()
    assert sorted(seen) == list(range(30))


def test_gaps_are_not_resumed_in_order():
    released = multiprocessing.Event()
    options = {"batch_size": None, "collate_fn": lambda index: index or (released.wait() and 0)}
    loader = DataLoader(range(9), num_workers=2, in_order=False, **options)
    assert list(islice(batches := iter(loader), 3)) == [1, 3, 4]
    state = loader.state_dict()
    released.set()
    assert sorted(batches) == sorted(resumed(loader, state)) == [0, 2, 5, 6, 7, 8]
    with pytest.raises(StateError, match="Resume with in_order=False"):
        DataLoader(range(9), **options).load_state_dict(state)


class OwnOrder(data.Streamed):
    def __iter__(self):
        return map(self.sample, random.SystemRandom().sample(range(10**6), self.size))

    def sample(self, index):
        return {"id": index}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (Case(), Case(size=21), "samples: 20, but this loader has 21"),
        (Case(), Case(sampler="default"), "sampler: RandomSampler"),
        (Case(), Case(batch_size=2), "only with a DistributedSampler"),
        (Case(), Case(kind="stream"), "an iterable dataset"),
        (Case(kind="stream"), Case(kind="stream", workers=1), "Keep num_workers"),
        (Case(kind="stream"), Case(kind="stream", size=3), "ended after 1 batches"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(old, new, message):
    _, state, _ = cut(old.build(DataLoader), 4)
    with pytest.raises(StateError, match=message):
        list(resumed(new.build(DataLoader), state))


@pytest.mark.parametrize("workers", [0, 1])
def test_sources_that_do_not_repeat_are_refused(workers):
    _, state, _ = cut(DataLoader(OwnOrder(40), 4, num_workers=workers), 5)
    with pytest.raises(StateError, match="Give OwnOrder a state_dict"):
        list(resumed(DataLoader(OwnOrder(40), 4, num_workers=workers), state))
    loader = Case(sampler="reacting", workers=workers).build(DataLoader)
    next(batches := iter(loader))
    loader.sampler.loss = 7
    list(islice(batches, 4))
    with pytest.raises(StateError, match="Reacting gives other indices"):
        list(resumed(Case(sampler="reacting", workers=workers).build(DataLoader), loader.state_dict()))


def test_another_ranks_state_is_refused_or_pointed_out():
    def job(rank):
        states = [[cut(DataLoader(each, 2), 2)[1]] for each in (data.Streamed(9), data.Indexed(9))]
        for state in states:
            torch.distributed.broadcast_object_list(state)
        if rank:
            with pytest.raises(StateError, match="save a state for each rank"):
                DataLoader(data.Streamed(9), 2).load_state_dict(states[0][0])
            with pytest.warns(UserWarning, match="resuming from the state of rank 0"):
                DataLoader(data.Indexed(9), 2).load_state_dict(states[1][0])
        return rank

    assert on_ranks(2, job) == [0, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: {"_snapshot": {}}, "another kind of loader"),
        (lambda state: [], "empty"),
        (lambda state: {"position": (state["position"][0] + " ", *state["position"][1:])}, "checksum"),
        (lambda state: {"position": state["position"][:2]}, "damaged"),
        (lambda state: {"position": ('{"version":2}', zlib.crc32(b'{"version":2}'))}, "upgrade"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(damage, message):
    loader = DataLoader(data.Indexed(9))
    with pytest.raises(StateError, match=message):
        loader.load_state_dict(damage(cut(DataLoader(data.Indexed(9)), 2)[1]))
    assert ids(loader) == list(range(9))


def test_a_copy_keeps_a_loaded_state_and_no_workers():
    loader = Case(persistent=True).build(DataLoader)
    _, state, rest = cut(loader, 2)
    loader.load_state_dict(state)
    assert ids(copy.deepcopy(loader)) == ids(pickle.loads(pickle.dumps(loader))) == ids(loader) == rest


class Advancing(data.Drawing):
    epoch = 0

    def __iter__(self):
        self.epoch += 1
        return iter(random.Random(self.epoch).sample(range(self.size), self.size))


def test_a_rollback_gives_the_rest_of_the_saved_epoch():
    _, state, rest = cut(loader := DataLoader(data.Indexed(9), sampler=Advancing(9)), 2)
    list(loader)
    assert ids(resumed(loader, state)) == rest


def test_two_loaders_leave_restored_generators_to_the_program():
    def build():
        return [DataLoader(data.Indexed(6, draws=("torch",)), 2, True) for _ in "ab"]

    next(pairs := zip(*(loaders := build()), strict=True))
    states, generator, rest = [each.state_dict() for each in loaders], torch.get_rng_state(), list(pairs)
    loaders = [resumed(each, state) for each, state in zip(build(), states, strict=True)]
    torch.set_rng_state(generator)
    assert data.bits(list(zip(*loaders, strict=True))) == data.bits(rest)


class Buffered(data.Streamed):
    def __iter__(self):
        ids = list(range(self.size))
        while ids:
            yield {"id": ids.pop(int(torch.randint(min(len(ids), 20), ())))}


def test_a_stream_that_the_loop_has_disturbed_lately_is_refused():
    list(islice(batches := iter(loader := DataLoader(Buffered(400), 4)), 40))
    torch.rand(3)
    list(islice(batches, 20))
    with pytest.raises(StateError, match=r"other samples.*reading it in a worker"):
        list(resumed(DataLoader(Buffered(400), 4), loader.state_dict()))


class Augmenting(data.Streamed):
    def __iter__(self):
        for index in range(self.size):
            yield torch.randn(8) + index


class ShufflingEachFile(data.Streamed):
    def __iter__(self):
        for file in torch.randperm(self.size // 50).tolist():
            yield from (torch.randperm(50) + 50 * file).tolist()


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("kind", [Augmenting, ShufflingEachFile])
def test_a_stream_resumes_although_dropout_uses_its_generator(kind, batch_size):
    def train(loader, steps=None):
        return [(batch, torch.rand(5)) for batch in islice(loader, steps)]

    torch.manual_seed(0)
    whole = train(DataLoader(kind(300), batch_size))
    torch.manual_seed(0)
    seen = train(loader := DataLoader(kind(300), batch_size), 60)
    for steps in (1, 30, None):
        state, generator = loader.state_dict(), torch.get_rng_state()
        loader = resumed(DataLoader(kind(300), batch_size), state)
        torch.set_rng_state(generator)
        seen += train(loader, steps)
    assert data.bits(seen) == data.bits(whole)


class OwnOrderWithNoise(OwnOrder):
    def sample(self, index):
        return {"id": index, "noise": torch.rand(8), "crop": random.randrange(1000)}


@pytest.mark.parametrize("workers", [0, 1])
def test_random_numbers_that_repeat_do_not_vouch_for_other_samples(workers):
    _, state, _ = cut(DataLoader(OwnOrderWithNoise(40), 4, num_workers=workers), 5)
    with pytest.raises(StateError, match=r"differ in item\['id'\]"):
        list(resumed(DataLoader(OwnOrderWithNoise(40), 4, num_workers=workers), state))


def test_a_generator_that_is_first_used_after_the_state_is_in_it():
    def build():
        return DataLoader(data.Indexed(9, draws=("random", "numpy"), every=7), None, sampler=range(1, 9))

    next(batches := iter(loader := build()))
    state, rest = loader.state_dict(), list(batches)
    assert list(resumed(build(), state)) == rest


class Curriculum(data.Position, data.Reacting):
    asked = 0

    def __iter__(self):
        return (np.int64((number + self.loss) % self.size) for number in self.counted(range(self.size)))

    def state_dict(self):
        self.asked += 1
        return {"position": self.position, "loss": self.loss}

    def load_state_dict(self, state):
        vars(self).update(state)


def test_a_samplers_state_is_taken_only_when_asked_for_and_has_what_the_loop_told_it():
    def build(workers):
        return DataLoader(data.Indexed(60), 2, sampler=Curriculum(60), num_workers=workers)

    batches = iter(loader := build(2))
    for loader.sampler.loss in range(10):
        next(batches)
    assert loader.sampler.asked <= 2
    state, rest = through_a_file(loader.state_dict()), ids(batches)
    for workers in (0, 2):
        first = ids(islice(again := resumed(build(workers), state), 1))
        assert first + ids(resumed(build(1), again.state_dict())) == rest


class Interrupting:
    """Saves inside the third batch, as a signal handler may, and then again after Ctrl-C."""

    def __init__(self, **options):
        dataset, self.states = options["dataset"], []
        sample, calls = dataset.sample, count()
        dataset.sample = lambda index: self.interrupt() if next(calls) == 7 else sample(index)
        self.loader = DataLoader(**options, batch_size=3)
        self.seen = ids(islice(batches := iter(self.loader), 2))
        with pytest.raises(KeyboardInterrupt):
            next(batches)
        self.states.append(self.loader.state_dict())

    def interrupt(self):
        self.states.append(self.loader.state_dict())
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"dataset": data.Indexed(11), "shuffle": True},
        lambda: {"dataset": data.Streamed(11)},
        SOURCES["sampler"],
    ],
)
def test_a_batch_that_is_being_loaded_is_not_counted(options):
    job = Interrupting(**options())
    assert len(job.states) == 2
    for state in job.states:
        assert sorted(job.seen + ids(resumed(DataLoader(**options(), batch_size=3), state))) == list(
            range(11)
        )


def test_a_streams_own_state_from_inside_a_batch_is_pointed_out():
    with pytest.warns(UserWarning, match="while a batch was being read"):
        job = Interrupting(dataset=data.Counting(11))
    assert ids(resumed(DataLoader(data.Counting(11), 3), job.states[0])) == [8, 9, 10]
