"""The loader and its iterator: their life, their limits and their refusals."""

from typing import Any

from loaderproof._suite.api.context import Context, read, read_epochs, take
from loaderproof._suite.api.parts import Marking


def _loader(context: Context) -> Any:
    pipe = context.numbers().sharding_filter()
    return context.loader(
        context.functional(pipe, "prefetch")(4) if context.scenario.graph == "prefetch" else pipe
    )


def one_iterator(context: Context) -> None:
    loader = _loader(context)
    unused = iter(loader)
    used = iter(loader)
    take(used, 2)
    context.attempt("unused", lambda: next(unused), "`next` on an unused iterator after a newer `iter`")
    newest = iter(loader)
    begun = take(newest, 3)
    context.attempt("half_read", lambda: next(used), "`next` on a half-read iterator after a newer `iter`")
    context.see("newest", begun + take(newest), "the newest iterator's items")


def after_shutdown(context: Context) -> None:
    """Not in mid-epoch: whether such a shutdown returns is another requirement's subject."""
    unused, used = _loader(context), _loader(context)
    unused.shutdown()
    context.attempt("before_epoch", lambda: read(unused), "iterating after a shutdown before any epoch")
    read(used)
    used.shutdown()
    context.attempt("after_epoch", lambda: read(used), "iterating after a shutdown after an epoch")
    with _loader(context) as entered:
        context.see("inside_with", read(entered), "the items inside `with`")
    context.attempt("after_with", lambda: read(entered), "iterating after leaving `with`")


def adapters(context: Context) -> None:
    pipe = context.numbers().shuffle().sharding_filter()
    unshuffle, service = context.api("adapter.Shuffle")(False), context.service()
    several = context.loader(pipe, service, [unshuffle, Marking("a"), Marking("b"), Marking("c")])
    context.see("adapted", read_epochs(several), "the epochs under three adapters")
    # Two loaders that are alive together, from one graph and one service.
    first, second = iter(several), iter(context.loader(pipe, service, Marking("a")))
    begun = take(first, 2)
    context.see("second", take(second), "the items of a second loader on the same graph and service")
    context.see("first", begun + take(first), "the items of the first loader meanwhile")
    context.see("caller", read(pipe), "the items of the caller's graph")


def limits(context: Context) -> None:
    loader = _loader(context)
    iterator, parts = iter(loader), []
    iterator.limit(3)
    parts += [take(iterator), take(iterator)]
    iterator.resume()
    parts.append(take(iterator))
    for limit in (5, None):
        iterator.limit(limit)
        iterator.resume()
        parts.append(take(iterator))
    context.see(
        "parts", parts, "the items under limit(3), while paused, after resume(), under limit(5) and with none"
    )
    context.see("next_epoch", read(loader), "the next epoch")


def pauses(context: Context) -> None:
    loader = _loader(context)
    iterator, parts = iter(loader), []
    for count in (1, 4):
        parts.append(take(iterator, count))
        loader._pause()
        parts.append(take(iterator))
        loader._resume()
    context.see("parts", [*parts, take(iterator)], "the items before, during and after two pauses")
    context.see("next_epoch", read(loader), "the next epoch")


def limit_zero(context: Context) -> None:
    iterator = iter(_loader(context))
    iterator.limit(0)
    limited = take(iterator)
    iterator.limit(None)
    iterator.resume()
    context.see("parts", [limited, take(iterator)], "the items under limit(0) and after it")


def restart_while_paused(context: Context) -> None:
    loader = _loader(context)
    iterator = iter(loader)
    iterator.limit(3)
    context.see("limited", take(iterator), "the items under limit(3)")
    context.see("next_epoch", read(loader), "the epoch after one that was left paused")


def misuse(context: Context) -> None:
    """Each refusal may come as late as the first item. Its sound twin shows that nothing else is amiss."""
    workers, ranks = context.api("MultiProcessingReadingService"), context.api("DistributedReadingService")

    def run(service: Any, seed: int = 0) -> list[Any]:
        loader = context.loader(context.numbers().sharding_filter(), service)
        loader.seed(seed)
        return read(loader)

    context.attempt(
        "known_method", lambda: run(workers(1, context.scenario.start_method)), "a known start method"
    )
    context.attempt("unknown_method", lambda: run(workers(1, "spoon")), "the start method 'spoon'")
    context.attempt("largest_seed", lambda: run(None, 2**64 - 1), "the seed 2**64 - 1")
    context.attempt("too_large_seed", lambda: run(None, 2**64), "the seed 2**64")
    context.attempt("no_group", lambda: run(ranks()), "a distributed service with no process group")
    context.rank.join_group()
    context.attempt("with_group", lambda: run(ranks()), "a distributed service with a process group")
