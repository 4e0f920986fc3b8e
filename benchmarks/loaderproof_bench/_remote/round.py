"""One round of one row: fresh ranks, a timed epoch, and the beginning of the next."""

import gc
import importlib.util
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from loaderproof import Adapter, Promises, Reader, Setup, Unsupported
from loaderproof.bench_api import Event, Scenario, wait_until
from loaderproof_bench._remote.consumer import Consumer, content_of, shuffle_caveat
from loaderproof_bench._remote.cpu import tree_cpu_seconds
from loaderproof_bench._workloads.base import Indices, Workload
from loaderproof_bench._workloads.lookup import find_workload
from loaderproof_bench._workloads.train import Train

if TYPE_CHECKING:
    from loaderproof.bench_api import Rank

RELEASED = "released"
"""The file by which the ranks learn that their memory has been read."""

# By NumPy's percentile, by sockets and by torch's DataLoader.
_LOADED_ON_FIRST_USE = ("numpy.ma", "encodings.idna", "torch.profiler._cupti_monitor")

Figures = dict[str, Any]
SecondEpoch = Literal["memory", "training", "both"]


class Measured(Event):
    figures: Figures


class Contents(Event):
    contents: list[float]


class Filling(Event):
    """The loader's buffers begin to fill."""


class Holding(Event):
    """The rank holds a batch and waits."""


