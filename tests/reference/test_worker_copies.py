"""Workers hold copies of the user's objects, which must neither go stale nor repeat each other."""

import os
import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import IterableDataset, get_worker_info

from dataloader2 import from_dataset
from dataloader2.datapipes.iter import IterableWrapper, IterDataPipe
from tests.reference.helpers import epoch_of, loader_of, numbers, take

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Scale:
    factor = 1

    def __call__(self, number):
        return number * self.factor


class Curriculum:
    def __init__(self):
        self.epoch, self.transforms, self.rows, self.offsets = 0, [Scale()], [0, 1, 2, 3], np.zeros(4, int)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transforms[0](self.rows[index]) + 10 * self.epoch + int(self.offsets[index])


class CurriculumStream(Curriculum, IterableDataset):
    def __iter__(self):
        return map(self.__getitem__, range(4))


CHANGES = {
    "its set_epoch": lambda loader, data: data.set_epoch(1),
    "the loader's set_epoch": lambda loader, data: loader.set_epoch(5),
    "a transform's attribute": lambda loader, data: setattr(data.transforms[0], "factor", 3),
    "a list shuffled in place": lambda loader, data: data.rows.reverse(),
    "an array written in place": lambda loader, data: data.offsets.fill(7),
}


@pytest.mark.parametrize("kind", [Curriculum, CurriculumStream])
def test_a_change_between_epochs_reaches_the_workers(kind):
    data = kind()
    with from_dataset(data, None, num_workers=2) as loader:
        last = list(loader)
        for name, change in CHANGES.items():
            change(loader, data)
            assert last != (last := list(loader)) == [data[n] for n in range(4)], name


def test_a_change_to_a_function_of_a_graph_reaches_the_workers():
    scale = Scale()
    with loader_of(numbers(4).sharding_filter().map(scale), 2) as loader:
        assert list(loader) == [0, 1, 2, 3]
        scale.factor = 2
        assert list(loader) == [0, 2, 4, 6]


class Labels:
    def __init__(self, data, get):
        self.data, self.get = data, get
        self.unusual = torch.nn.LazyLinear(2), torch.eye(2).to_sparse()

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return int(self.get(self.data))


def test_a_change_deep_in_the_data_reaches_the_workers():
    cases = [
        (
            [{"label": 0} for _ in range(99)],
            lambda rows: rows[70]["label"],
            lambda rows: rows[70].update(label=1),
        ),
        (
            pd.DataFrame({"label": [0] * 9}),
            lambda table: table.label[3],
            lambda table: table.__setitem__("label", 1),
        ),
        (np.array(["0"], object), lambda texts: texts[0], lambda texts: texts.fill("1")),
        (torch.zeros(9), lambda tensor: tensor[3], lambda tensor: tensor.numpy().fill(1)),
    ]
    for data, get, change in cases:
        with from_dataset(Labels(data, get), None, num_workers=1) as loader:
            assert list(loader) == [0]
            iter(loader)  # opened, and not used before the change
            change(data)
            assert list(loader) == [1]


def test_the_loader_passes_set_epoch_to_its_copy_of_a_pipe():
    class Source(IterDataPipe):
        epoch = 0

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            yield self.epoch

    with loader_of((source := Source()).sharding_filter(), 1) as loader:
        for epoch in 3, 4:
            loader.set_epoch(epoch)
            assert list(loader) == [epoch]
        source.set_epoch(5)
        with pytest.warns(UserWarning, match="runs a copy of it"):
            list(loader)


def test_workers_stay_while_nothing_changes():
    data = Curriculum()
    data.shared = torch.zeros(1).share_memory_()
    with from_dataset(data, None, collate_fn=lambda _: os.getpid(), num_workers=2) as loader:
        first = set(loader)
        data.shared += 1
        assert set(loader) == first


class Noise:
    def __init__(self, generator, draw):
        self.generator, self.draw = generator, draw

    def __call__(self, _):
        return float(self.draw(self.generator))


NOISES = {
    "random": partial(Noise, random.Random(0), random.Random.random),
    "RandomState": partial(Noise, np.random.RandomState(0), np.random.RandomState.rand),
    "Generator": partial(Noise, np.random.default_rng(), np.random.Generator.random),
    "torch": partial(Noise, torch.Generator(), lambda generator: torch.rand((), generator=generator)),
    "a closure": lambda generator=random.Random(0): lambda _: generator.random(),  # noqa: B008
}


class Transformed:
    def __init__(self, transform):
        self.transforms = {"train": [transform]}

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transforms["train"][0](index)


@pytest.mark.parametrize("noise", NOISES)
def test_a_generator_that_all_workers_copy_is_named(noise):
    with pytest.warns(UserWarning, match=r"generator .*generator.* same state in several workers"):
        epoch_of(numbers(8).sharding_filter().map(NOISES[noise]()), 2)
    with pytest.warns(UserWarning, match=r"transforms\['train'\]\[0\]\.generator"):
        list(from_dataset(Transformed(NOISES[noise]()), 2, num_workers=2))


def test_a_generator_that_a_new_worker_rewinds_is_named():
    with from_dataset(data := Transformed(NOISES["Generator"]()), num_workers=1) as loader:
        list(loader)
        data.epoch = 1
        with pytest.warns(UserWarning, match="several workers or epochs"):
            list(loader)


def test_a_generator_that_is_unused_or_seeded_apart_is_not_named():
    def reseed(_):
        info = get_worker_info()
        info.dataset.transforms["train"][0].generator.seed(info.seed)

    unused = Transformed(Noise(random.Random(0), lambda _: random.random()))
    for data, hook in (unused, None), (Transformed(NOISES["random"]()), reseed):
        assert len(set(from_dataset(data, None, num_workers=2, worker_init_fn=hook))) == 8
    assert len(epoch_of(numbers(40).sharding_filter().shuffle().bucketbatch(2), 2)) == 20


def test_a_hook_that_shards_is_not_told_that_nothing_does():
    def slice_source(pipe, info):
        pipe.iterable = pipe.iterable[info.worker_id :: info.num_workers]
        return pipe

    def add_filter(pipe, info):
        (pipe := pipe.sharding_filter()).apply_sharding(info.num_workers, info.worker_id)
        return pipe

    for hook in slice_source, add_filter:
        assert epoch_of(IterableWrapper(list(range(9))), 2, worker_init_fn=hook) == list(range(9))
    with pytest.warns(UserWarning, match="Nothing shards"):
        epoch_of(numbers(9), 2, worker_init_fn=lambda pipe, info: pipe)


def test_new_workers_go_on_with_the_order_that_the_old_ones_would_have_had():
    def epochs(touch):
        data = Curriculum()
        with from_dataset(data, None, True, num_workers=2, seed=0) as loader:
            take(iter(loader), 1)
            if touch:
                data.note = "changed"
            return list(loader), list(loader)

    assert epochs(True) == epochs(False)
