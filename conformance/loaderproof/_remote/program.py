"""A program is what each rank of a run does. The harness runs any subclass, with or without an adapter."""

import itertools
import logging
import multiprocessing
import os
import pickle
import random
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from loaderproof._contract import Adapter, Setup, Unsupported
from loaderproof._history import events
from loaderproof._probes.samples import IMPORTED_BY

_MOST_NOTICES = 200


class Program:
    """It is pickled, so its class must be importable in the loader's interpreter."""

    ranks: int = 1
    launcher: str = "fork"
    patience: ClassVar[float] = 10.0
    """Seconds with no progress and no process at work that make a hang."""
    survives_trouble: ClassVar[bool] = False
    """Let the other ranks go on after one has raised or died."""

    def setups_to_prepare(self, folder: Path, workdir: Path) -> list[Setup]:
        return []

    def run(self, process: "Process") -> None:
        """Must record `Done`, as `process.stay` does."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """One run as the checking process asks for it, and the files through which the run answers."""

    implementation: str
    program: Program
    folder: Path
    workdir: Path
    prepare: bool
    repeat: int
    """Decides the global random state that each rank starts from."""
    port: int
    inputs: Any = None
    """Plain data for the program, such as the folder of an earlier run."""

    @property
    def output(self) -> Path:
        return self.folder / "output.log"

    @property
    def stacks(self) -> Path:
        return self.folder / "stacks.txt"

    def save(self) -> None:
        (self.folder / "run-spec.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "RunSpec":
        run_spec: RunSpec = pickle.loads((folder / "run-spec.pickle").read_bytes())
        return run_spec


class LoaderRaised(Exception):
    """What the loader raised is the `__cause__`. Any other exception in a rank is the harness's fault."""

    def __init__(self, during: str, epoch: int | None) -> None:
        super().__init__(during, epoch)
        self.during, self.epoch = during, epoch

    def fields(self) -> dict[str, Any]:
        """Those of a `Raised` event."""
        assert self.__cause__ is not None
        chain = [error := self.__cause__]
        for each in chain:
            inner = [each.__cause__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ())]
            chain += [one for one in inner if one is not None and one not in chain]
        return {
            "during": self.during,
            "epoch": self.epoch,
            "type": type(error).__name__,
            "types": sorted({kind.__name__ for each in chain for kind in type(each).__mro__}),
            "message": str(error),
            "traceback": "".join(traceback.format_exception(error)),
        }


class Process:
    """What a program gets in each rank."""

    def __init__(self, run_spec: RunSpec, adapter: Adapter, index: int) -> None:
        self.run_spec, self.adapter, self.index, self.folder = run_spec, adapter, index, run_spec.folder

    def record(self, event: events.Event) -> None:
        events.append(self.folder, event, self.index)

    def stay(self) -> None:
        """Finish, but live on, since the other ranks may still need this end of a process group."""
        self.record(events.Done())
        self.record(events.Closed())
        while True:
            time.sleep(3600)

    @contextmanager
    def calling(self, during: str, epoch: int | None = None) -> Iterator[None]:
        """Charge what is raised inside to the loader."""
        try:
            yield
        except Unsupported:
            raise
        except (Exception, SystemExit) as error:
            raise LoaderRaised(during, epoch) from error


def run_rank(run_spec: RunSpec, adapter: Adapter, index: int) -> None:
    process, code = Process(run_spec, adapter, index), 1
    _seed_generators(run_spec.repeat, index)
    _record_notices(process)
    multiprocessing.set_forkserver_preload(["torch"])
    process.record(events.Started(IMPORTED_BY))
    try:
        run_spec.program.run(process)
        code = 0
    except Unsupported as refusal:
        process.record(events.Refused(str(refusal)))
    except LoaderRaised as raised:
        process.record(events.Raised(**raised.fields()))
    except Exception:
        process.record(events.HarnessFailed(traceback.format_exc()))
    # Shutting down an interpreter that holds torch takes longer than most programs.
    os._exit(code)


def _seed_generators(repeat: int, index: int) -> None:
    """No two ranks, repeats or restarts begin alike, yet a verdict can be had again."""
    import numpy as np
    import torch

    restart = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    seeds = np.random.SeedSequence([repeat, restart, index]).generate_state(3)
    random.seed(int(seeds[0]))
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(int(seeds[2]))


def _record_notices(process: Process) -> None:
    """Record warnings and logged warnings, here and in forked workers."""
    count, make_record = itertools.count(), logging.getLogRecordFactory()

    def notice(message: object, *args: Any, **kwargs: Any) -> None:
        if next(count) < _MOST_NOTICES:
            process.record(events.Notice(str(message)[:1000]))

    def noticing(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.levelno >= logging.WARNING:
            notice(record.msg)
        return record

    logging.setLogRecordFactory(noticing)
    warnings.showwarning = notice
