"""One rank: it drives the adapter for a scenario and records what comes out."""

import itertools
import logging
import multiprocessing
import os
import random
import reprlib
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from loaderproof._contract import Adapter, Reader, Setup, Unsupported
from loaderproof._harness.remote.run_spec import RunSpec
from loaderproof._probes.batches import describe_sample, is_batch, rows
from loaderproof._probes.samples import IMPORTED_BY

_END = object()
_MOST_NOTICES = 200


class LoaderRaised(Exception):
    """What the loader raised is the `__cause__`. Any other exception in a rank is the harness's fault."""

    def __init__(self, during: str, epoch: int | None) -> None:
        super().__init__(during, epoch)
        self.during, self.epoch = during, epoch

    def fields(self) -> dict[str, Any]:
        error = self.__cause__
        assert error is not None
        return {
            "during": self.during,
            "epoch": self.epoch,
            "type": type(error).__name__,
            "message": str(error),
            "traceback": "".join(traceback.format_exception(error)),
        }


class Misdelivery(Exception):
    """The loader delivered what no scenario can read."""


class Rank:
    def __init__(self, run_spec: RunSpec, adapter: Adapter, index: int) -> None:
        self.run_spec, self.adapter, self.index = run_spec, adapter, index
        self.folder = run_spec.folder
        self.readers: list[Reader] = []

    @property
    def setup(self) -> Setup:
        return self.run_spec.scenario.setup(self.index, self.folder, self.run_spec.workdir)

    def record(self, event: str, **fields: Any) -> None:
        self.run_spec.record(event, rank=self.index, **fields)

    @contextmanager
    def calling(self, during: str, epoch: int | None = None) -> Iterator[None]:
        """Charge what is raised inside to the loader."""
        try:
            yield
        except Unsupported:
            raise
        except (Exception, SystemExit) as error:
            raise LoaderRaised(during, epoch) from error

    def join_group(self) -> None:
        # The judging process finds hangs; gloo must not end one first with an error of its own.
        never = timedelta(hours=1)
        if dist.is_torchelastic_launched():
            dist.init_process_group("gloo", timeout=never)
        else:
            store, size = (self.folder / "store").as_uri(), self.run_spec.scenario.ranks
            dist.init_process_group("gloo", store, never, world_size=size, rank=self.index)

    def all_reduce(self, value: int) -> int:
        """The sum over the ranks, on the group that a training loop would use."""
        total = torch.tensor(value)
        if dist.is_initialized():
            dist.all_reduce(total)
        return int(total)

    def open(self, setup: Setup | None = None, states: Sequence[Any] | None = None) -> Reader:
        setup = setup or self.setup
        self.record("opening")
        with self.calling("open"):
            reader = self.adapter.open(setup) if states is None else self.adapter.open(setup, states)
        self.readers.append(reader)
        return reader

    def close(self, reader: Reader) -> None:
        self.readers = [each for each in self.readers if each is not reader]
        self.record("closing")
        with self.calling("close"):
            reader.close()

    def close_all(self) -> None:
        for reader in self.readers:
            self.close(reader)
        self.record("closed")

    def record_length(self, reader: Reader, epoch: int) -> None:
        if hasattr(reader, "length"):
            try:
                self.record("length", epoch=epoch, length=int(reader.length()))
            except (TypeError, NotImplementedError, Unsupported):
                pass
            except Exception as error:
                self.record("length", epoch=epoch, length=repr(error))

    def steps(self, reader: Reader, number: int, loader: str = "main") -> Iterator[Any]:
        """The epoch's batches, each recorded as it passes. The epoch is opened at once."""
        self.record("epoch", epoch=number, loader=loader, thread=threading.get_native_id())
        with self.calling("epoch", number):
            return self._recorded(reader, iter(reader.epoch(number)), number, loader)

    def _recorded(self, reader: Reader, batches: Iterator[Any], number: int, loader: str) -> Iterator[Any]:
        scenario = self.run_spec.scenario
        # Room for every worker to repeat the data several times, so that this is reported as repeats.
        most = 4 * scenario.size * max(scenario.workers, 1) + 200
        for step in itertools.count():
            with self.calling("next", number):
                if (batch := next(batches, _END)) is _END:
                    break
                if step == most:
                    raise Misdelivery(f"an epoch of {scenario.size} samples had not ended after {most} steps")
                padding = int(reader.padding()) if hasattr(reader, "padding") else 0
                content = _describe(batch)
            self.record("step", epoch=number, loader=loader, padding=padding, **content)
            yield batch
            del batch
        self.record("end", epoch=number, loader=loader)


def _describe(batch: Any) -> dict[str, Any]:
    try:
        return {"samples": [describe_sample(row) for row in rows(batch)], "batched": is_batch(batch)}
    except Exception as error:
        what = "neither a transformed sample, a list of them, nor a batch collated from them"
        raise Misdelivery(f"{reprlib.repr(batch)} is {what} ({error!r})") from None


def run_rank(run_spec: RunSpec, adapter: Adapter, index: int) -> None:
    rank = Rank(run_spec, adapter, index)
    _set_scene(rank)
    code = 1
    try:
        run_spec.scenario.play(rank)
        run_spec.scenario.finish(rank)
        code = 0
    except Unsupported as refusal:
        rank.record("unsupported", reason=str(refusal))
    except LoaderRaised as raised:
        rank.record("raised", **raised.fields())
    except Exception:
        rank.record("harness-error", traceback=traceback.format_exc())
    # Shutting down an interpreter that holds torch takes longer than most scenarios.
    os._exit(code)


def _set_scene(rank: Rank) -> None:
    run_spec = rank.run_spec
    if run_spec.scenario.needs_group and not dist.is_torchelastic_launched():
        ranks = str(run_spec.scenario.ranks)
        os.environ.update(RANK=str(rank.index), LOCAL_RANK=str(rank.index), GROUP_RANK="0")
        os.environ.update(WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(run_spec.port))
    # No two ranks, repeats or restarts begin alike, yet a verdict can be had again.
    restart = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
    seeds = np.random.SeedSequence([run_spec.repeat, restart, rank.index]).generate_state(3)
    random.seed(int(seeds[0]))
    np.random.seed(seeds[1])
    torch.default_generator.manual_seed(int(seeds[2]))
    multiprocessing.set_forkserver_preload(["torch"])
    _record_notices(rank)
    rank.record("started", origin=IMPORTED_BY)


def _record_notices(rank: Rank) -> None:
    """Record warnings and logged warnings, here and in forked workers."""
    count = itertools.count()

    def notice(text: object) -> None:
        if next(count) < _MOST_NOTICES:
            rank.record("notice", text=str(text)[:1000])

    make_record = logging.getLogRecordFactory()

    def noticing(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if record.levelno >= logging.WARNING:
            notice(record.msg)
        return record

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        notice(message)

    logging.setLogRecordFactory(noticing)
    warnings.showwarning = show_warning
