"""An epoch with workers: handing out work when torch would or earlier, and taking the batches in turn."""

from __future__ import annotations

import copy
import multiprocessing
from abc import abstractmethod
from collections import deque
from typing import Any

from dataloader2._executors.transport.failure import Failure
from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader import traps
from dataloader2._frontends.dataloader.cursor import END
from dataloader2._frontends.dataloader.indices import Indices
from dataloader2._frontends.dataloader.iterator import EpochIterator
from dataloader2._frontends.dataloader.options import DefaultFactor
from dataloader2._frontends.dataloader.position import Place, Position
from dataloader2._frontends.dataloader.sharing import Tensors
from dataloader2._frontends.dataloader.worker import Epoch
from dataloader2._frontends.dataloader.workers import Workers

# A worker that runs ahead is sent the indices of about this many samples, in so many batches.
_AHEAD_SAMPLES = 8192
_AHEAD_BATCHES = range(32, 2049)


class _WithWorkers(EpochIterator):
    _workers: Workers
    _has_workers = False

    def _open(self, position: Position, from_state: bool) -> None:
        if self._has_workers and (from_state or self._workers.failure):
            self._shutdown_workers()
        if position.under_way:
            self._start_workers(position.base_seed or 0)
            self._begin_workers(under_way=True)
            self._resume()
            return
        if from_state:
            self._restore_sampler()
            self._tracker.take_over(position)
        self._tracker.run(self._start)

    def _start(self) -> None:
        """In torch's order, which decides what each takes from the generator."""
        position = self._position
        self._renew(position)
        position.beyond = None if self._options.in_order else []
        position.shared_seed = self._draw_shared_seed()
        if self._has_workers:
            position.base_seed = self._workers.base_seed
        elif position.places:  # persistent workers of the saved run
            self._start_workers(position.base_seed or 0)
        else:
            self._first_iter()
            position.base_seed = self._draw_seed()
            self._start_workers(position.base_seed)
            self._draw_shared_seed()
        self._begin_workers(under_way=False)
        self._note_opening()
        self._start_epoch()

    def _start_workers(self, base_seed: int) -> None:
        options, tensors = self._options, None
        if (options.context or multiprocessing).get_start_method() != "fork":
            tensors = Tensors(options.recipe, options.init_fn)
        paced = self._is_paced() or (tensors is not None and tensors.shared)
        self._workers = Workers(options, base_seed, paced, self._pins, tensors, self._tracker.warnings)
        self._has_workers = True

    def _begin_workers(self, under_way: bool) -> None:
        position = self._position
        if not under_way:  # a state may be taken before a worker has said where its pass began
            for place in position.places:
                place.opening = place.generators
        saved: list[Any] = list(map(copy.copy, position.places)) or [None] * self._options.workers
        position.places = position.places or [Place() for _ in saved]
        epochs = [Epoch(position.shared_seed, place, under_way) for place in saved]
        self._workers.begin(epochs, position.places, self._options.recipe.dataset)

    def _is_paced(self) -> bool:
        """Whether reading further ahead than torch could change a batch, or go against the user's limit."""
        options = self._options
        return (
            type(options.prefetch_factor) is not DefaultFactor
            or options.persistent  # an epoch that is left early would move their generators further
            or not options.in_order
            or traps.shares_memory(options.recipe.dataset, options.recipe.collate_fn, options.init_fn)
        )

    def _finish(self) -> StopIteration:
        if self._position.under_way:
            self._position.under_way = False
            if not self._options.persistent:
                self._position.places = []
                self._shutdown_workers()
            self._workers.give_warnings()
            self._workers.warn_of_stale_tensors()
        return StopIteration()

    def _shutdown_workers(self) -> None:
        """By the name that programs call on torch's iterator."""
        if self._has_workers:
            self._has_workers = False
            self._workers.failure = "its workers were shut down"
            self._workers.close()

    def _restore_sampler(self) -> None:
        pass

    def _first_iter(self) -> None:
        pass

    @abstractmethod
    def _start_epoch(self) -> None: ...

    @abstractmethod
    def _resume(self) -> None: ...


class StreamIterator(_WithWorkers):
    """One batch from each worker in turn, until all have ended."""

    _live: deque[int]

    def __next__(self) -> Any:
        if self._prepares:
            self._prepare()
        workers, live, position = self._workers, self._live, self._position
        while live:
            if position.beyond is not None:
                live.rotate(-live.index(workers.first_ready(live)))
            item = workers.take(number := live[0])
            if item is END:
                live.popleft()
                continue
            live.rotate(-1)
            position.steps += 1
            position.turn = live[0]
            position.places[number].batches += 1
            if workers.paced:
                workers.give(number, [None])
            if self._pins:
                workers.pin_ahead(live[0])
            if type(item) is Failure:
                raise item.exception()
            return item
        raise self._finish()

    def _start_epoch(self) -> None:
        self._live = deque(range(self._options.workers))
        self._live.rotate(-self._position.turn)
        for number in self._live if self._workers.paced else ():
            self._workers.give(number, [None] * self._options.prefetch_factor)

    def _resume(self) -> None:
        self._replay(lambda: None)
        self._start_epoch()


