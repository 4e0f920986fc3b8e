"""`from_dataset`: the arguments of torch's DataLoader, as a graph and its reading services."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.context import BaseContext
from typing import Any, Literal, get_args

import torch
from torch.utils.data import Dataset, IterableDataset, default_collate, default_convert

from dataloader2._core.graph import GENERATORS
from dataloader2._core.pinning import why_not_pinned
from dataloader2._core.torch_imports import (
    Batcher,
    Collator,
    IterDataPipe,
    Mapper,
    ShardingFilter,
    Shuffler,
    pin_as_torch,
)
from dataloader2._frontends import threads
from dataloader2._frontends.dataset.handle import DatasetHandle
from dataloader2._frontends.dataset.indices import Indices, RankBatcher
from dataloader2._frontends.dataset.sampled import Sampled
from dataloader2._frontends.dataset.service import AutoDistributedService
from dataloader2._frontends.dataset.stream import DividedStream, Stream
from dataloader2._frontends.dataset.threaded import ThreadedLookup
from dataloader2._loader.loader import DataLoader2
from dataloader2.datapipes.iter import PinMemory
from dataloader2.datapipes.iter.util.distributed import Uneven
from dataloader2.random import draw_seed
from dataloader2.reading_service import (
    InProcessReadingService,
    MultiProcessingReadingService,
    RayReadingService,
    SequentialReadingService,
)
from dataloader2.reading_service._base import checked_count

Divided = Literal["workers", "workers and ranks"]


def from_dataset(
    dataset: Any,
    batch_size: int | None = 1,
    shuffle: bool | None = False,
    *,
    sampler: Iterable[Any] | None = None,
    batch_sampler: Iterable[Any] | None = None,
    num_workers: int = 0,
    collate_fn: Callable[[Any], Any] | None = None,
    drop_last: bool = False,
    pin_memory: bool = False,
    worker_init_fn: Callable[[int], None] | None = None,
    multiprocessing_context: str | BaseContext | None = None,
    timeout: float | None = None,
    seed: int | None = None,
    distributed: bool | None = None,
    uneven: Uneven = "drop",
    divides_itself: Divided | None = None,
    shuffle_buffer: int = 1000,
    for_lightning: bool = False,
    process_group: Any = None,
    reading_service: MultiProcessingReadingService | RayReadingService | None = None,
    num_threads: int = 0,
    trust_length: bool = False,
) -> DataLoader2[Any]:
    """A loader over a Dataset or an IterableDataset that shards itself, seeds itself and resumes.

    The arguments up to `timeout` are those of torch's DataLoader; docs/from-dataloader.md has the others.
    """
    order = sampler if batch_sampler is None else batch_sampler
    _check(dataset, batch_size, drop_last, divides_itself, sized=order is None)
    _check_samplers(dataset, batch_size, shuffle, drop_last, sampler, batch_sampler)
    checked_count("num_workers", num_workers)
    if reading_service is not None:
        _check_service(reading_service, num_workers, multiprocessing_context, timeout)
        num_workers = reading_service.num_workers
    threads.check(dataset, num_threads, iterable=_is_stream(dataset))
    handle = DatasetHandle(dataset, worker_init_fn if num_workers else None)
    pipe: Any
    if _is_stream(dataset):
        _warn_of_kept_generators(dataset)
        pipe = (DividedStream if divides_itself else Stream)(handle, batch_size or 1)
        pipe = Shuffler(pipe, buffer_size=shuffle_buffer) if shuffle else pipe
        pipe = pipe if divides_itself == "workers and ranks" else ShardingFilter(pipe)
        if batch_size is not None:  # a plain list, as torch gives to a collate_fn
            pipe = Batcher(pipe, batch_size, drop_last, wrapper_class=list)  # type: ignore[arg-type]
    else:
        whole = distributed is not False
        pipe = Indices(handle, bool(shuffle)) if order is None else Sampled(handle, order, whole)
        # Another sampler may draw as it goes, from generators that a running read could reach.
        ahead = num_workers > 0 and (order is None or pipe.of_torch)
        if batch_size is not None and batch_sampler is None:
            pipe = RankBatcher(pipe, batch_size, drop_last)
        pipe, batched = ShardingFilter(pipe), batch_size is not None
        if num_threads:
            pipe = ThreadedLookup(
                pipe, handle, num_threads, batched=batched, collate_fn=collate_fn, ahead=ahead
            )
        else:
            pipe = Mapper(pipe, handle.samples if batched else handle.sample)
    if collate_fn is None and batch_size is not None:
        pipe = Collator(pipe, default_collate)
    elif collate_fn is None or not num_threads:
        pipe = Mapper(pipe, partial(_collate, collate_fn or default_convert))
    if pin_memory and (reason := why_not_pinned()):
        warnings.warn(f"pin_memory is set, but nothing is pinned, since {reason}.", stacklevel=2)
    elif pin_memory:
        # With no workers the dataset runs here, and on a thread its random numbers would not repeat.
        pipe = PinMemory(pipe, None, pin_as_torch) if num_workers else Mapper(pipe, pin_as_torch)

    local: Any = reading_service or InProcessReadingService()
    if isinstance(multiprocessing_context, BaseContext):
        multiprocessing_context = multiprocessing_context.get_start_method()
    if num_workers and reading_service is None:
        local = MultiProcessingReadingService(num_workers, multiprocessing_context, timeout=timeout or None)
    ranks = AutoDistributedService(distributed, uneven, process_group, trust_length)
    service = SequentialReadingService(ranks, local)
    loader: DataLoader2[Any] = DataLoader2(
        pipe, None, service, include_graph=False, for_lightning=for_lightning
    )
    loader.dataset = dataset
    if seed is None:
        loader._position.seed(draw_seed(advance=True), provisional=True)
    else:
        loader.seed(seed)
    return loader


def _collate(collate_fn: Callable[[Any], Any], batch: Any) -> Any:
    """Hides a lambda from torch's Mapper, which warns that it cannot be pickled. Here it can."""
    return collate_fn(batch)


