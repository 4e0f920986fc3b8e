"""DataLoader2."""

from __future__ import annotations

import base64
import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Generic, Self

from dataloader2._torch import IterDataPipe, MapDataPipe
from dataloader2.datapipes.iter import FullSync, MapToIterConverter
from dataloader2.error import StateError
from dataloader2.graph.walk import call_on_pipes, copy_graph, walk
from dataloader2.iterator import DataLoader2Iterator, Pass, T_co
from dataloader2.random import SeedGenerator, checked_seed
from dataloader2.reading_service import CheckpointableReadingServiceInterface, ReadingServiceInterface
from dataloader2.reading_service.feed import Feed, find_feed
from dataloader2.reading_service.in_process import InProcessReadingService
from dataloader2.reading_service.sequential import copy_service
from dataloader2.reading_service.survey import Survey
from dataloader2.running import inspection
from dataloader2.running.explain import explain
from dataloader2.running.length import steps_of_rank
from dataloader2.state import saved as saved_form
from dataloader2.state.bookmark import Bookmark
from dataloader2.state.fingerprint import Fingerprint
from dataloader2.state.progress import Progress, in_rank_order, resumed

AdapterFn = Callable[[Any], Any]


class DataLoader2(Generic[T_co]):
    """Reads a graph of DataPipes through a reading service, an epoch for each `iter`.

    The graph and the service are copied, and the adapters are applied to the copy in order. With
    `seed_per_item`, random draws depend on an item's index at `sharding_filter` and not on the layout.
    `include_graph` is the default of `state_dict`. `for_lightning` suits a trainer that calls `iter` before
    it loads a state, ends an epoch after `len(loader)` steps without asking for more, and counts the epochs.
    """

    _closed = True  # until the constructor has run

    def __init__(
        self,
        datapipe: IterDataPipe[T_co] | MapDataPipe[T_co] | None,
        datapipe_adapter_fn: AdapterFn | Iterable[AdapterFn] | None = None,
        reading_service: ReadingServiceInterface | None = None,
        *,
        seed_per_item: bool = False,
        include_graph: bool = True,
        for_lightning: bool = False,
    ) -> None:
        adapters = [datapipe_adapter_fn] if callable(datapipe_adapter_fn) else datapipe_adapter_fn
        self.datapipe_adapter_fns = None if adapters is None else list(adapters)
        self.reading_service: Any = copy_service(reading_service)
        self.reading_service_state: bytes | None = None
        self._service: Any = self.reading_service or InProcessReadingService()
        self._survey = Survey(self._service)
        self._seed_per_item = seed_per_item
        self._include_graph = include_graph
        self._for_lightning = for_lightning
        self.datapipe: Any = None if datapipe is None else self._adapted(datapipe)
        self._original: Any = None  # the graph as it was before the service took it
        self._feed: Feed | None = None
        self._sync: FullSync | None = None
        self._bookmark = Bookmark()
        self._pass = Pass(iter(()))
        self._fingerprint: Fingerprint | None = None
        self._pickled_graph: bytes | None = None
        self._owner = os.getpid()
        self._closed = False

    def __iter__(self) -> DataLoader2Iterator[T_co]:
        if self._closed:
            raise RuntimeError("Cannot iterate over the DataLoader2: it has already been shut down.")
        if self.datapipe is None:
            raise RuntimeError("Cannot iterate over the DataLoader2: it has no datapipe. Load a state first.")
        self._pass.turn += 1
        if self._pass.paused:
            self._resume()
        if self._bookmark.moved or self._pass.touched:
            self._open_epoch()
        self._pass.limit = None
        return DataLoader2Iterator(self, self._pass.turn)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank. TypeError where they cannot be told exactly."""
        if self._graph is None or not self._survey.all_built_in:
            raise TypeError(
                "The loader has no length: it has no graph, or a reading service that may change it."
            )
        try:
            settings = self._survey.settings(self._feed)
        except RuntimeError as error:
            raise TypeError(f"The loader has no length yet. {error}") from None
        return steps_of_rank(self._graph, settings)

    def __bool__(self) -> bool:
        return True

    @property
    def batch_sampler(self) -> Any:
        """Only there for Lightning, which announces each epoch to `batch_sampler.sampler.set_epoch`."""
        if not self._for_lightning:
            raise AttributeError("A DataLoader2 has no batch_sampler.")
        return SimpleNamespace(sampler=SimpleNamespace(set_epoch=self._catch_up))

    def seed(self, seed: int) -> None:
        """Fix the order and the random draws from the next epoch on. Each epoch still differs."""
        self._bookmark.seed(checked_seed(seed))

    def explain(self) -> str:
        """Print and return what runs where, how a resume works, and whether random draws repeat."""
        settings = self._survey.settings(self._feed)
        own_draws = self._bookmark.progress.seeded or self._seed_per_item
        text = explain(self._needed_graph, settings, own_draws=own_draws, replay=self._why_replay())
        print(text)
        return text

    def shutdown(self) -> None:
        """Stop the workers and release everything. The state can still be taken."""
        if self._closed or self._owner != os.getpid():
            return
        self._closed = True
        self._pass.turn += 1
        try:
            self._service.finalize_iteration()
        finally:
            self._service.finalize()
            self._pass.items = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def __del__(self) -> None:
        self.shutdown()

    def state_dict(self, *, include_graph: bool | None = None) -> dict[str, Any]:
        """The position after the last item delivered. Without the graph it is small and plain JSON."""
        service_state: Any = self.reading_service_state
        if self._survey.keeps_position and (service_state is None or self._original is not None):
            service_state = self._service.checkpoint()
        graph = None
        if self._include_graph if include_graph is None else include_graph:
            graph = self._pickled_graph = self._pickled_graph or saved_form.pickled_graph(self._needed_graph)
        elif service_state is not None:
            service_state = base64.b64encode(service_state).decode()
        if self._fingerprint is None:
            self._fingerprint = Fingerprint.of(self._needed_graph, self._seed_per_item)
        current, as_planned = self._pass, self._feed is None or self._feed.as_planned
        finished = current.exhausted or (self._for_lightning and self._made_all_steps())
        text = self._bookmark.text(self._fingerprint, self._resumed, current.steps, finished, as_planned)
        return {
            saved_form.SERIALIZED_DATAPIPE_KEY_NAME: graph,
            saved_form.READING_SERVICE_STATE_KEY_NAME: service_state,
            saved_form.RANDOMNESS_STATE_KEY_NAME: text,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Go on from one rank's state, or from the list of all old ranks' states.

        A loader that has a graph keeps it and unpickles nothing. A refused state changes nothing.
        """
        if self._original is not None and (self._survey.keeps_position or not self._for_lightning):
            raise RuntimeError(
                "DataLoader2 iterator has already been created, so load_state_dict() cannot be called. "
                "Load the state into a new DataLoader2. Under Lightning, build it with for_lightning=True."
            )
        states = _listed(state_dict)
        saved = [saved_form.read(each) for each in states]
        progress = in_rank_order([each.progress for each in saved])
        graph = saved_form.unpickled_graph(states[0]) if self._graph is None else self._graph
        fingerprint = Fingerprint.of(graph, self._seed_per_item)
        for each in saved:
            if each.graph is not None:
                fingerprint.check(each.graph)
        if self._survey.all_built_in and any(each.service_state is not None for each in saved):
            raise StateError(
                "The state holds that of a checkpointable reading service, but this loader has none. "
                "Use the service that it was saved with."
            )
        rank = 0
        with contextlib.suppress(RuntimeError):  # no process group yet, so the first `iter` will tell
            rank = self._resumed(progress, graph).rank
        if self._graph is None:
            self.datapipe = self._adapted(graph)
        self._pass.turn += 1
        own = next((each for each in saved if each.progress.rank == rank), saved[0])
        self.reading_service_state = own.service_state
        self._bookmark.load(progress)

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        reading_service: ReadingServiceInterface | None = None,
    ) -> Self:
        """A loader from a state that includes the graph. This unpickles: use it on trusted files only."""
        states = _listed(state)
        saved = saved_form.read(states[0]).graph
        seed_per_item = saved is not None and saved.seed_per_item
        loader = cls(
            saved_form.unpickled_graph(states[0]), None, reading_service, seed_per_item=seed_per_item
        )
        loader.load_state_dict(states)
        return loader

    @property
    def _graph(self) -> Any:
        return self.datapipe if self._original is None else self._original

    @property
    def _needed_graph(self) -> Any:
        if self._graph is None:
            raise RuntimeError(
                "The DataLoader2 has no datapipe. Give it one, or load a state that holds one."
            )
        return self._graph

    def _adapted(self, datapipe: Any) -> Any:
        if not isinstance(datapipe, IterDataPipe | MapDataPipe):
            raise TypeError(
                f"DataLoader2 needs a DataPipe, but got {type(datapipe).__name__}. "
                "Wrap it in IterableWrapper or SequenceWrapper."
            )
        graph = copy_graph(datapipe)
        graph = MapToIterConverter(graph) if isinstance(graph, MapDataPipe) else graph
        for adapter in self.datapipe_adapter_fns or ():
            graph = adapter(graph)
        if self._seed_per_item:
            inspection.check_seed_per_item(graph)
        return graph

    def _why_replay(self, graph: Any = None) -> str | None:
        if not self._survey.all_built_in:
            return "a custom reading service may change the graph"
        return inspection.why_replay(
            self._graph if graph is None else graph, self._survey.settings(self._feed)
        )

    def _resumed(self, saved: list[Progress], graph: Any = None) -> Progress:
        settings = self._survey.settings(self._feed)
        if self._survey.keeps_position:
            saved = [replace(each, steps=0, earlier=()) for each in saved]
        return resumed(saved, settings.rank, settings.world_size, settings.workers, self._why_replay(graph))

    def _open_epoch(self) -> None:
        restorable = isinstance(self._service, CheckpointableReadingServiceInterface)
        if self.reading_service_state is not None and not restorable:
            raise TypeError(
                f"Cannot restore a service's state: {type(self._service).__name__} has no restore."
            )
        progress = self._bookmark.upcoming(self._resumed)  # a refusal leaves the loader as it was
        replay = progress.replay or self._why_replay()
        self._pass.items = iter(())
        try:
            if self._original is None:
                self._initialize()
            items, progress = self._start(replace(progress, replay=replay))
        except BaseException:
            self.shutdown()
            raise
        turn = self._pass.turn
        self._pass = Pass(items, progress.steps, progress.steps if replay else 0)
        self._pass.turn = turn
        self._bookmark.begin(progress)
        if not progress.workers:  # read in this process, the data may have grown since the last epoch
            self._fingerprint = None

    def _catch_up(self, epoch: int) -> None:
        """Lightning does not load a state from the end of an epoch, and may end an epoch early."""
        self._bookmark.least_epoch = epoch
        held = self._pass
        if not (self._bookmark.moved or held.touched) and self._bookmark.progress.epoch < epoch:
            self._open_epoch()  # under the iterator that Lightning holds already
            held.items, held.steps, held.replay = self._pass.items, self._pass.steps, self._pass.replay
            self._pass = held

    def _made_all_steps(self) -> bool:
        try:
            return 0 < self._pass.steps == len(self)
        except TypeError:
            warnings.warn(
                "The loader has no length, so unless limit_train_batches is set, Lightning reads a batch "
                "ahead of the step and a resume loses it. Set that to the steps of an epoch.",
                stacklevel=3,
            )
            return False

    def _initialize(self) -> None:
        self._owner = os.getpid()  # a rank that was forked or spawned with the loader must stop its workers
        self._original = copy_graph(self.datapipe)
        if self.reading_service_state is None:
            self.datapipe = self._service.initialize(self.datapipe)
        else:
            self.datapipe = self._service.restore(self.datapipe, self.reading_service_state)
        self._feed = find_feed(self.datapipe)
        self._sync = next((pipe for pipe in walk(self.datapipe) if isinstance(pipe, FullSync)), None)

    def _start(self, progress: Progress) -> tuple[Any, Progress]:
        assert progress.seed is not None
        root, feed = (progress.seed, progress.epoch), self._feed
        if feed is not None:
            feed.seeded, feed.seed_per_item = progress.seeded, self._seed_per_item
            feed.place = progress.place
            feed.resume_at = ((), 0) if progress.replay else (progress.earlier, progress.steps)
        transform = self._service.initialize_iteration(SeedGenerator(0)._restart(*root))
        if transform is not None:
            self.datapipe = transform(self.datapipe)
        seed, epoch = root if feed is None else feed.adopted_seed.get(root, root)
        return iter(self.datapipe), replace(progress, seed=seed, epoch=epoch)

    def _restore_checkpoint_beginning_of_epoch(self) -> None:
        """Make the next `iter` give the whole of the current or loaded epoch again."""
        self._bookmark.rewind()

    def _finalize_iteration(self) -> None:
        if not self._closed:
            self._service.finalize_iteration()

    def _dropped_steps(self) -> int:
        if self._sync is None:
            return 0
        if self._survey.all_built_in and not self._bookmark.progress.earlier:
            with contextlib.suppress(TypeError):
                settings = replace(self._survey.settings(self._feed), uneven="keep")
                own = steps_of_rank(inspection.before_fullsync(self._graph), settings)
                return max(0, own - self._pass.steps)
        return self._sync.dropped_steps

    def _hook(self, name: str, *args: Any) -> bool:
        """Call one of the service's optional hooks. False, with a warning, if it has none."""
        if not hasattr(self.reading_service, name):
            warnings.warn(
                f"The reading service does not support {name[1:]}, so nothing happens.", stacklevel=3
            )
            return False
        transform = getattr(self.reading_service, name)(*args)
        if transform is not None:
            self.datapipe = transform(self.datapipe, *args)
        return True

    def _pause(self) -> None:
        if self._hook("_pause"):
            self._pass.paused = self._pass.held = True
            call_on_pipes(walk(self.datapipe), "pause")

    def _resume(self) -> None:
        if hasattr(self.reading_service, "_resume") and not self._pass.paused:
            warnings.warn("resume() was called on a DataLoader2 that is not paused.", stacklevel=3)
        elif self._hook("_resume"):
            self._pass.paused = False
            call_on_pipes(reversed(walk(self.datapipe)), "resume")
        self._pass.left = self._pass.limit or 0

    def _limit(self, num_batches: int | None) -> bool:
        return self._hook("_limit", num_batches)


def _listed(states: Any) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) and states else [states]
