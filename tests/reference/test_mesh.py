"""Model parallelism: the loader shards over one dimension of a mesh, and repeats along the others."""

import json
import random

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.parallel.ddp import _pre_dp_module_transform
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import random_split

from dataloader2 import DataLoader2, DistributedReadingService, from_dataset
from dataloader2.error import StateError
from tests.reference.helpers import numbers, on_ranks, take, with_draws

SIZE = 48


class Augmented:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return with_draws(index)


def mesh_of(dp, tp):
    return init_device_mesh("cpu", (dp, tp), mesh_dim_names=("dp", "tp"))


def samples(group, workers=0, **options):
    return from_dataset(Augmented(), None, True, num_workers=workers, process_group=group, **options)


def graph(group):
    pipe = numbers(SIZE).shuffle().sharding_filter().map(with_draws)
    return DataLoader2(pipe, None, DistributedReadingService(process_group=group))


def test_replicas_get_the_same_batches_without_a_seed():
    def run(rank):
        random.seed(rank)
        mesh, epochs = mesh_of(2, 2), []
        for loader in samples(mesh["dp"]), samples(mesh.get_group("dp"), 2), graph(mesh["dp"]):
            with loader:
                assert len(loader) == SIZE // 2
                for _ in range(2):
                    epochs.append([])
                    for item in loader:
                        epochs[-1].append(item)
                        torch.rand(rank)  # as dropout would, apart on each part of the model
        return epochs

    ranks = on_ranks(4, run)
    assert (ranks[0], ranks[2]) == (ranks[1], ranks[3])
    for first, second in zip(ranks[0], ranks[2], strict=True):
        assert sorted(item[0] for item in first + second) == list(range(SIZE))
    assert len({item[1] for rank in (0, 2) for epoch in ranks[rank] for item in epoch}) == 6 * SIZE


def test_pipeline_stages_without_a_loader_are_not_waited_for():
    def run(rank):
        group = init_device_mesh("cpu", (3, 1), mesh_dim_names=("pp", "dp"))["dp"]
        return None if rank == 1 else list(samples(group))

    first, _, last = on_ranks(3, run)
    assert first == last
    assert sorted(item[0] for item in first) == list(range(SIZE))


def resumed_on_one(group, rank):
    take(iter(first := samples(group, seed=0)), 3)
    loader = samples(group, seed=0)
    if rank:
        loader.load_state_dict(first.state_dict())
    return loader


def reseeded(group, rank):
    list(loader := samples(group))
    loader.seed(rank)
    return loader


def peeked_on_one(group, rank, undone=False):
    loader = samples(group)
    if not rank:
        next(iter(loader))
        if undone:
            loader.set_epoch(0)
        iter(loader)
    dist.barrier()
    return loader


DIFFERING = {
    "another seed": lambda group, rank: samples(group, seed=rank),
    "another step": resumed_on_one,
    "another number of workers": lambda group, rank: samples(group, rank),
    "the same seed or none": reseeded,
    "different data": lambda group, rank: from_dataset(
        random_split(range(99), [90, 9])[0], process_group=group
    ),
    "After a peek": peeked_on_one,
    "": lambda group, rank: peeked_on_one(group, rank, undone=True),
}


def test_replicas_that_would_differ_are_refused():
    def run(rank):
        group, refusals = mesh_of(1, 2)["dp"], {}
        for cause, make in DIFFERING.items():
            try:
                with make(group, rank) as loader:
                    list(loader)
            except (StateError, RuntimeError) as error:
                refusals[cause] = str(error)
        return refusals

    first, second = on_ranks(2, run)
    assert [cause for cause, text in sorted((first | second).items()) if cause in text] == sorted(DIFFERING)[
        1:
    ]


def test_what_is_no_data_parallel_group_is_refused():
    def run(rank):
        with pytest.raises(ValueError, match=r'mesh\["dp"\]'):
            samples(mesh_of(1, 1))
        with pytest.raises(TypeError, match="ProcessGroup"):
            samples("dp")
        with pytest.raises(ValueError, match="leave out process_group"):
            samples(dist.group.WORLD, distributed=False)
        return True

    assert on_ranks(1, run) == [True]


def test_the_states_of_all_processes_of_a_mesh_load_as_a_list():
    def run(rank):
        with samples(mesh_of(2, 2)["dp"], uneven="keep") as loader:
            return take(iter(loader), 3 + 4 * (rank // 2)), json.dumps(loader.state_dict())

    seen, states = zip(*on_ranks(4, run), strict=True)
    (loader := samples(None)).load_state_dict([json.loads(state) for state in states])
    assert sorted(item[0] for item in [*seen[0], *seen[2], *loader]) == list(range(SIZE))


class Points:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return index, torch.full((4,), index / SIZE) + 0.1 * torch.randn(4)


def test_a_ddp_and_tensor_parallel_model_resumes_on_meshes_of_other_shapes(tmp_path):
    def train(dp, tp, steps, start, end):
        mesh = mesh_of(dp, tp)
        loader = from_dataset(Points(), 2, True, num_workers=dp % 3, process_group=mesh["dp"])
        torch.manual_seed(0)
        layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
        parallelize_module(layers, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
        torch.manual_seed(dist.get_rank())
        if start:
            dcp.load({"model": layers, "loader": loader}, checkpoint_id=tmp_path / start)
        weights = layers.state_dict()  # views of the parameters that keep their place in the mesh
        loaded = weights["0.weight"].full_tensor().tolist()
        _pre_dp_module_transform(layers)
        model = DistributedDataParallel(layers, process_group=mesh.get_group("dp"))
        optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
        with loader:
            for _, (ids, points) in zip(range(steps), loader, strict=False):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(points), points).backward()
                optimizer.step()
                seen.append((ids.tolist(), points.tolist()))
            dcp.save({"model": weights, "loader": loader}, checkpoint_id=tmp_path / end)
        return seen, loaded, weights["0.weight"].full_tensor().tolist()

    ids, last = [], None
    for dp, tp, *rest in (2, 2, 3, None, "a"), (1, 4, 2, "a", "b"), (4, 1, SIZE, "b", "c"):
        ranks = on_ranks(4, lambda rank, shape=(dp, tp, *rest): train(*shape))
        seen, loaded, trained = zip(*ranks, strict=True)
        assert all(seen[rank] == seen[rank - rank % tp] for rank in range(4))
        assert trained == trained[:1] * 4 != loaded
        assert last in (None, loaded[0])
        ids += [index for shard in seen[::tp] for batch, _ in shard for index in batch]
        last = trained[0]
    assert sorted(ids) == list(range(SIZE))
