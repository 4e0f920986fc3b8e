"""All that an audit has seen of one loader, as plain data for its checkers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Protocol

import numpy as np

from loaderproof._audit.options import Options
from loaderproof._checkers.counts import counted
from loaderproof._history import Breakdown
from loaderproof._history.epochs import Keys, RankEpoch
from loaderproof._history.traits import DatasetInfo, Traits
from loaderproof._remote.audit.program import Marks, Traced

_MOST_NAMES = 100_000
_SMALL = 2**40  # a hash is hardly ever below this
SPACE = 2**40
"""The key of a sample that is known by its index is that index, plus a multiple of this for its dataset."""

Identity = Literal["id", "index", "guess", "content"]
"""How samples are known. `guess` is by a field that has a usual name for an id."""
Generators = Mapping[int, Mapping[str, tuple[int, int]]]
"""For each worker, the generators that its first batch used, with their states before and after it."""


class ShowProgress(Protocol):
    def __call__(self, text: str, share: float | None = None) -> None: ...


def no_progress(text: str, share: float | None = None) -> None:
    pass


class Checkpoint(NamedTuple):
    by: str
    """`torch` for what `torch.save` wrote, `loader` for a loader's state, `file` for any other file."""
    digest: int


@dataclass(frozen=True, eq=False)
class Tokens:
    counts: Keys
    """The tokens of each step, without padding."""
    runs: Keys
    """The hashes of runs of tokens. All those that `stride` divides are here."""
    sizes: Keys
    """The hashes of each step."""
    stride: int


class Names:
    """Each sample is a 64-bit key. An integer id is its own; the first other ids are kept for messages."""

    def __init__(self) -> None:
        self._texts: dict[int, str] = {}

    def key(self, id: object) -> int:
        if type(id) is int and -(2**63) <= id < 2**63:
            return id
        key = hash(repr(id))
        if len(self._texts) < _MOST_NAMES:
            self._texts.setdefault(key, repr(id)[:200])
        return key

    def are_numbers(self, keys: Keys) -> bool:
        return len(keys) > 0 and self.of(keys[:1]) == keys[:1].tolist()

    def text(self, key: int) -> str | None:
        return self._texts.get(key)

    def of(self, keys: Iterable[int]) -> list[int | str]:
        """Those of `keys` that still have a name."""
        full = len(self._texts) == _MOST_NAMES
        named = (int(key) for key in keys if not full or key in self._texts or abs(int(key)) < _SMALL)
        return [self._texts.get(key, key) for key in named]


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedEpoch(RankEpoch):
    """What one rank got from one iteration of a user's loader."""

    length: int | None = None
    label: int | None = None
    """The epoch that the loader had been told."""
    traits: Traits = field(default_factory=Traits)
    resumed: bool = False
    """It may have begun in the middle of an epoch."""
    resumed_at: int = 0
    """In an epoch that was joined from several starts, the step at which the last one took over."""
    loop: int | None = None
    """The epoch by the loop's own count."""
    time: float = 0.0
    local_rank: int | None = None
    by: Identity = "id"
    dataset: DatasetInfo | None = None
    marks: Marks = field(default_factory=dict)
    """Of the first samples."""
    tokens: Tokens | None = None
    edges: Sequence[Keys] = ()
    """The hashes of the first, the middle and the last run of tokens in its rows."""
    saves: Sequence[tuple[int, Checkpoint]] = ()
    """Each with the steps that had been taken."""
    loads: frozenset[Checkpoint] = frozenset()
    """Just before it began."""
    trained_at: int | None = None
    """The steps that had been taken at its first backward pass."""
    generators: Generators = field(default_factory=dict)
    left: bool = False
    """The job went on, or ended well, with no backward pass for its last batch."""
    joins: bool = False
    """It ran under DDP's `Join`."""
    replayed: int | None = None
    """If `itertools.cycle` has cached its batches, the least steps that they have served since its end."""
    damaged: bool = False
    """Part of its record is missing."""

    @property
    def steps(self) -> int:
        return len(self.sizes)

    @property
    def whole(self) -> bool:
        """A loop that counts to `len` never sees the end."""
        return self.ended or self.steps == self.length

    @property
    def workers(self) -> int:
        return self.traits.workers or 0

    @property
    def finite(self) -> bool:
        return self.ended or self.steps <= (self.length or -1)

    @property
    def sampler_divides(self) -> bool:
        """Whether its sampler takes only a part of the dataset, as a DistributedSampler does."""
        batch = self.traits.batch_size or int(self.sizes.max(initial=1))
        samples = (
            len(self.keys) if self.ended and not self.resumed else (self.length or 2**62) * batch - batch + 1
        )
        return samples <= 0.6 * (self.traits.size or 0)

    def head(self, samples: int) -> "RecordedEpoch":
        """The whole steps within the first `samples`."""
        steps = int(np.searchsorted(np.cumsum(self.sizes), samples, side="right"))
        return replace(self.between(0, steps), ended=False, length=None)

    def between(self, start: int, stop: int | None = None) -> "RecordedEpoch":
        """These of its steps."""
        stop = self.steps if stop is None else stop

        def part(values: Keys, sizes: Keys) -> Keys:
            return values[int(sizes[:start].sum()) : int(sizes[:stop].sum())]

        if (tokens := self.tokens) is not None:
            counts, runs = tokens.counts[start:stop], part(tokens.runs, tokens.sizes)
            tokens = Tokens(counts, runs, tokens.sizes[start:stop], tokens.stride)
        first, keys = int(self.sizes[:start].sum()), part(self.keys, self.sizes)
        return replace(
            self,
            keys=keys,
            sizes=self.sizes[start:stop],
            ended=self.ended and stop >= self.steps,
            length=self.length and max(self.length - start, 0),
            marks={name: column[first : first + len(keys)] for name, column in self.marks.items()},
            tokens=tokens,
            saves=[(step - start, saved) for step, saved in self.saves if start <= step <= stop],
        )

    def as_runs(self, stride: int) -> "RecordedEpoch":
        """With runs of tokens in the place of its samples."""
        if (tokens := self.tokens) is None:
            return self
        kept = tokens.runs % stride == 0
        steps = np.repeat(np.arange(self.steps), tokens.sizes)[kept]
        return replace(self, keys=tokens.runs[kept], sizes=np.bincount(steps, minlength=self.steps), marks={})

    def streams(self) -> list[Keys]:
        """What each worker of a stream gave, if they took turns. Workers that are dealt indices are one."""
        if self.traits.indexed or self.workers < 2:
            return [self.keys]
        turns = np.repeat(np.arange(self.steps) % self.workers, self.sizes)
        return [self.keys[turns == worker] for worker in range(self.workers)]


