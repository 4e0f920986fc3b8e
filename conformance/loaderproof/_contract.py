"""The contract between the suite and an implementation; docs/adapters.md explains it."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Protocol


class Unsupported(Exception):
    """The implementation does not offer this setup. The message says why."""


class Source(Protocol):
    """Samples that can be written to files: dicts of ints, strings and, in benchmarks, arrays."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...
    def __iter__(self) -> Iterator[Any]: ...


_FEATURE = {"feature": True}


def _unchanged(sample: Any) -> Any:
    return sample


@dataclass(frozen=True, kw_only=True)
class Packing:
    """Corpora to mix, and the rows to pack their tokens into."""

    corpora: tuple[Source, ...]
    weights: tuple[float, ...]
    """Each corpus's share of the documents, or of the tokens with `Setup.token_shares`. They add up to 1."""
    length: int


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The loader that one rank is to build."""

    source: Source
    transform: Callable[[Any], Any] = _unchanged
    shuffle: bool = False
    seed: int | None = None
    batch_size: int | None = None
    rank: int | None = 0
    world_size: int | None = 1
    workers: int = 0
    start_method: str = "fork"
    workdir: Path = Path()

    # Features. An adapter sees one turned on only if its `Promises.features` names it.
    filter: Callable[[Any], bool] | None = field(default=None, metadata=_FEATURE)
    """Keep the samples for which this is true; applied after the split and before the transform."""
    drop_last: bool = field(default=False, metadata=_FEATURE)
    """Drop short batches."""
    collate: bool = field(default=False, metadata=_FEATURE)
    """Stack each batch into tensors or arrays."""
    evaluation: bool = field(default=False, metadata=_FEATURE)
    """Deliver each sample once across the ranks, at the price of unequal steps or marked padding."""
    timeout: float | None = field(default=None, metadata=_FEATURE)
    """Raise after waiting this many seconds for a worker."""
    file_sizes: tuple[int, ...] | None = field(default=None, metadata=_FEATURE)
    """Store the source, in order, in files of these many samples, and read it from them."""
    late_group: bool = field(default=False, metadata=_FEATURE)
    """The process group starts after `open`; `rank` and `world_size` are None."""
    shuffle_after_split: bool = field(default=False, metadata=_FEATURE)
    """Shuffle within each shard, after ranks and workers have divided the data."""
    any_layout: bool = field(default=False, metadata=_FEATURE)
    """Use the recipe whose batches and random numbers do not depend on the numbers of ranks and workers."""
    unsharded: bool = field(default=False, metadata=_FEATURE)
    """Read the source as a stream, and leave out the step that divides it among the workers."""
    endless: bool = field(default=False, metadata=_FEATURE)
    """Repeat the data for ever within one epoch."""
    dispatch: bool = field(default=False, metadata=_FEATURE)
    """Read the source once a rank, in a process of its own that deals it out to the workers."""
    stream: bool = field(default=False, metadata=_FEATURE)
    """The source can only be iterated. Split it as the library splits a stream that does not split itself."""
    cache: bool = field(default=False, metadata=_FEATURE)
    """Keep the transformed samples, so that later epochs do not transform them again."""
    listed_files: bool = field(default=False, metadata=_FEATURE)
    """With `file_sizes`: give the library the folder, and let it find the files."""
    source_epoch: bool = field(default=False, metadata=_FEATURE)
    """The source has a `set_epoch(number)` of its own. Have it called before each epoch."""
    set_epoch: bool = field(default=False, metadata=_FEATURE)
    """Pass each epoch's number to the library. After a resume, it may be that after the saved epoch."""
    peek: bool = field(default=False, metadata=_FEATURE)
    """The consumer may read one batch, and then open the epoch of the same number again."""
    mesh: tuple[tuple[str, int], ...] | None = field(default=None, metadata=_FEATURE)
    """The job's device mesh as names and sizes, outermost first. `rank` and `world_size` are along "dp"."""
    packing: Packing | None = field(default=None, metadata=_FEATURE)
    """Mix these corpora in place of `source`. `transform` gives a document's tokens; pack them into rows."""
    token_shares: bool = field(default=False, metadata=_FEATURE)
    """With `packing`: the weights are shares of the tokens, and not of the documents."""
    tuned: bool = field(default=False, metadata=_FEATURE)
    """Use the library's fastest settings, for a benchmark."""
    threads: int | None = field(default=None, metadata=_FEATURE)
    """With `tuned`: the transform mostly waits, so keep this many calls of it in flight for each worker."""
    processes: bool = field(default=False, metadata=_FEATURE)
    """With `tuned`, of a library that has both: use worker processes in place of threads."""
    timed: bool = field(default=False, metadata=_FEATURE)
    """A benchmark's default row: keep the library's defaults, and leave out what only the suite needs."""
    in_memory: bool = field(default=False, metadata=_FEATURE)
    """With `timed`: follow the library's advice for data that is in memory."""

    @property
    def features(self) -> frozenset[str]:
        """The names of the features that are turned on."""
        return frozenset(name for name in FEATURES if getattr(self, name) not in (None, False))


