"""The plain scenario: build one loader on each rank and read some epochs."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, Self

from loaderproof._contract import Adapter, Promises, Setup, Unsupported
from loaderproof._history import events
from loaderproof._probes.samples import Filter, Samples, Stamp
from loaderproof._remote.program import Process, Program
from loaderproof._remote.rank import Rank

Param = bool | int | float | str


@dataclass(frozen=True, kw_only=True)
class Scenario(Program):
    """Equal scenarios share one run. The fields that differ from their defaults are a case's params.

    Known-failures files and stored results key on those params: never change a default or a name.
    A subclass adds fields, and overrides `transform`, `setup` or `play`.
    """

    size: int = 23
    ranks: int = 1
    workers: int = 0
    batch_size: int | None = None
    shuffle: bool = False
    seed: int | None = 7
    epochs: int = 3
    start_method: str | None = None
    """None: the cheapest that the implementation supports."""
    launcher: str = "fork"
    """How the ranks start; a key of `_remote.launchers.LAUNCHERS`."""
    draws: bool = False
    lockstep: bool = False
    """The ranks all-reduce at every step, as a training loop does."""
    abandon: int | None = None
    """Leave every second epoch, from the first, after this many steps."""
    filter: str | None = None
    files: str | None = None
    feature: str | None = None
    """The boolean features of `Setup` to turn on, joined by '+'."""
    nodes: int = 1
    """The ranks share a host, but get torchrun's variables for this many nodes of equal size."""

    prefers_processes: ClassVar[bool] = False
    """Of a loader whose cheapest workers are threads, check the worker processes if it has them."""

    def params(self) -> dict[str, Param]:
        named = (each for each in fields(self) if each.metadata.get("param", True))
        changed = (each.name for each in named if getattr(self, each.name) != each.default)
        return {name: "none" if (value := getattr(self, name)) is None else value for name in changed}

    def dimensions(self) -> dict[str, int]:
        """How large the job is, as results state it."""
        named = {name: getattr(self, name) for name in ("ranks", "nodes", "workers", "epochs")}
        return named | {"samples": self.size, "batch_size": self.batch_size or 1}

    @property
    def cost(self) -> float:
        """Rough seconds on two cores, by which `--quick` chooses."""
        interpreters = self.ranks * (self.launcher != "fork")
        interpreters += self.ranks * {"spawn": self.workers, "forkserver": 1}.get(self.start_method or "", 0)
        return 0.05 * self.ranks * (1 + self.workers) + 1.5 * interpreters + self.size * self.epochs // 50_000

    @property
    def expected_ids(self) -> list[int]:
        ids = range(self.size)
        return list(ids if self.filter is None else filter(Filter(self.filter, self.size).keeps, ids))

    @property
    def needs_group(self) -> bool:
        return self.ranks > 1

    def transform(self, folder: Path) -> Any:
        """`folder` belongs to this run alone, for the files through which its processes signal."""
        return Stamp(draws=self.draws)

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        features: dict[str, Any] = dict.fromkeys(self.feature.split("+") if self.feature else (), True)
        late = "late_group" in features
        return Setup(
            source=Samples(self.size),
            transform=self.transform(folder),
            shuffle=self.shuffle,
            seed=self.seed,
            batch_size=self.batch_size,
            rank=None if late else rank,
            world_size=None if late else self.ranks,
            workers=self.workers,
            start_method=self.start_method or "fork",
            workdir=workdir,
            filter=None if self.filter is None else Filter(self.filter, self.size),
            file_sizes=None if self.files is None else _file_sizes(self.files, self.size),
            **features,
        )

    def setups_to_prepare(self, folder: Path, workdir: Path) -> list[Setup]:
        return [self.setup(0, folder, workdir)]

    def negotiate(self, adapter: Adapter, folder: Path) -> tuple[Self, Promises]:
        """The scenario with the cheapest start method that works, and what the adapter promises for it."""
        refusals, threaded, unoffered = [], [], None
        for method in [self.start_method] if self.start_method else ("fork", "forkserver", "spawn"):
            settled = replace(self, start_method=method)
            setup = settled.setup(0, folder, folder)
            try:
                # An adapter that never heard of a feature must not meet its values, such as a rank of None.
                plain = replace(setup, rank=0, world_size=setup.world_size or self.ranks)
                plain = replace(plain, source=Samples(self.size)) if setup.stream else plain
                promises = adapter.promises(plain)
                if not isinstance(promises, Promises):
                    raise TypeError(f"promises() returned {promises!r} instead of a loaderproof.Promises")
                if lacking := sorted(setup.features - set(promises.features)):
                    unoffered = Unsupported(f"the adapter does not offer the feature {' or '.join(lacking)}")
                    continue
                if promises.worker_kind == "process" or not self.prefers_processes:
                    return settled, promises
                threaded.append((settled, promises))
            except Unsupported as refusal:
                refusals.append(refusal)
        if threaded:
            return threaded[0]
        raise unoffered or refusals[-1]

    def run(self, process: Process) -> None:
        make_setup = partial(self.setup, process.index, process.folder, process.run_spec.workdir)
        rank = Rank(process, make_setup, self.size, self.workers)
        if self.needs_group and "TORCHELASTIC_RUN_ID" not in os.environ:
            rank.set_torchrun_variables(self.nodes)
        self.play(rank)
        self.finish(rank)

    def play(self, rank: Rank) -> None:
        if self.needs_group:
            rank.join_group()
        reader = rank.open()
        rank.record_length(reader, 0)
        for number in range(self.epochs):
            steps = rank.steps(reader, number)
            abandoned = self.abandon is not None and number % 2 == 0
            self.consume(rank, islice(steps, self.abandon) if abandoned else steps)
            del steps  # as after `break`, the iterator is gone before the next one is asked for
            if not abandoned:
                rank.record_length(reader, number)

    def consume(self, rank: Rank, steps: Iterator[Any]) -> None:
        for _ in steps:
            if self.lockstep:
                rank.all_reduce(1)
        # A rank that ends early keeps answering, so unequal steps are counted instead of hanging.
        while self.lockstep and rank.all_reduce(0):
            pass

    def finish(self, rank: Rank) -> None:
        """Runs after `play`. To exit through the interpreter's own shutdown, raise SystemExit."""
        rank.all_reduce(0)
        rank.record(events.Done())
        rank.close_all()


def _file_sizes(name: str, size: int) -> tuple[int, ...]:
    if name == "fours":
        return (4,) * (size // 4)
    weights = {"one": (1,), "two": (1, 1), "unequal": (7, 1, 3, 1, 5, 2, 4)}[name]
    ends = [size * sum(weights[: index + 1]) // sum(weights) for index in range(len(weights))]
    return tuple(end - start for start, end in zip([0, *ends], ends, strict=False) if end > start)