class IndexedIterator(_WithWorkers):
    """Batch `n` is the task of worker `n % num_workers`, unless the order is free."""

    _indices: Indices
    _tasks: deque[Any]  # the indices of the batches from `steps` on that have been taken from the sampler
    _checksums: deque[int]  # after as many of those as change it
    _owed: list[deque[int]]  # with a free order, the numbers of each worker's batches
    _refill_at: int
    _restored: Indices | None = None

    def __next__(self) -> Any:
        if self._prepares:
            self._prepare()
        position, tasks, workers = self._position, self._tasks, self._workers
        if position.beyond is not None:
            return self._next_ready()
        if position.steps >= self._refill_at:
            self._tracker.run(self._refill, position.steps + 1)
        if not tasks:
            raise self._finish()
        item = workers.take(position.steps % position.workers)
        self._delivered = self._advance()
        if self._pins and tasks:
            workers.pin_ahead(position.steps % position.workers)
        if type(item) is Failure:
            raise item.exception()
        return item

    def _advance(self) -> Any:
        position = self._position
        position.steps += 1
        if self._checksums:
            position.checksum = self._checksums.popleft()
        return self._tasks.popleft()

    def _next_ready(self) -> Any:
        position, owed = self._position, self._owed
        if not (busy := sorted((n for n in range(len(owed)) if owed[n]), key=lambda n: owed[n][0])):
            raise self._finish()
        item = self._workers.take(number := self._workers.first_ready(busy))
        done = owed[number].popleft()
        self._delivered = self._tasks[done - position.steps]
        position.beyond = [*(position.beyond or ()), done]
        self._tracker.run(self._refill_freely)
        if type(item) is Failure:
            raise item.exception()
        return item

    def _record(self) -> None:
        """The sampler is asked for its state only now, with the batches by which it is ahead."""
        self._position.sampler = self._indices.cursor.snapshot(self._tasks)

    def _is_paced(self) -> bool:
        return not samplers.fixed_indices(self._options.sampler) or super()._is_paced()

    def _first_iter(self) -> None:
        """torch calls it once before it starts the workers, and throws that iterator away."""
        if self._options.batching is None and self._restored is None:
            iter(self._options.sampler)

    def _restore_sampler(self) -> None:
        if self._position.sampler.state is not None:
            self._restored = self._new_indices()
            self._restored.cursor.restore(self._position.sampler)

    def _start_epoch(self) -> None:
        self._open_sampler()
        self._warn_of_same_order()
        self._prime()

    def _resume(self) -> None:
        def catch_up() -> None:
            self._indices.replay(self._position)
            self._indices.cursor.take_early()  # a sampler may shuffle when it is first asked
            self._prime()

        self._replay(self._restore_sampler, self._open_sampler, catch_up)

    def _new_indices(self) -> Indices:
        return Indices(self._options, self._position, self._tracker.has_resumed)

    def _open_sampler(self) -> None:
        self._indices, self._restored = self._restored or self._new_indices(), None
        self._indices.open()

    def _prime(self) -> None:
        position = self._position
        position.checksum, self._tasks, self._checksums = self._indices.checksum, deque(), deque()
        self._owed = [deque() for _ in range(position.workers)]
        if position.beyond is None:
            self._refill(position.steps)
        else:
            self._refill_freely()

    def _take_indices(self) -> Any:
        indices = self._indices
        if (batch := indices.take()) is not END:
            self._tasks.append(batch)
            if indices.checks_all or indices.cursor.count == 1:
                self._checksums.append(indices.checksum)
        return batch

    def _refill(self, steps: int) -> None:
        """Take from the sampler what torch has taken after so many steps, and more if that is harmless."""
        options, cursor, workers = self._options, self._indices.cursor, self._options.workers
        lead = options.lead
        until, ahead = steps + lead, 0
        if not self._workers.paced:
            batches = _AHEAD_SAMPLES // (options.batch_size or 1)
            ahead = workers * min(max(batches, _AHEAD_BATCHES.start), _AHEAD_BATCHES[-1])
            if options.batch_size != self._position.batch_size:
                self._tracker.warnings.warn(traps.LATE_BATCH_SIZE)
            else:
                until = max(until, min(steps + ahead, self._indices.fixed_batches))
        first, batches_taken = cursor.count, []
        try:
            while cursor.count < until and (batch := self._take_indices()) is not END:
                batches_taken.append(batch)
        except BaseException:
            cursor.count, cursor.ended = first + len(batches_taken), True
            raise
        finally:
            for offset in range(min(workers, len(batches_taken))):
                self._workers.give((first + offset) % workers, batches_taken[offset::workers])
        more_ahead = cursor.count < self._indices.fixed_batches and not cursor.ended
        self._refill_at = cursor.count - (max(lead, ahead // 2) if more_ahead else lead)

    def _refill_freely(self) -> None:
        """Keep each worker `prefetch_factor` batches ahead, and count the steps up to the first gap."""
        position, owed = self._position, self._owed
        beyond = set(position.beyond or ())
        while (
            len(owed[number := min(range(len(owed)), key=lambda n: len(owed[n]))])
            < self._options.prefetch_factor
        ):
            if (batch := self._take_indices()) is END:
                break
            if (taken := self._indices.cursor.count - 1) not in beyond:
                owed[number].append(taken)
                self._workers.give(number, [batch])
        while position.steps in beyond and self._tasks:
            beyond.remove(position.steps)
            self._advance()
        position.beyond = sorted(beyond)