FEATURES = frozenset(each.name for each in fields(Setup) if each.metadata.get("feature"))


@dataclass(frozen=True, kw_only=True)
class Promises:
    """What the library's own documentation promises for one setup."""

    features: Collection[str] = ()
    """The features of `Setup` that `open` supports."""
    tail: Literal["keep", "drop", "pad"] = "keep"
    """What becomes of the samples that do not divide over the ranks."""
    tail_bound: int | None = None
    """The most samples dropped or padded in an epoch, over all ranks. None: fewer than the ranks."""
    short_batches: int | None = None
    """The most short batches that a rank makes in an epoch. None: one a worker."""
    read_ahead: int | None = None
    """The most samples transformed beyond those delivered. None: no bound is stated."""
    shuffle_buffer: int | None = None
    """The most samples that a shuffle mixes at a time, such as a buffer or a file. None: all of the data."""
    worker_kind: Literal["process", "thread"] = "process"
    seeds_globals: bool = False
    """The recipe has the script seed the global generators, so `open` does it on the script's behalf."""
    remote_workers: bool = False
    """A cluster starts the worker processes, so `Setup.start_method` does not apply to them."""
    resume_after_last_step: Literal["nothing", "next"] = "nothing"
    """What a state yields that was saved after an epoch's last batch, before its iterator ended."""
    resume_after_end: Literal["nothing", "next"] = "next"
    """What a state yields that was saved after the epoch's iterator ended."""
    guarantees: Mapping[str, str] = field(default_factory=dict)
    """Requirement id to where the library promises it. Only these can be broken promises."""
    limits: Mapping[str, str] = field(default_factory=dict)
    """Requirement id to where the library says that it does not hold.

    If `guarantees` names it too, the limit covers wrong data, and a crash or a hang breaks the promise.
    """
    inherited: Mapping[str, str] = field(default_factory=dict)
    """Requirement id to the component of another library that has this fault, as in "torch's DataLoader"."""
    dataloader2: str | None = None
    """The module that offers the DataLoader2 API, for the areas PARITY and API."""
    collective_state: bool = False
    """All ranks must take the state together, so it is asked for only at the steps that all of them reach."""
    idle_seconds: float = 0.0
    """The longest that the loader waits on a timer of its own. It is added to the deadline of a hang."""

    def __post_init__(self) -> None:
        if isinstance(self.features, str):
            raise ValueError(f"Promises.features is a collection of names: write [{self.features!r}]")
        choices = {
            "tail": ("keep", "drop", "pad"),
            "worker_kind": ("process", "thread"),
            "resume_after_last_step": ("nothing", "next"),
            "resume_after_end": ("nothing", "next"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"Promises.{name} is {getattr(self, name)!r}, but must be one of {allowed}")
        if not isinstance(self.idle_seconds, int | float) or not 0 <= self.idle_seconds <= 3600:
            raise ValueError(f"Promises.idle_seconds is {self.idle_seconds!r}, but must be from 0 to 3600")
        if unknown := sorted(set(self.features) - FEATURES):
            raise ValueError(f"Promises.features names {unknown}, but the features are {sorted(FEATURES)}")
        # Plain containers, so that the checking process can read them without the adapter's classes.
        object.__setattr__(self, "features", frozenset(self.features))
        object.__setattr__(self, "guarantees", dict(self.guarantees))
        object.__setattr__(self, "limits", dict(self.limits))
        object.__setattr__(self, "inherited", dict(self.inherited))


class Reader(Protocol):
    """One live loader.

    Optional methods, looked up on the instance:

    - `length() -> int`: the loader's own `len`; a TypeError means that it has none.
    - `state() -> Any`: the loader's own state, untouched.
    - `padding() -> int`: how many samples at the end of the last batch the loader marks as padding.
    """

    def epoch(self, number: int) -> Iterator[Any]: ...
    def close(self) -> None: ...


class Adapter:
    """A library's documented recipe and no more. Constructed with no arguments."""

    name: str
    version: str = ""
    concurrent_runs: bool = False
    """Whether two jobs may run on one host at once. `check` is then faster where it has two cores."""

    def promises(self, setup: Setup) -> Promises:
        """Say what the library promises for `setup`, or raise `Unsupported`."""
        return Promises()

    def prepare(self, setup: Setup) -> None:
        """Write what `open` will read into `setup.workdir`. Runs once, before the ranks, untimed."""

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> Reader:
        """Build this rank's loader; resume it if `states` holds the state of every old rank."""
        raise NotImplementedError(f"{type(self).__name__} must define open(setup, states=None)")
