"""Fitting saved positions to the loader that is to go on from them, or refusing."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from torch.utils.data import DistributedSampler

from dataloader2._core import rng
from dataloader2._core.topology import Topology
from dataloader2._frontends.dataloader.cursor import between_epochs
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Place, Position
from dataloader2._frontends.samplers import Segment
from dataloader2.error import StateError

_OR_BEGIN = "or resume from a state that was saved between two epochs"


def fit(saved: Sequence[Position], options: Options) -> Position:
    """`saved` holds the position of one rank, or of all. Fitting the result again changes nothing."""
    first = saved[0]
    if len(saved) > 1 and [each.rank for each in saved] != list(range(first.world_size)):
        raise StateError("A list of states must hold one for each rank of the old job, in the ranks' order.")
    if len(saved) > 1 and options.topology is None:
        raise StateError("Call init_process_group before loading a list of states, or load this rank's own.")
    here = options.topology or Topology(first.rank, first.world_size)
    position = saved[here.rank % len(saved)].copy()
    resized = here.world_size != position.world_size
    if resized:
        position.under_way = any(each.under_way for each in saved)
    if position.under_way:
        _check_setup(position, options)
        if resized or position.batch_size != options.batch_size:
            _resize(position, saved, options, here)
    else:
        leave_epoch(position, options)
    if (position.rank, position.world_size) != (here.rank, here.world_size):
        _for_another_rank(position, options, here)
    if position.workers != options.workers:
        _for_other_workers(position, options)
    if position.under_way and position.beyond and options.in_order:
        raise StateError(
            "The state was saved with in_order=False, and the delivered batches have gaps. Resume with "
            f"in_order=False and at least one worker, {_OR_BEGIN}."
        )
    position.beyond = None if options.in_order else position.beyond or []
    return position


def leave_epoch(position: Position, options: Options) -> None:
    """Keep only what outlasts an epoch."""
    position.under_way, position.earlier, position.sampler = False, (), between_epochs(position.sampler)
    if position.workers and not options.persistent:
        position.places = []
    position.places = [
        Place(snapshot=between_epochs(place.snapshot), generators=place.generators)
        for place in position.places
    ]


def _check_setup(position: Position, options: Options) -> None:
    setup = options.setup()
    for name in {**position.setup, **setup}:
        if position.setup.get(name) != setup.get(name):
            raise StateError(
                f"The state was saved inside an epoch with {name}: {position.setup.get(name)}, but this "
                f"loader has {setup.get(name)}. Build the loader as it was then, {_OR_BEGIN}."
            )


def _resize(position: Position, saved: Sequence[Position], options: Options, here: Topology) -> None:
    if not options.elastic:
        raise StateError(
            f"The state was saved with a world size of {position.world_size} and batch_size="
            f"{position.batch_size}, but this loader has {here.world_size} and {options.batch_size}. Inside "
            f"an epoch these can change only with a DistributedSampler. Keep them, {_OR_BEGIN}."
        )
    if any(each.beyond for each in saved) or (
        position.beyond is not None and len(saved) < position.world_size
    ):
        raise StateError(
            "The state was saved with in_order=False, so the batches that each rank delivered have gaps. "
            f"Keep the world size and the batch size, {_OR_BEGIN}."
        )
    epochs = {each.opening.get("sampler.epoch") for each in saved}
    if len(epochs) > 1 or any(each.earlier != position.earlier for each in saved):
        raise StateError("The ranks' states are from different epochs. Save them all at the same step.")
    samples = tuple(each.steps * (each.batch_size or 1) for each in saved)
    position.earlier += (Segment(position.world_size, samples if len(set(samples)) > 1 else samples[:1]),)
    position.steps, position.checksum, position.batch_size = 0, None, options.batch_size


def _for_another_rank(position: Position, options: Options, here: Topology) -> None:
    """The random numbers in the state are that rank's, so this one must not repeat them."""
    alike = isinstance(options.sampler, DistributedSampler) or options.sharded_by_accelerate
    own_data = options.recipe.iterable or position.beyond is not None
    if (position.under_way and own_data) or _has_dataset_state(position):
        raise StateError(
            f"The state is that of rank {position.rank} of {position.world_size}, and says nothing of where "
            f"the dataset of rank {here.rank} of {here.world_size} stood. Keep the world size and save a "
            "state for each rank. Then load each rank's own, or the list of all."
        )
    if position.under_way and not alike:
        warnings.warn(
            f"Rank {here.rank} is resuming from the state of rank {position.rank}. That is right only if the "
            "samplers of all ranks use the same random numbers. If not, save a state for each rank.",
            stacklevel=4,
        )
    keeps = position.under_way or options.sharded_by_accelerate
    position.generators = {
        name: state
        for name, state in position.generators.items()
        if type(state) is int or (keeps and name.startswith("sampler."))
    }
    if alike:
        position.checksum = None
    if position.openings:
        position.openings = [
            {n: s for n, s in each.items() if n != "generator"} for each in position.openings
        ]
    position.rank, position.world_size = here.rank, here.world_size
    _with_new_seeds(position)


def _for_other_workers(position: Position, options: Options) -> None:
    if (position.under_way and options.recipe.iterable) or _has_dataset_state(position):
        reason = "is iterable" if options.recipe.iterable else "has a state_dict"
        raise StateError(
            f"The state was saved with num_workers={position.workers}, but this loader has "
            f"{options.workers}. The dataset {reason}, so each worker has a place of its own in it. "
            "Keep num_workers."
        )
    if position.under_way and len(position.openings) == 1:
        # Workers turn to the sampler at once, and a loader without them only at its first `next`.
        position.openings.append({} if position.workers else position.generators)
    position.workers = options.workers
    _with_new_seeds(position)


def _has_dataset_state(position: Position) -> bool:
    return any(place.snapshot.state is not None for place in position.places)


def _with_new_seeds(position: Position) -> None:
    position.places = []
    if position.base_seed is not None:
        seed = rng.mix(rng.mix(position.base_seed, position.rank), position.steps + len(position.earlier))
        position.base_seed = seed >> 1