@dataclass(frozen=True, eq=False)
class Epoch:
    title: str
    ranks: Sequence[RecordedEpoch]
    """In the order of their ranks, of which some may be missing."""
    world_size: int
    offered: int | None = None
    """The samples that the ranks' map-style datasets hold between them."""
    separate: bool = False
    """The ranks' indices refer to different datasets, so one rank's keys say nothing of another's."""

    @property
    def attended(self) -> bool:
        return len(self.ranks) == self.world_size

    @property
    def whole(self) -> bool:
        return self.attended and all(each.whole for each in self.ranks)

    @property
    def keys(self) -> Keys:
        return np.concatenate([each.keys for each in self.ranks])

    @property
    def size(self) -> int:
        return sum(len(each.keys) for each in self.ranks)

    @property
    def steps(self) -> int:
        return max(each.steps for each in self.ranks)

    @property
    def length(self) -> int | None:
        return self.ranks[0].length

    @property
    def tokens(self) -> int:
        return sum(int(each.tokens.counts.sum()) for each in self.ranks if each.tokens)

    @cached_property
    def tally(self) -> tuple[Keys, Keys]:
        """Its distinct keys in order, and how often each came."""
        return counted([each.keys for each in self.ranks])

    @property
    def uneven_batches(self) -> bool:
        """Apart from each worker's last, as when they are cut by length."""
        return any(len(set(each.sizes[: -len(each.streams())].tolist())) > 1 for each in self.ranks)

    @property
    def repeats(self) -> int:
        return self.size - len(self.tally[0])

    def between(self, start: int, stop: int | None = None) -> "Epoch":
        return replace(self, ranks=[each.between(start, stop) for each in self.ranks])

    def as_runs(self, stride: int) -> "Epoch":
        return replace(self, ranks=[each.as_runs(stride) for each in self.ranks])

    @cached_property
    def batch(self) -> int:
        return max(1, *(each.traits.batch_size or int(each.sizes.max(initial=1)) for each in self.ranks))

    @property
    def workers(self) -> int:
        return max(each.workers for each in self.ranks)


@dataclass(frozen=True)
class FieldDigests:
    """The first samples that one worker gave in one epoch, with the size and digest of each field."""

    rank: int
    worker: int
    epoch: int | None
    """None in the run on one rank."""
    ids: Sequence[int]
    fields: Marks


