"""The tools of the `graph` module."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper, Mapper

from loaderproof._suite.api.parts import Append
from loaderproof._suite.api.trial import Trial, read

__all__ = ["edit", "search", "wrap_tail"]


class _OwnMapper(Mapper[Any]):
    pass


class _Holder(IterDataPipe[Any]):
    """Holds its sources in a list and in a dict."""

    def __init__(self, listed: Any, named: Any) -> None:
        self.listed, self.named = [listed], {"source": named}

    def __iter__(self) -> Iterator[Any]:
        yield from self.listed[0]
        yield from self.named["source"]


def _tail(graph: Any) -> Any:
    ((tail, _),) = graph.values()
    return tail


def search(trial: Trial) -> None:
    traverse, find, list_all = (trial.api(f"graph.{n}") for n in ("traverse_dps", "find_dps", "list_dps"))
    source: Any = IterableWrapper(range(3))
    deep = source.map(str)
    left, right = deep.map(str), source.map(str)
    subclass = _OwnMapper(right, str)
    tail = left.concat(subclass)
    pipes = {"source": source, "deep": deep, "left": left, "right": right, "subclass": subclass, "tail": tail}
    names, graph = {id(pipe): name for name, pipe in pipes.items()}, traverse(tail)
    found = {
        "find_dps for Mapper": find(graph, Mapper),
        "find_dps for a source that two branches share": find(graph, IterableWrapper),
        "find_dps for a type that is absent": find(graph, _Holder),
        "list_dps": list_all(graph),
        "list_dps without left": list_all(graph, left),
        "list_dps without deep and subclass": list_all(graph, [deep, subclass]),
    }
    for call, result in found.items():
        trial.see(f"the result of {call}", [names.get(id(pipe), repr(pipe)) for pipe in result])


def edit(trial: Trial) -> None:
    traverse, replace, remove = (trial.api(f"graph.{n}") for n in ("traverse_dps", "replace_dp", "remove_dp"))
    consumers: dict[str, Callable[[Any], Any]] = {
        "an attribute": lambda pipe: pipe.map(Append("end")),
        "a tuple": lambda pipe: IterableWrapper([]).concat(pipe),
        "a list and a dict": lambda pipe: _Holder(pipe, pipe),
        "nothing": lambda pipe: pipe,
    }
    for holder, consume in consumers.items():
        old: Any = IterableWrapper([0]).map(Append("old"))
        graph = replace(traverse(consume(old)), old, IterableWrapper([1]).map(Append("new")))
        trial.see(f"the items after replace_dp of a pipe held by {holder}", read(_tail(graph)))
        old = IterableWrapper([0]).map(Append("old"))
        graph = remove(traverse(consume(old)), old)
        trial.see(f"the items after remove_dp of a pipe held by {holder}", read(_tail(graph)))
    source: Any = IterableWrapper([0])
    joined = source.zip(IterableWrapper([1]))
    graph = traverse(joined.map(list))
    trial.attempt("removing a source", lambda: len(remove(graph, source)))
    trial.attempt("removing a pipe with two inputs", lambda: len(remove(graph, joined)))


def wrap_tail(trial: Trial) -> None:
    traverse, replace = trial.api("graph.traverse_dps"), trial.api("graph.replace_dp")
    for place, added in {"an inner pipe": 1, "the last pipe": 0}.items():
        old: Any = IterableWrapper([0])
        new = old.map(Append("wrapper"))
        graph = replace(traverse(old.map(Append("end")) if added else old), old, new)
        # Asked of the wrapper itself, since a graph with a loop in it cannot be read.
        trial.see(f"whether the wrapper that replaced {place} still reads from it", new.datapipe is old)
        if new.datapipe is old:
            trial.see(f"the items after {place} was replaced by its own wrapper", read(_tail(graph)))
