"""What runs in which process, and how far ahead."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from loaderproof._probes.pacing import scaled
from loaderproof._probes.touches import count_touches, read_touches, settled_touches, wait_until
from loaderproof._suite.api.context import Context, Recorder, read, read_epochs, take
from loaderproof._suite.api.parts import Append, Touching, Unreplicable, with_pid

# Spent in full only on a loader that never reads ahead.
_PREFETCH_SECONDS = 8.0


@dataclass(frozen=True)
class _Callbacks:
    see: Recorder

    def init(self, datapipe: Any, worker_info: Any) -> Any:
        self.see("callback", ["worker_init_fn", worker_info.num_workers, worker_info.worker_id])
        return datapipe.map(Append(worker_info.worker_id)).map(with_pid)

    def reset(self, datapipe: Any, worker_info: Any, seed_generator: Any) -> Any:
        seed_generator.generate_seed()
        self.see("callback", ["worker_reset_fn", worker_info.num_workers, worker_info.worker_id])
        return datapipe


def callbacks(context: Context) -> None:
    both = _Callbacks(context.see)
    service = context.service(worker_init_fn=both.init, worker_reset_fn=both.reset)
    loader = context.loader(context.numbers().sharding_filter(), service)
    first = read(loader)
    # One item of each worker shows that all have begun the epoch, which is then abandoned.
    take(iter(loader), context.scenario.workers)
    context.see("epochs", [first, read(loader)])


def dispatch(context: Context) -> None:
    log, graph = context.rank.folder / f"touches-{context.rank.index}", context.scenario.graph
    pipe = context.numbers().shuffle() if graph == "shuffled" else context.numbers()
    if context.scenario.ranks > 1:
        pipe = pipe.sharding_filter()
    deal = context.functional(pipe.map(Touching(log)), "sharding_round_robin_dispatch")
    pipe = deal(SHARDING_PRIORITIES.MULTIPROCESSING)
    if graph == "zipped":
        pipe = pipe.zip(context.numbers().sharding_filter()).map(list)
    context.see("epochs", read_epochs(context.loader(pipe.map(with_pid))))
    context.see("reads", [[touch.id, touch.pid] for touch in read_touches(log)])


def unreplicable(context: Context) -> None:
    pipe = context.numbers().sharding_filter().map(with_pid)
    synced = context.scenario.graph == "fullsync"
    pipe = context.functional(pipe, "fullsync")() if synced else Unreplicable(pipe)
    context.see("epochs", read_epochs(context.loader(pipe.map(with_pid))))


def prefetch(context: Context) -> None:
    scenario, log = context.scenario, context.rank.folder / "touches"
    service = context.service(
        main_prefetch_cnt=scenario.main_prefetch, worker_prefetch_cnt=scenario.worker_prefetch
    )
    iterator = iter(context.loader(context.numbers().sharding_filter().map(Touching(log)), service))
    delivered = 0
    # Twice, since a window may widen once the loader has found the items to be cheap.
    for count in (1, scenario.size // 2):
        delivered += len(take(iterator, count))
        ahead = _made_beyond(log, delivered)
        context.see("stall", {"delivered": delivered, "ahead": ahead})
        if ahead <= 0:
            break


def _made_beyond(log: Path, delivered: int) -> int:
    wait_until(lambda: count_touches(log) > delivered, scaled(_PREFETCH_SECONDS))
    return settled_touches(log, 0.2) - delivered