def field_digests(epoch: Epoch, number: int | None) -> Iterator[FieldDigests]:
    for each in epoch.ranks:
        size, workers = max(map(len, each.marks.values()), default=0), max(each.workers, 1)
        turns = np.repeat(np.arange(each.steps) % workers, each.sizes)[:size]  # workers take turns
        whole = {name: column for name, column in each.marks.items() if len(column) == size}
        for worker in range(workers):
            if own := np.flatnonzero(turns == worker).tolist():
                fields = {name: [column[at] for at in own] for name, column in whole.items()}
                yield FieldDigests(each.rank, worker, number, each.keys[own].tolist(), fields)


Point = Literal["mid-epoch", "last-step", "epoch-end", "later-epoch", "twice", "workers", "ranks"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Resumed:
    """What new processes delivered from a state that a factory's loader saved."""

    point: Point
    epoch: int
    step: int | None
    """Where the uninterrupted run was at that state. None is after the epoch's end."""
    epochs: Sequence[Epoch]
    breakdown: Breakdown | None = None
    earlier_step: int = 0
    """Where the loader that saved the state had itself been resumed."""
    retried: "Resumed | None" = None
    """The same with another loop: one that goes on with the next epoch, or that leaves out `set_epoch`."""


@dataclass(kw_only=True, eq=False)
class AuditData:
    options: Options = field(default_factory=Options)
    names: Names = field(default_factory=Names)
    identified: bool = True
    """Samples are known by an id, and not by their content."""
    recorded: str | None = None
    """The loader's name, if it was recorded in a job and not built by a factory."""
    evaluation: bool = False
    """It was recorded beside a loader that is trained on, and is not trained on itself."""
    busiest: bool = True
    """No other loader of the job took as many steps."""
    watched: bool = False
    problems: Sequence[str] = ()
    """What is wrong with the files of its records."""
    runs: list[list[Epoch]] = field(default_factory=list)
    """The two runs of a factory, or each start of a job."""
    seeded: bool = False
    baseline: RecordedEpoch | None = None
    """An epoch on one rank with one worker."""
    no_baseline: str = ""
    shortage: str = ""
    """What the host ran out of, which leaves nothing to judge."""
    repeated_indices: int = 0
    """By the sampler, in the baseline."""
    unset: Epoch | None = None
    """The head of a third epoch, for which `set_epoch` was not called."""
    reseeded: Epoch | None = None
    further: list[list[Epoch]] = field(default_factory=list)
    """More epochs of a factory, a run for each seed."""
    other_nodes: Epoch | None = None
    """The first epoch on several nodes if the runs were on one, and on one if they were on several."""
    hashed_alike: Sequence[Epoch] = ()
    """The first run again, with ranks that all hash strings alike."""
    held_out: dict[str, Sequence[Epoch]] = field(default_factory=dict)
    """The epochs of each loader that must not share its samples."""
    uninterrupted: Sequence[Epoch] = ()
    """The run that saved the states of `resumes`."""
    resumes: list[Resumed] = field(default_factory=list)
    omitted: dict[str, str] = field(default_factory=dict)
    """For a requirement, why a run that it needs was not made or broke down."""
    longer: Sequence[Epoch] = ()
    """The heads of many epochs."""
    digests: list[FieldDigests] = field(default_factory=list)
    traces: Sequence[Traced] = ()
    breakdown: Breakdown | None = None

    @property
    def epochs(self) -> list[Epoch]:
        return [epoch for run in self.runs for epoch in run]

    @property
    def rank_epochs(self) -> Iterator[RecordedEpoch]:
        return (each for epoch in self.epochs for each in epoch.ranks)

    @property
    def traits(self) -> Traits:
        return next((each.traits for each in self.rank_epochs), Traits())

    @property
    def world_size(self) -> int:
        return max((epoch.world_size for epoch in self.epochs), default=self.options.world_size)

    @property
    def id_flag(self) -> str:
        return "--id" if self.recorded is None or self.watched else "id= to record()"

    @property
    def by(self) -> Identity:
        return next(
            (each.by for each in self.rank_epochs if each.steps), "id" if self.identified else "content"
        )

    @cached_property
    def stride(self) -> int:
        """That of the runs of tokens which every record has. 0 if tokens are not followed."""
        runs = [*self.runs, *self.further, self.uninterrupted, *(each.epochs for each in self.resumes)]
        every = [self.baseline, *(each for run in runs for epoch in run for each in epoch.ranks)]
        return max((each.tokens.stride for each in every if each and each.tokens), default=0)
