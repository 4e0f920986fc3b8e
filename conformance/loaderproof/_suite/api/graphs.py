"""The tools of the `graph` module."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import IterableWrapper, Mapper

from loaderproof._suite.api.context import Context, read
from loaderproof._suite.api.parts import Append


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


def search(context: Context) -> None:
    traverse, find, list_all = (context.api(f"graph.{n}") for n in ("traverse_dps", "find_dps", "list_dps"))
    source: Any = IterableWrapper(range(3))
    deep = source.map(str)
    left, right = deep.map(str), source.map(str)
    subclass = _OwnMapper(right, str)
    tail = left.concat(subclass)
    pipes = {"source": source, "deep": deep, "left": left, "right": right, "subclass": subclass, "tail": tail}
    names, graph = {id(pipe): name for name, pipe in pipes.items()}, traverse(tail)
    found = {
        ("mappers", "find_dps for Mapper"): find(graph, Mapper),
        ("shared", "find_dps for a source that two branches share"): find(graph, IterableWrapper),
        ("absent", "find_dps for a type that is absent"): find(graph, _Holder),
        ("listed", "list_dps"): list_all(graph),
        ("without_one", "list_dps without left"): list_all(graph, left),
        ("without_two", "list_dps without deep and subclass"): list_all(graph, [deep, subclass]),
    }
    for (name, call), result in found.items():
        context.see(name, [names.get(id(pipe), repr(pipe)) for pipe in result], f"the result of {call}")


def edit(context: Context) -> None:
    traverse, replace, remove = (
        context.api(f"graph.{n}") for n in ("traverse_dps", "replace_dp", "remove_dp")
    )
    consumers: dict[str, Callable[[Any], Any]] = {
        "attribute": lambda pipe: pipe.map(Append("end")),
        "tuple": lambda pipe: IterableWrapper([]).concat(pipe),
        "containers": lambda pipe: _Holder(pipe, pipe),
        "none": lambda pipe: pipe,
    }
    for holder, consume in consumers.items():
        old: Any = IterableWrapper([0]).map(Append("old"))
        graph = replace(traverse(consume(old)), old, IterableWrapper([1]).map(Append("new")))
        context.see(
            f"replaced_in_{holder}",
            read(_tail(graph)),
            f"the items after replace_dp of a pipe (holder: {holder})",
        )
        old = IterableWrapper([0]).map(Append("old"))
        graph = remove(traverse(consume(old)), old)
        context.see(
            f"removed_in_{holder}",
            read(_tail(graph)),
            f"the items after remove_dp of a pipe (holder: {holder})",
        )
    source: Any = IterableWrapper([0])
    joined = source.zip(IterableWrapper([1]))
    graph = traverse(joined.map(list))
    context.attempt("remove_source", lambda: len(remove(graph, source)), "removing a source")
    context.attempt("remove_join", lambda: len(remove(graph, joined)), "removing a pipe with two inputs")


def wrap_tail(context: Context) -> None:
    traverse, replace = context.api("graph.traverse_dps"), context.api("graph.replace_dp")
    for place, added in {"inner": 1, "last": 0}.items():
        old: Any = IterableWrapper([0])
        new = old.map(Append("wrapper"))
        graph = replace(traverse(old.map(Append("end")) if added else old), old, new)
        # Asked of the wrapper itself, since a graph with a loop in it cannot be read.
        context.see(
            f"{place}_reads",
            new.datapipe is old,
            f"whether the wrapper that replaced the {place} pipe still reads from it",
        )
        if new.datapipe is old:
            context.see(
                f"{place}_items",
                read(_tail(graph)),
                f"the items after the {place} pipe was replaced by its own wrapper",
            )
