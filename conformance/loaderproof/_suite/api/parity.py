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
from loaderproof._suite.api.trial import Trial, read_epochs

__all__ = ["by_level", "late_group", "map_style", "shuffled", "unshuffled"]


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


def _graph(trial: Trial) -> Any:
    return _GRAPHS[trial.scenario.graph](trial.scenario.size)


def _dataloader(trial: Trial, shuffle: bool | None = None) -> list[Any]:
    workers = trial.scenario.workers
    context = "fork" if workers else None
    options: dict[str, Any] = {"num_workers": workers, "multiprocessing_context": context}
    return list(DataLoader(_graph(trial), None, shuffle, collate_fn=as_it_is, **options))


def unshuffled(trial: Trial) -> None:
    trial.see("epochs", read_epochs(trial.loader(_graph(trial))))


def shuffled(trial: Trial) -> None:
    for enable in (True, False):
        loader = trial.loader(_graph(trial), adapters=trial.api("adapter.Shuffle")(enable))
        loader.seed(7)
        trial.see(f"epochs with Shuffle({enable})", read_epochs(loader))


def map_style(trial: Trial) -> None:
    source = SequenceWrapper(range(trial.scenario.size))
    if trial.scenario.graph == "converted":
        loader = trial.loader(trial.functional(source, "to_iter_datapipe")().sharding_filter())
    else:
        loader = trial.loader(source, adapters=methodcaller("sharding_filter"))
    trial.see("epochs", read_epochs(loader))


def by_level(trial: Trial) -> None:
    levels = {"ranks": SHARDING_PRIORITIES.DISTRIBUTED, "workers": SHARDING_PRIORITIES.MULTIPROCESSING}
    loader = trial.loader(trial.numbers().sharding_filter(levels[trial.scenario.graph]))
    trial.see("epochs", read_epochs(loader))


def late_group(trial: Trial) -> None:
    loader = trial.loader(_graph(trial))
    loader.seed(7)
    with contextlib.suppress(Exception):
        len(loader)  # as frameworks do; whatever the answer, it must not settle the rank
    trial.rank.join_group()
    trial.see("epochs", read_epochs(loader))


def _torch_unshuffled(trial: Trial) -> None:
    trial.see("torch", _dataloader(trial))


def _torch_shuffled(trial: Trial) -> None:
    for enable in (True, False):
        trial.see(f"torch with shuffle={enable}", _dataloader(trial, enable))


def _torch_sampler(trial: Trial) -> None:
    source, ranks = SequenceWrapper(range(trial.scenario.size)), trial.scenario.ranks
    sampler: Any = DistributedSampler(source, ranks, trial.rank.index, shuffle=False, drop_last=True)
    trial.see("torch", list(sampler))


BASELINES = {unshuffled: _torch_unshuffled, shuffled: _torch_shuffled, map_style: _torch_sampler}
