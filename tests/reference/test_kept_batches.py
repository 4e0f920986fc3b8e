"""Whatever keeps a batch alive keeps its content, however much is loaded meanwhile."""

import gc
import multiprocessing
import os
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from dataloader2 import from_dataset
from dataloader2.datapipes.iter import IterableWrapper
from tests.reference.helpers import DEADLINE, Link, epoch_of, loader_of, take

LENGTH = 1 << 14
FORK = multiprocessing.get_context("fork")


class Filled:
    def __init__(self, size=120, length=LENGTH):
        self.size, self.length = size, length

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.full((self.length,), float(index))


def values(kept):
    if isinstance(kept, torch.UntypedStorage):
        kept = torch.empty(0).set_(kept)
    elif type(kept).__name__ == "PyCapsule":
        kept = torch.from_dlpack(kept)
    return set(np.unique(np.asarray(kept)).tolist())


def array_of_a_batch_that_then_moves(batch):
    array = batch.numpy()
    batch.share_memory_()
    return array


def through_a_queue(batch):
    array, queue = batch.numpy(), torch.multiprocessing.get_context("fork").SimpleQueue()
    queue.put(batch)
    assert torch.equal(queue.get(), batch)
    queue.close()
    return array


KEEPERS = {
    "a view": lambda batch: batch[0, 5:],
    "a detached tensor": torch.Tensor.detach,
    "an array": torch.Tensor.numpy,
    "a memoryview": lambda batch: memoryview(batch.numpy()),
    "a storage": torch.Tensor.untyped_storage,
    "a capsule": torch.to_dlpack,
    "an array by DLPack": np.from_dlpack,
    "shared memory": torch.Tensor.share_memory_,
    "an array of a batch that then moves": array_of_a_batch_that_then_moves,
    "an array of a batch that was queued": through_a_queue,
}


def test_every_kind_of_reference_keeps_a_batch():
    with from_dataset(Filled(), num_workers=1) as loader:
        batches = iter(loader)
        kept = {name: keep(next(batches)) for name, keep in KEEPERS.items()}
        assert sum(1 for _ in batches) + sum(1 for _ in loader) == 240 - len(kept)
    gc.collect()
    assert {name: values(each) for name, each in kept.items()} == {name: {n} for n, name in enumerate(kept)}


@pytest.mark.parametrize("child", ["plain", "closes its descriptors", "leaves a grandchild"])
@pytest.mark.parametrize("loader_ends", [False, True])
def test_a_forked_child_keeps_the_batch_that_its_parent_drops(child, loader_ends):
    go, answered, seen = FORK.Semaphore(0), FORK.Semaphore(0), FORK.RawArray("d", 2)
    with from_dataset(Filled(), num_workers=1) as loader:
        batches = iter(loader)
        batch = take(batches, 4)[-1]
        if not (pid := os.fork()):
            try:
                if child == "closes its descriptors":
                    os.closerange(3, 1024)
                if (child != "leaves a grandchild" or not os.fork()) and go.acquire(timeout=DEADLINE):
                    seen[:] = batch.numpy().min(), batch.numpy().max()
                    answered.release()
            finally:
                os._exit(0)
        del batch
        assert sum(1 for _ in batches) + sum(1 for _ in loader) == 236
        if loader_ends:
            loader.shutdown()
        go.release()
        assert answered.acquire(timeout=DEADLINE)
    os.waitpid(pid, 0)
    assert list(seen) == [3, 3]


def test_the_memory_that_was_held_for_a_child_is_used_again_after_it():
    link = Link()
    for _ in range(20):
        batch = link.send(lambda: torch.ones(1 << 18))
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)
        del batch
    assert link.size() < 5 << 20


def test_a_closed_loader_keeps_only_the_pages_of_batches_that_are_held():
    def descriptors():
        links = (each for each in Path("/proc/self/fd").iterdir() if each.exists())
        return {each for each in links if "memfd:dataloader2" in os.readlink(each)}

    before = descriptors()
    first = from_dataset(Filled(32, 1 << 18), num_workers=1)
    kept = list(first)[7]
    with open(min(descriptors() - before), "rb") as memory, from_dataset(range(4), num_workers=1) as second:
        list(second)  # its worker has inherited the first loader's mappings
        assert os.fstat(memory.fileno()).st_blocks * 512 > 30 << 20
        first.shutdown()
        assert os.fstat(memory.fileno()).st_blocks * 512 < 3 << 20
    assert values(kept) == {7}


@pytest.mark.parametrize("view", [slice(0, 0), slice(3, 5), slice(0, None, 1 << 18)])
@pytest.mark.parametrize("kind", [torch.Tensor, torch.nn.Parameter])
def test_a_small_view_travels_without_its_storage(view, kind):
    small = torch.arange(float(1 << 20))[view].as_subclass(kind)
    received = Link().send(lambda: small)
    assert torch.equal(received, small)
    assert received.untyped_storage().nbytes() < 100


class Rows:
    def __init__(self, array):
        self.parts = {"rows": array[2:]}

    def __iter__(self):
        for row in self.parts["rows"][:3]:
            row[0] += 1
            yield int(row[0]), psutil.Process().memory_info().rss


def test_a_wrapped_memory_map_is_neither_copied_nor_written_to(tmp_path):
    array = np.memmap(tmp_path / "large", np.uint8, "w+", shape=(1 << 10, 1 << 19))
    array[2:5, 0] = 10, 20, 30
    before = psutil.Process().memory_info().rss
    with loader_of(IterableWrapper(Rows(array))) as loader:
        items = [*loader, *loader]
    assert [value for value, _ in items] == [11, 21, 31] * 2
    assert max(resident for _, resident in items) - before < 100 << 20
    assert len(epoch_of(IterableWrapper(array).header(2))) == 2
