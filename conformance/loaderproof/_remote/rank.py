"""One rank of a scenario: it drives the adapter and records what comes out."""

import itertools
import os
import reprlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import cache
from typing import Any

from loaderproof._contract import Reader, Setup, Unsupported
from loaderproof._history import events
from loaderproof._probes.batches import describe_sample, is_batch, on_host, rows
from loaderproof._remote.program import Process

BUILDING, CLOSING = events.Phase("while it was built"), events.Phase("while it was closed")
_END = object()


@cache
def _reused_tensor() -> tuple[Any, Any]:
    """A tensor for collectives, and a view that keeps gloo from ever holding the last other reference to it.

    To drop that reference, gloo's thread makes a Python thread state, under a lock and without the GIL.
    In Python 3.11, a worker that the loader forks at that moment waits for the lock for ever.
    """
    import torch

    return (total := torch.zeros(1, dtype=torch.int64)), total.view(1)


class Misdelivery(Exception):
    """The loader delivered what no scenario can read."""


class Rank(Process):
    def __init__(self, process: Process, make_setup: Callable[[], Setup], size: int, workers: int) -> None:
        super().__init__(process.run_spec, process.adapter, process.index)
        self.readers: list[Reader] = []
        self._make_setup, self._size = make_setup, size
        # Room for every worker to repeat the data several times, so that this is reported as repeats.
        self._most_steps = 4 * size * max(workers, 1) + 200

    @property
    def setup(self) -> Setup:
        return self._make_setup()

    def set_torchrun_variables(self, nodes: int) -> None:
        """As if the ranks filled this many nodes, one after the other."""
        ranks = self.run_spec.program.ranks
        node, local = divmod(self.index, ranks // nodes)
        places = {"RANK": self.index, "LOCAL_RANK": local, "GROUP_RANK": node}
        sizes = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks // nodes, "GROUP_WORLD_SIZE": nodes}
        os.environ.update({name: str(value) for name, value in (places | sizes).items()})
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(self.run_spec.port))

    def join_group(self) -> None:
        import torch.distributed as dist

        # The checking process finds hangs; gloo must not end one first with an error of its own.
        never = timedelta(hours=1)
        if dist.is_torchelastic_launched():
            dist.init_process_group("gloo", timeout=never)
        else:
            store, size = (self.folder / "store").as_uri(), self.run_spec.program.ranks
            dist.init_process_group("gloo", store, never, world_size=size, rank=self.index)

    def all_reduce(self, value: int) -> int:
        """The sum over the ranks, on the group that a training loop would use."""
        import torch

        if not torch.distributed.is_initialized():
            return value
        total, _ = _reused_tensor()
        torch.distributed.all_reduce(total.fill_(value))
        return int(total)

    def open(self, setup: Setup | None = None, states: Sequence[Any] | None = None) -> Reader:
        setup = setup or self.setup
        self.record(BUILDING)
        with self.calling("open"):
            reader = self.adapter.open(setup) if states is None else self.adapter.open(setup, states)
        self.readers.append(reader)
        self.record(events.Phase(""))
        return reader

    def close(self, reader: Reader) -> None:
        self.readers = [each for each in self.readers if each is not reader]
        self.record(CLOSING)
        with self.calling("close"):
            reader.close()
        self.record(events.Phase(""))

    def close_all(self) -> None:
        for reader in self.readers:
            self.close(reader)
        self.record(events.Closed())

    def record_length(self, reader: Reader, epoch: int) -> None:
        if hasattr(reader, "length"):
            try:
                self.record(events.Length(epoch, int(reader.length())))
            except (TypeError, NotImplementedError, Unsupported):
                pass
            except Exception as error:
                self.record(events.Length(epoch, repr(error)))

    def steps(self, reader: Reader, number: int, loader: str = "main") -> Iterator[Any]:
        """The epoch's batches, each recorded as it passes. The epoch is opened at once."""
        self.record(events.EpochStarted(number, loader, threading.get_native_id()))
        with self.calling("epoch", number):
            return self._recorded(reader, iter(reader.epoch(number)), number, loader)

    def _recorded(self, reader: Reader, batches: Iterator[Any], number: int, loader: str) -> Iterator[Any]:
        for count in itertools.count():
            with self.calling("next", number):
                if (batch := next(batches, _END)) is _END:
                    break
                if count == self._most_steps:
                    raise Misdelivery(f"an epoch of {self._size} samples had not ended after {count} steps")
                step = _describe(batch, int(reader.padding()) if hasattr(reader, "padding") else 0, loader)
            self.record(step)
            yield batch
            del batch
        self.record(events.EpochEnded(loader))


def _describe(batch: Any, padding: int, loader: str) -> events.Step:
    try:
        samples = [describe_sample(row) for row in rows(on_host(batch))]
        return events.Step(samples, is_batch(batch), padding, loader)
    except Exception as error:
        if _from_signal_handler(error):  # as torch reports a dead worker, which says nothing of this batch
            raise
        what = "neither a transformed sample, a list of them, nor a batch collated from them"
        raise Misdelivery(f"{reprlib.repr(batch)} is {what} ({error!r})") from None


def _from_signal_handler(error: Exception) -> bool:
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
