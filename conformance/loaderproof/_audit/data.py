"""All that an audit has seen of one loader, as plain data for its checkers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from loaderproof._audit.options import Options
from loaderproof._history import Breakdown
from loaderproof._history.epochs import Keys, RankEpoch
from loaderproof._history.traits import Traits
from loaderproof._remote.audit.program import Marks, Traced

_MOST_NAMES = 100_000
_SMALL = 2**40  # a hash is hardly ever below this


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

    def head(self, samples: int) -> "RecordedEpoch":
        """The whole steps within the first `samples`."""
        sizes = self.sizes[: int(np.searchsorted(np.cumsum(self.sizes), samples, side="right"))]
        return replace(self, keys=self.keys[: sizes.sum()], sizes=sizes, ended=False, length=None)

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

    @property
    def attended(self) -> bool:
        return len(self.ranks) == self.world_size

    @property
    def whole(self) -> bool:
        return self.attended and all(each.whole for each in self.ranks)

    @property
    def keys(self) -> Keys:
        return np.concatenate([each.keys for each in self.ranks])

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


@dataclass(kw_only=True, eq=False)
class AuditData:
    options: Options = field(default_factory=Options)
    names: Names = field(default_factory=Names)
    identified: bool = True
    """Samples are known by an id, and not by their content."""
    recorded: str | None = None
    """The loader's name, if it was recorded in a job and not built by a factory."""
    evaluation: bool = False
    """It does not shuffle, and was recorded beside a loader that does."""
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
        return "--id" if self.recorded is None else "id= to record()"
