"""One graph under a DataLoader2, and under what torch itself offers."""

import contextlib
from collections.abc import Callable
from operator import methodcaller
from typing import Any

from torch.utils.data import DataLoader, DistributedSampler
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES
from torch.utils.data.datapipes.map import SequenceWrapper

from loaderproof._adapters.torch_map import as_it_is
from loaderproof._suite.api.context import Context, read_epochs


def _mostly_even(item: int) -> bool:
    return item % 2 == 0 or item % 7 == 3


def _split(size: int, first: int = 0) -> Any:
    return IterableWrapper(range(first, first + size)).sharding_filter()


def _forked(size: int) -> Any:
    left, right = _split(size).fork(2)
    return left.zip(right.map(str))


_GRAPHS: dict[str, Callable[[int], Any]] = {
    "plain": _split,
    "batched": lambda size: _split(size).batch(3),
    "batches-split": lambda size: IterableWrapper(range(size)).batch(3).sharding_filter(),
    "filtered": lambda size: _split(size).filter(_mostly_even),
    "zipped": lambda size: _split(size).zip(_split(size, 1000)),
    "joined": lambda size: _split(size).concat(_split(6, 1000)),
    "forked": _forked,
    "unsplit": lambda size: IterableWrapper(range(size)),
    "shuffled": lambda size: IterableWrapper(range(size)).shuffle().sharding_filter(),
    "shuffled-twice": lambda size: IterableWrapper(range(size)).shuffle().sharding_filter().shuffle(),
    "shuffled-map": lambda size: SequenceWrapper(range(size)).shuffle().sharding_filter(),
    "switched-off": lambda size: IterableWrapper(range(size)).shuffle().set_shuffle(False).sharding_filter(),
}


def _graph(context: Context) -> Any:
    return _GRAPHS[context.scenario.graph](context.scenario.size)


def _dataloader(context: Context, shuffle: bool | None = None) -> list[Any]:
    workers = context.scenario.workers
    method = "fork" if workers else None
    options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": method}
    return list(DataLoader(_graph(context), None, shuffle, collate_fn=as_it_is, **options))


def unshuffled(context: Context) -> None:
    context.see("epochs", read_epochs(context.loader(_graph(context))))


def shuffled(context: Context) -> None:
    for enable in (True, False):
        loader = context.loader(_graph(context), adapters=context.api("adapter.Shuffle")(enable))
        loader.seed(7)
        context.see(f"shuffle_{enable}", read_epochs(loader), f"epochs with Shuffle({enable})")


def map_style(context: Context) -> None:
    source = SequenceWrapper(range(context.scenario.size))
    if context.scenario.graph == "converted":
        loader = context.loader(context.functional(source, "to_iter_datapipe")().sharding_filter())
    else:
        loader = context.loader(source, adapters=methodcaller("sharding_filter"))
    context.see("epochs", read_epochs(loader))


def by_level(context: Context) -> None:
    levels = {"ranks": SHARDING_PRIORITIES.DISTRIBUTED, "workers": SHARDING_PRIORITIES.MULTIPROCESSING}
    loader = context.loader(context.numbers().sharding_filter(levels[context.scenario.graph]))
    context.see("epochs", read_epochs(loader))


def late_group(context: Context) -> None:
    loader = context.loader(_graph(context))
    loader.seed(7)
    with contextlib.suppress(Exception):
        len(loader)  # as frameworks do; whatever the answer, it must not settle the rank
    context.rank.join_group()
    context.see("epochs", read_epochs(loader))


def unshuffled_with_torch(context: Context) -> None:
    context.see("torch", _dataloader(context))


def shuffled_with_torch(context: Context) -> None:
    for enable in (True, False):
        context.see(f"torch_{enable}", _dataloader(context, enable))


def map_style_with_torch(context: Context) -> None:
    source, ranks = SequenceWrapper(range(context.scenario.size)), context.scenario.ranks
    sampler: Any = DistributedSampler(source, ranks, context.rank.index, shuffle=False, drop_last=True)
    context.see("torch", list(sampler))
