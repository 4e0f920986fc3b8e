"""The main process's hold on a DataLoader's workers: starting them, and receiving what each sends next."""

from __future__ import annotations

import multiprocessing
import pickle
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from dataloader2._core.objects import snapshot
from dataloader2._core.topology import Topology, group_exists
from dataloader2._core.torch_imports import pin_as_torch
from dataloader2._executors.multiprocess.pool import Credit, End, Pool
from dataloader2._executors.transport.channel import Kind
from dataloader2._executors.transport.codec import Encoder, decode
from dataloader2._executors.transport.failure import Failure
from dataloader2._frontends.dataloader import traps, worker
from dataloader2._frontends.dataloader.cursor import Signal
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Place
from dataloader2._frontends.dataloader.sharing import Tensors
from dataloader2._frontends.dataloader.worker import Update

# As in torch. A sample that is cut short may leave half a cache file.
_GRACE_SECONDS = 5.0


class Workers:
    """With `paced`, each batch waits for a task, as in torch. Otherwise workers fill their window."""

    def __init__(
        self,
        options: Options,
        base_seed: int,
        paced: bool,
        pins: bool,
        tensors: Tensors | None,
        warnings: traps.Once,
    ) -> None:
        self.base_seed, self.paced = base_seed, paced
        self.places: list[Place] = []
        self.failure: str | None = None  # why they cannot go on
        self._timeout, self._tensors, self._warnings = options.timeout, tensors, warnings
        self._claims: list[Any] = []
        self._claimed: set[str] = set()
        self._pool = pool = Pool(options.timeout, self._claims.append, _GRACE_SECONDS)
        self._queues = pool.queues
        self._encode = Encoder(None).encode  # pickle would send the whole tensor that indices are a slice of
        self._dataset = snapshot(options.recipe.dataset) if options.persistent else None
        self._pinning: dict[int, tuple[Future[Any], dict[str, Any]]] = {}
        self._pinner: ThreadPoolExecutor | None = None
        if pins:  # a new thread starts on device 0
            device = (torch.accelerator.current_device_index(),)
            self._pinner = ThreadPoolExecutor(1, "pin_memory", torch.accelerator.set_device_index, device)
        context = options.context or multiprocessing.get_context()
        rank, factor = Topology.of() if group_exists() else Topology(), int(options.prefetch_factor)
        try:
            for number in range(options.workers):
                topology = rank.of_worker(number, options.workers)
                job = worker.Job(
                    options.recipe, topology, base_seed, options.init_fn, factor if paced else None
                )
                pool.add_worker(context, worker.serve, job)
        except BaseException:
            self.close()
            raise

    def begin(self, epochs: Sequence[worker.Epoch], places: list[Place], dataset: Any) -> None:
        reused = self._pool.serial > 0
        self.places, self._claimed, self._pinning = places, set(), {}
        self._pool.restart(epochs)
        if reused:  # only they know where the last epoch has left their generators
            for number in range(len(places)):
                self._await(number)
                if type(self._queues[number].entries[0]) is not End:
                    vars(places[number]).update(self._pop(number).changes)
            if self._dataset != snapshot(dataset):
                self._warnings.warn(traps.STALE_WORKERS)
            self.warn_of_stale_tensors()

    def warn_of_stale_tensors(self) -> None:
        if self._tensors is not None and self._tensors.copy_is_stale:
            self._warnings.warn(traps.STALE_TENSOR)

    def give(self, number: int, tasks: list[Any]) -> None:
        queue = self._queues[number]
        message = self._encode(tasks), queue.leases.take_released()
        try:
            queue.child.channel.post(Kind.TASKS, self._pool.serial, *message)
        except KeyboardInterrupt as error:
            self._give_up(error)
            raise

    def take(self, number: int) -> Any:
        """This worker's next batch, `Failure` or `END`. It raises only if there is none to be had."""
        try:
            while self._pinner is None:
                if not self._queues[number].entries:
                    self._await(number)
                if type(item := self._pop(number)) is not Update:
                    return item
                vars(self.places[number]).update(item.changes)
                if item.item is not Signal.NOTHING:
                    return item.item
            return self._take_pinned(number)
        except KeyboardInterrupt as error:
            self._give_up(error)
            raise

    def first_ready(self, numbers: Sequence[int]) -> int:
        """The first of these workers that has something for `take`."""
        self._pool.listen(0)
        while True:
            for number in numbers:
                if self._has_batch(number):
                    return number
            self._await(*numbers)

    def pin_ahead(self, number: int) -> None:
        """Have the thread pin this worker's next batch during the step, if that batch has come."""
        if self._pinner is not None and number not in self._pinning:
            self._pool.listen(0)
            if self._has_batch(number) and type(self._queues[number].entries[0]) is not End:
                self._pin(number, self._pinner)

    def close(self) -> None:
        self._pool.close()
        self._pool.forget_error()
        self._pinning.clear()
        if self._pinner is not None:
            self._pinner.shutdown()

    def give_warnings(self) -> None:
        while self._claims:
            claim = self._claims.pop(0)
            if claim.key in self._claimed:
                self._warnings.warn(claim.warning)
            self._claimed.add(claim.key)

    def _has_batch(self, number: int) -> bool:
        """A new worker's first entry only says where it stands."""
        queue = self._queues[number]
        if queue.entries and queue.credited == 0 and type(queue.entries[0]) is not End:
            vars(self.places[number]).update(self._pop(number).changes)
        return bool(queue.entries) or number in self._pinning

    def _await(self, *numbers: int) -> None:
        if self.failure is not None:
            raise RuntimeError(f"This epoch cannot go on, since {self.failure}. Begin a new one.")
        try:
            self._pool.wait_for(*[self._queues[number] for number in numbers])
        except BaseException as error:
            heading, _, stacks = str(error).partition("\n")
            if type(error) is TimeoutError and heading.startswith("DataLoader2 timed out"):
                # torch's is a RuntimeError, after which `next` may be tried again.
                raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds.\n{stacks}") from None
            self._give_up(error)
            raise
        if self._claims:
            self.give_warnings()

    def _give_up(self, error: BaseException) -> None:
        """A worker has died, or an interrupt may have cut a message in two."""
        self.failure = f"it was cut short by a {type(error).__name__}"
        self.close()

    def _pop(self, number: int) -> Any:
        queue = self._queues[number]
        entry = queue.entries.popleft()
        if type(entry) is Credit:
            if self.paced:
                queue.credited = entry.items
            else:
                queue.give(self._pool.serial, entry)
            entry = queue.entries.popleft()
        if type(entry) is End:
            self.failure = f"worker {number} could not begin it"
            self.close()
            raise entry.failure.exception() if entry.failure else RuntimeError(self.failure)
        try:
            return pickle.loads(entry) if type(entry) is bytes else decode(entry, queue.leases)
        except Exception as error:
            return Failure.of(error, f"unpickling a batch of DataLoader worker process {number}")

    def _pin(self, number: int, pinner: ThreadPoolExecutor) -> None:
        item, changes = update if type(update := self._pop(number)) is Update else (update, {})
        self._pinning[number] = pinner.submit(_pinned, item), changes

    def _take_pinned(self, number: int) -> Any:
        assert self._pinner is not None
        while not self._has_batch(number):
            self._await(number)
        if number not in self._pinning:
            self._pin(number, self._pinner)
        item = self._pinning[number][0].result()
        vars(self.places[number]).update(self._pinning.pop(number)[1])
        return item


def _pinned(item: Any) -> Any:
    try:
        return item if type(item) in (Failure, Signal) else pin_as_torch(item)
    except Exception as error:
        return Failure.of(error, "the thread that pins memory")