@dataclass(frozen=True, kw_only=True)
class Round(Scenario):
    workload: str
    data: Path
    device: str = "cpu"
    threads: int | None = None
    checkpoints: bool = False
    """Take the loader's state after every step."""
    second_epoch: SecondEpoch | None = None
    """What the second epoch measures besides the gap before it. None: there is no second epoch."""
    step_seconds: float = 0.0
    training_steps: int = 0

    @property
    def steps(self) -> int:
        return self.size // (self.ranks * (self.batch_size or 1))

    def load_workload(self) -> Workload:
        return find_workload(self.workload)(self.data)

    def negotiate(self, adapter: Adapter, folder: Path) -> tuple[Self, Promises]:
        """This runs where the ranks are forked from, so every round finds what it imports."""
        workload = self.load_workload()
        if isinstance(workload, Train) and not self.batch_size:
            raise Unsupported("the workload is read in batches")
        import_ahead(workload)
        return super().negotiate(adapter, folder)

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        workload = self.load_workload()
        require_modules(workload.needs_modules)
        return replace(
            super().setup(rank, folder, workdir),
            source=Indices(self.size),
            transform=workload.transform,
            threads=self.threads,
        )

    def play(self, rank: "Rank") -> None:
        workload, new_consumer = self.load_workload(), self._consumer_factory(rank)
        self._claim_device()
        first, second = new_consumer(), new_consumer()
        first.order = [] if self.shuffle else None
        open_loader = self._opener(rank)  # in a group, a conversion might wait for the other ranks
        if self.needs_group:
            rank.join_group()
        if isinstance(workload, Train):
            first.train = workload.trainer()
        rank.all_reduce(0)
        opened = time.monotonic()
        reader = open_loader()
        with rank.calling("next", 0):
            timing = self._first_epoch(rank, reader, first, opened)
        if self.second_epoch:
            rank.all_reduce(0)  # or an early rank's next epoch would take the cores from a late one
            with rank.calling("next", 1):
                timing |= self._second_epoch(rank, reader, second)
        (rank.folder / f"seen.{rank.index}").write_bytes(first.seen)
        timing |= {"uncollated": first.uncollated, "order": shuffle_caveat(first.order or [])}
        rank.record(Measured(timing | {"content": first.content, "sample_bytes": first.sample_bytes}))

    def _consumer_factory(self, rank: "Rank") -> Callable[[], Consumer]:
        workload = self.load_workload()
        example = workload.transform({"id": 0})  # this also fills the workload's caches, off the clock
        if workload.period and rank.run_spec.inputs is None and rank.index == 0:
            samples = (workload.transform({"id": index}) for index in range(workload.period))
            rank.record(Contents([content_of(sample, workload.key) for sample in samples]))
        batched = self.batch_size is not None
        return partial(Consumer, example, workload.key, self.size, batched=batched, device=self.device)

    def _opener(self, rank: "Rank") -> Callable[[], Reader]:
        return partial(rank.open, rank.setup)

    def _first_epoch(self, rank: "Rank", reader: Reader, consumer: Consumer, opened: float) -> Figures:
        return self._timed_epoch(self._batches(reader, 0), consumer, opened)

    def _claim_device(self) -> None:
        if self.device == "cuda":
            import torch

            if not torch.cuda.is_available():
                raise Unsupported("torch finds no CUDA device")
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
            torch.zeros(1).pin_memory().to("cuda")  # the context starts here, off the clock

    def _batches(self, reader: Reader, number: int) -> Iterator[Any]:
        if not self.checkpoints:
            return iter(reader.epoch(number))
        return _taking_state(reader.epoch(number), state_method(reader))

    def _timed_epoch(self, batches: Iterator[Any], consumer: Consumer, opened: float) -> dict[str, Any]:
        steps = consumer.consume(batches, 1)
        first_batch = time.monotonic()
        # Behind a training step, a loader with a large buffer would do the epoch's work in a warm-up.
        steps += consumer.consume(batches, 0 if consumer.train else self.steps // 4 - steps)
        consumer.synchronize()
        del consumer.waits[:]
        warm, cpu_before = consumer.samples, tree_cpu_seconds()
        start = time.monotonic()
        # A loader that holds batches back gives its last ones at no cost, so the clock stops before them.
        untimed = min(2 * self.workers, self.steps // 8)
        steps += consumer.consume(batches, self.steps - untimed - steps)
        consumer.synchronize()
        end, cpu_after, waits = time.monotonic(), tree_cpu_seconds(), consumer.waits[:]
        timed = consumer.samples - warm
        steps += consumer.consume(batches, untimed)
        draining = time.monotonic()
        if extra := consumer.consume(batches, 4 * self.size):
            end, cpu_after, timed = time.monotonic(), tree_cpu_seconds(), consumer.samples - warm
        training = (
            {"step_time": (end - start) / len(waits), "step_wait": sum(waits) / (end - start)}
            if consumer.train and waits
            else {}
        )
        return training | {
            "drain": 0.0 if extra else time.monotonic() - draining,
            "first_batch": first_batch - opened,
            "warm_up": start - first_batch,
            "start": start,
            "end": end,
            "steps": steps + extra,
            "samples": timed,
            "cpu": None if cpu_before is None or cpu_after is None else max(cpu_after - cpu_before, 0.0),
            "waits": np.percentile(waits or [0.0], [50, 99]).tolist(),
        }

    def _second_epoch(self, rank: "Rank", reader: Reader, consumer: Consumer) -> dict[str, Any]:
        started = time.monotonic()
        batches = self._batches(reader, 1)
        consumer.consume(batches, 1)
        timing = {"restart": time.monotonic() - started}
        if self.second_epoch == "training":
            return timing | self._train(batches, consumer, self.steps)
        if self.second_epoch == "both":  # half of the epoch is left to fill the buffers
            timing |= self._train(batches, consumer, self.steps // 2)
        rank.record(Filling())
        consumer.consume(batches, self.steps // 8 * (self.second_epoch == "memory"))
        held = next(batches, None)  # a training loop holds one batch while the buffers fill
        rank.record(Holding())
        wait_until((rank.folder / RELEASED).exists, 600)
        del held
        return timing

    def _train(self, batches: Iterator[Any], consumer: Consumer, last_step: int) -> dict[str, float]:
        """The step sleeps, as the host does while an accelerator works."""
        # Every worker's first batch is ready at once, which says nothing of the pace.
        taken = 1 + consumer.consume(batches, self.workers - 1)
        started, waited = time.monotonic(), 0.0
        for _ in range(min(self.training_steps, last_step - taken)):
            time.sleep(self.step_seconds)
            asked = time.monotonic()
            consumer.consume(batches, 1)
            consumer.synchronize()
            waited += time.monotonic() - asked
        return {"step_wait": waited / (time.monotonic() - started)}


def import_ahead(workload: Workload) -> None:
    for name in (*_LOADED_ON_FIRST_USE, *workload._imports):
        with suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()  # or each forked process copies those pages at its first collection


def require_modules(names: Iterable[str]) -> None:
    if lacking := [name for name in names if importlib.util.find_spec(name) is None]:
        fix = "; the extra `bench` has those of the built-in workloads"
        raise Unsupported(f"the workload needs {' and '.join(lacking)}, which this interpreter lacks{fix}")


def state_method(reader: Reader) -> Any:
    if not hasattr(reader, "state"):
        raise Unsupported("the loader has no state")
    return reader.state


def _taking_state(batches: Iterator[Any], state: Any) -> Iterator[Any]:
    for batch in batches:
        state()
        yield batch