def _is_stream(dataset: Any) -> bool:
    # torch's Dataset has a `__getitem__` that only raises.
    by_index = getattr(type(dataset), "__getitem__", Dataset.__getitem__) is not Dataset.__getitem__
    return isinstance(dataset, IterableDataset) or not by_index


def _is_one_pass(value: Any) -> bool:
    """Whether it is an iterator whose `__iter__` does nothing but return it."""
    if not isinstance(value, Iterator):
        return False
    code = getattr(type(value).__iter__, "__code__", None)
    return code is None or code.co_code == Iterator.__iter__.__code__.co_code


def _warn_of_kept_generators(dataset: Any) -> None:
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(value, GENERATORS) and value is not torch.default_generator:
            warnings.warn(
                f"{type(dataset).__name__} keeps the generator {name!r} from one epoch to the next. If that "
                "orders or picks its samples, a resume or an epoch left early will raise an error. "
                "Use the global generators instead, which the loader seeds.",
                stacklevel=3,
            )


def _check_service(service: Any, num_workers: int, context: Any, timeout: float | None) -> None:
    if not isinstance(service, MultiProcessingReadingService | RayReadingService):
        raise TypeError(
            "reading_service must be a RayReadingService or a MultiProcessingReadingService, but got "
            f"{service!r:.60}. from_dataset shards over ranks by itself."
        )
    if num_workers not in (0, service.num_workers) or context is not None or timeout:
        raise ValueError(
            "The reading_service decides how workers run, so leave out num_workers, multiprocessing_context "
            "and timeout."
        )


def _check_samplers(
    dataset: Any, batch_size: int | None, shuffle: bool | None, drop_last: bool, sampler: Any, batches: Any
) -> None:
    for name, value in (("sampler", sampler), ("batch_sampler", batches)):
        if value is None:
            continue
        if _is_stream(dataset):
            raise ValueError(f"A {name} gives indices, but {type(dataset).__name__} is not read by index.")
        if _is_one_pass(value):
            raise TypeError(f"This {name} can be read only once. Pass one whose __iter__ starts anew.")
        if shuffle:
            raise ValueError(f"The {name} decides the order, so leave out shuffle.")
    if batches is not None and (sampler is not None or batch_size != 1 or drop_last):
        raise ValueError("With a batch_sampler, leave out sampler, batch_size and drop_last.")


def _check(
    dataset: Any, batch_size: int | None, drop_last: bool, divides_itself: str | None, sized: bool
) -> None:
    name = type(dataset).__name__
    if isinstance(dataset, IterDataPipe):
        raise TypeError(f"{name} is a DataPipe, which may shard itself already. Give it to DataLoader2.")
    if _is_stream(dataset) and _is_one_pass(dataset) and not isinstance(dataset, IterableDataset):
        raise TypeError(f"A {name} can be read only once. Pass a dataset whose __iter__ starts anew.")
    if _is_stream(dataset) and not isinstance(dataset, Iterable):
        raise TypeError(f"A dataset needs __getitem__ and __len__, or __iter__, but {name} has not.")
    if sized and not (_is_stream(dataset) or hasattr(dataset, "__len__")):
        raise TypeError(
            f"{name} has a __getitem__, so it is read by index, but it has no __len__. Give it one, or pass "
            "a sampler. To have it read by __iter__, derive it from IterableDataset."
        )
    if batch_size is not None and (type(batch_size) is not int or batch_size < 1):
        raise ValueError(f"batch_size must be None or a positive whole number, but got {batch_size!r}.")
    if batch_size is None and drop_last:
        raise ValueError("drop_last needs a batch_size.")
    if divides_itself not in (None, *get_args(Divided)):
        raise ValueError(
            f"divides_itself must be None or one of {get_args(Divided)}, not {divides_itself!r}."
        )
    if divides_itself and not _is_stream(dataset):
        raise ValueError(f"divides_itself is for an IterableDataset, but {name} is read by index.")
