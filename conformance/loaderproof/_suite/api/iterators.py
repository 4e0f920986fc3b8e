"""The loader and its iterator: their life, their limits and their refusals."""

from typing import Any

from loaderproof._suite.api.parts import Marking
from loaderproof._suite.api.trial import Trial, read, read_epochs, take

__all__ = [
    "adapters",
    "after_shutdown",
    "limit_zero",
    "limits",
    "misuse",
    "one_iterator",
    "pauses",
    "restart_while_paused",
]


def _loader(trial: Trial) -> Any:
    pipe = trial.numbers().sharding_filter()
    return trial.loader(trial.functional(pipe, "prefetch")(4) if trial.scenario.graph == "prefetch" else pipe)


def one_iterator(trial: Trial) -> None:
    loader = _loader(trial)
    unused = iter(loader)
    used = iter(loader)
    take(used, 2)
    trial.attempt("`next` on an unused iterator after a newer `iter`", lambda: next(unused))
    newest = iter(loader)
    begun = take(newest, 3)
    trial.attempt("`next` on a half-read iterator after a newer `iter`", lambda: next(used))
    trial.see("the newest iterator's items", begun + take(newest))


def after_shutdown(trial: Trial) -> None:
    """Not in mid-epoch: whether such a shutdown returns is another requirement's subject."""
    unused, used = _loader(trial), _loader(trial)
    unused.shutdown()
    trial.attempt("iterating after a shutdown before any epoch", lambda: read(unused))
    read(used)
    used.shutdown()
    trial.attempt("iterating after a shutdown after an epoch", lambda: read(used))
    with _loader(trial) as entered:
        trial.see("the items inside `with`", read(entered))
    trial.attempt("iterating after leaving `with`", lambda: read(entered))


def adapters(trial: Trial) -> None:
    pipe = trial.numbers().shuffle().sharding_filter()
    unshuffle, service = trial.api("adapter.Shuffle")(False), trial.service()
    several = trial.loader(pipe, service, [unshuffle, Marking("a"), Marking("b"), Marking("c")])
    trial.see("the epochs under three adapters", read_epochs(several))
    # Two loaders that are alive together, from one graph and one service.
    first, second = iter(several), iter(trial.loader(pipe, service, Marking("a")))
    begun = take(first, 2)
    trial.see("the items of a second loader on the same graph and service", take(second))
    trial.see("the items of the first loader meanwhile", begun + take(first))
    trial.see("the items of the caller's graph", read(pipe))


def limits(trial: Trial) -> None:
    loader = _loader(trial)
    iterator, parts = iter(loader), []
    iterator.limit(3)
    parts += [take(iterator), take(iterator)]
    iterator.resume()
    parts.append(take(iterator))
    for limit in (5, None):
        iterator.limit(limit)
        iterator.resume()
        parts.append(take(iterator))
    trial.see("the items under limit(3), while paused, after resume(), under limit(5) and with none", parts)
    trial.see("the next epoch", read(loader))


def pauses(trial: Trial) -> None:
    loader = _loader(trial)
    iterator, parts = iter(loader), []
    for count in (1, 4):
        parts.append(take(iterator, count))
        loader._pause()
        parts.append(take(iterator))
        loader._resume()
    trial.see("the items before, during and after two pauses", [*parts, take(iterator)])
    trial.see("the next epoch", read(loader))


def limit_zero(trial: Trial) -> None:
    iterator = iter(_loader(trial))
    iterator.limit(0)
    limited = take(iterator)
    iterator.limit(None)
    iterator.resume()
    trial.see("the items under limit(0) and after it", [limited, take(iterator)])


def restart_while_paused(trial: Trial) -> None:
    loader = _loader(trial)
    iterator = iter(loader)
    iterator.limit(3)
    trial.see("the items under limit(3)", take(iterator))
    trial.see("the epoch after one that was left paused", read(loader))


def misuse(trial: Trial) -> None:
    """Each refusal may come as late as the first item. Its sound twin shows that nothing else is amiss."""
    workers, ranks = trial.api("MultiProcessingReadingService"), trial.api("DistributedReadingService")

    def run(service: Any, seed: int = 0) -> list[Any]:
        loader = trial.loader(trial.numbers().sharding_filter(), service)
        loader.seed(seed)
        return read(loader)

    trial.attempt("a known start method", lambda: run(workers(1, trial.scenario.start_method)))
    trial.attempt("the start method 'spoon'", lambda: run(workers(1, "spoon")))
    trial.attempt("the seed 2**64 - 1", lambda: run(None, 2**64 - 1))
    trial.attempt("the seed 2**64", lambda: run(None, 2**64))
    trial.attempt("a distributed service with no process group", lambda: run(ranks()))
    trial.rank.join_group()
    trial.attempt("a distributed service with a process group", lambda: run(ranks()))
