"""DataLoader2."""

from __future__ import annotations

import base64
import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Self

from dataloader2._core.graph import copy_graph, walk
from dataloader2._core.protocols import set_paused
from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe
from dataloader2._executors.pipe import ExecutorPipe, find_executor_pipe
from dataloader2._loader.iterator import DataLoader2Iterator, Output, T_co
from dataloader2._loader.lightning import Integration, Lightning
from dataloader2._plan.diagnostics import check_seed_per_item
from dataloader2._plan.explain import explain
from dataloader2._plan.length import steps_of_rank
from dataloader2._plan.placement import before_fullsync
from dataloader2._plan.seeking import why_replay
from dataloader2._plan.settings import Settings
from dataloader2._state import stored
from dataloader2._state.fingerprint import Fingerprint
from dataloader2._state.position import EpochState, Position, in_rank_order, resumed
from dataloader2.datapipes.iter import FullSync, MapToIterConverter
from dataloader2.error import StateError
from dataloader2.random import SeedGenerator, checked_seed
from dataloader2.reading_service import CheckpointableReadingServiceInterface, ReadingServiceInterface
from dataloader2.reading_service._capabilities import Capabilities
from dataloader2.reading_service.in_process import InProcessReadingService
from dataloader2.reading_service.sequential import copy_service

AdapterFn = Callable[[Any], Any]


class DataLoader2(Generic[T_co]):
    """Reads a graph of DataPipes through a reading service, an epoch for each `iter`.

    The graph and the service are copied, and the adapters are applied to the copy in order. With
    `seed_per_item`, random numbers depend on an item's index at `sharding_filter` and not on its shard.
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
        self._capabilities = Capabilities(self._service)
        self._seed_per_item = seed_per_item
        self._include_graph = include_graph
        self._integration = Lightning() if for_lightning else Integration()
        self.datapipe: Any = None if datapipe is None else self._adapted(datapipe)
        self._original: Any = None  # the graph as it was before the service took it
        self._pipe: ExecutorPipe | None = None
        self._sync: FullSync | None = None
        self._position = Position()
        self._output = Output()
        self._writer: stored.Writer | None = None
        self._fingerprint: Fingerprint | None = None
        self._pickled_graph: bytes | None = None
        self._owner = os.getpid()
        self._closed = False

    def __iter__(self) -> DataLoader2Iterator[T_co]:
        if self._closed:
            raise RuntimeError("Cannot iterate over the DataLoader2: it has already been shut down.")
        if self.datapipe is None:
            raise RuntimeError("Cannot iterate over the DataLoader2: it has no datapipe. Load a state first.")
        output = self._output
        output.invalidate()
        if output.paused:
            self._resume()
        if not self._position.unused:
            self._open_epoch()
        output.limit = None
        return DataLoader2Iterator(self, output.reader)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank. TypeError where they cannot be told exactly."""
        if self._graph is None or not self._capabilities.plannable:
            raise TypeError(
                "The loader has no length: it has no graph, or a reading service that may change it."
            )
        try:
            settings = self._settings()
        except RuntimeError as error:
            raise TypeError(f"The loader has no length yet. {error}") from None
        return steps_of_rank(self._graph, settings)

    def __bool__(self) -> bool:
        return True

    @property
    def batch_sampler(self) -> Any:
        return self._integration.batch_sampler(self)

    def seed(self, seed: int) -> None:
        """Fix the order and the random numbers from the next epoch on. Each epoch still differs."""
        self._position.seed(checked_seed(seed))

    def explain(self) -> str:
        """Print and return what runs where, how a resume works, and whether random numbers repeat."""
        settings = self._settings()
        private_rng = self._position.state.seeded or self._seed_per_item
        text = explain(self._needed_graph, settings, private_rng=private_rng, replay=self._why_replay())
        print(text)
        return text

    def shutdown(self) -> None:
        """Stop the workers and release everything. The state can still be taken."""
        if self._closed or self._owner != os.getpid():
            return
        self._closed = True
        self._output.invalidate()
        try:
            self._service.finalize_iteration()
        finally:
            self._service.finalize()
            self._output.items = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def __del__(self) -> None:
        self.shutdown()

    def state_dict(self, *, include_graph: bool | None = None) -> dict[str, Any]:
        """The position after the last item delivered. Without the graph it is small and plain JSON."""
        service_state: Any = self.reading_service_state
        if self._capabilities.keeps_position and (service_state is None or self._original is not None):
            service_state = self._service.checkpoint()
        graph = None
        if self._include_graph if include_graph is None else include_graph:
            graph = self._pickled_graph = self._pickled_graph or stored.pickled_graph(self._needed_graph)
        elif service_state is not None:
            service_state = base64.b64encode(service_state).decode()
        if self._fingerprint is None:
            self._fingerprint = Fingerprint.of(self._needed_graph, self._seed_per_item)
        if self._pipe is not None and not self._pipe.as_planned:
            self._position.require_replay("an init or reset function changes how the graph shards or batches")
        ended = not self._position.finished and self._integration.ends_epoch(self, self._position.steps)
        state, steps = self._position.to_save(self._resumed, ended)
        writer = self._writer
        if writer is None or writer.position is not state or writer.graph is not self._fingerprint:
            writer = self._writer = stored.Writer(state, self._fingerprint)
        return {
            stored.SERIALIZED_DATAPIPE_KEY_NAME: graph,
            stored.READING_SERVICE_STATE_KEY_NAME: service_state,
            stored.RANDOMNESS_STATE_KEY_NAME: writer.text(steps),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Go on from one rank's state, or from the list of all old ranks' states.

        A loader that has a graph keeps it and unpickles nothing. A refused state changes nothing.
        """
        if self._original is not None and (
            self._capabilities.keeps_position or not self._integration.loads_after_iter
        ):
            raise RuntimeError(
                "DataLoader2 iterator has already been created, so load_state_dict() cannot be called. "
                "Load the state into a new DataLoader2. Under Lightning, build it with for_lightning=True."
            )
        states = _listed(state_dict)
        saved = [stored.read(each) for each in states]
        position = in_rank_order([each.position for each in saved])
        graph = stored.unpickled_graph(states[0]) if self._graph is None else self._graph
        fingerprint = Fingerprint.of(graph, self._seed_per_item)
        for each in saved:
            if each.graph is not None:
                fingerprint.check(each.graph)
        if self._capabilities.plannable and any(each.service_state is not None for each in saved):
            raise StateError(
                "The state holds that of a checkpointable reading service, but this loader has none. "
                "Use the service that it was saved with."
            )
        rank = 0
        with contextlib.suppress(RuntimeError):  # no process group yet, so the first `iter` will tell
            rank = self._resumed(position, graph).rank
        if self._graph is None:
            self.datapipe = self._adapted(graph)
        self._output.invalidate()
        own = next((each for each in saved if each.position.rank == rank), saved[0])
        self.reading_service_state = own.service_state
        self._position.load(position)

    @classmethod
    def from_state(
        cls,
        state: Mapping[str, Any] | Sequence[Mapping[str, Any]],
        reading_service: ReadingServiceInterface | None = None,
    ) -> Self:
        """A loader from a state that includes the graph. This unpickles: use it on trusted files only."""
        states = _listed(state)
        saved = stored.read(states[0]).graph
        seed_per_item = saved is not None and saved.seed_per_item
        loader = cls(stored.unpickled_graph(states[0]), None, reading_service, seed_per_item=seed_per_item)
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

    def _settings(self) -> Settings:
        if self._pipe is not None and self._capabilities.plannable:
            return self._pipe.settings
        return self._capabilities.settings()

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
            check_seed_per_item(graph)
        return graph

    def _why_replay(self, graph: Any = None) -> str | None:
        if not self._capabilities.plannable:
            return "a custom reading service may change the graph"
        return why_replay(self._graph if graph is None else graph, self._settings())

    def _resumed(self, saved: list[EpochState], graph: Any = None) -> EpochState:
        settings = self._settings()
        if self._capabilities.keeps_position:
            saved = [replace(each, steps=0, earlier=()) for each in saved]
        return resumed(
            saved,
            settings.topology.rank,
            settings.topology.world_size,
            settings.workers,
            self._why_replay(graph),
        )

    def _open_epoch(self) -> None:
        restorable = isinstance(self._service, CheckpointableReadingServiceInterface)
        if self.reading_service_state is not None and not restorable:
            raise TypeError(
                f"Cannot restore a service's state: {type(self._service).__name__} has no restore."
            )
        state = self._position.upcoming(self._resumed)  # a refusal leaves the loader as it was
        state = replace(state, replay=state.replay or self._why_replay())
        self._output.items = iter(())
        try:
            if self._original is None:
                self._initialize()
            self._output.items, state = self._start(state)
        except BaseException:
            self.shutdown()
            raise
        self._output.replay = state.steps if state.replay else 0
        self._position.open(state)
        if not state.workers:  # read in this process, the data may have grown since the last epoch
            self._fingerprint = None

    def _skip_to(self, epoch: int) -> None:
        self._position.skip_to(epoch)
        if self._position.unused and self._position.state.epoch < epoch:
            self._open_epoch()  # under the iterator that the loop holds already

    def _initialize(self) -> None:
        self._owner = os.getpid()  # a rank that was forked or spawned with the loader must stop its workers
        self._original = copy_graph(self.datapipe)
        if self.reading_service_state is None:
            self.datapipe = self._service.initialize(self.datapipe)
        else:
            self.datapipe = self._service.restore(self.datapipe, self.reading_service_state)
        self._pipe = find_executor_pipe(self.datapipe)
        self._sync = next((pipe for pipe in walk(self.datapipe) if isinstance(pipe, FullSync)), None)

    def _start(self, state: EpochState) -> tuple[Iterator[Any], EpochState]:
        """The epoch's items, and its state as the ranks have agreed on it."""
        assert state.seed is not None
        pipe = self._pipe
        if pipe is not None:
            pipe.state, pipe.settings.seed_per_item = state, self._seed_per_item
        transform = self._service.initialize_iteration(SeedGenerator(0)._restart(state.seed, state.epoch))
        if transform is not None:
            self.datapipe = transform(self.datapipe)
        state = state if pipe is None else pipe.state
        return iter(self.datapipe), state

    def _restore_checkpoint_beginning_of_epoch(self) -> None:
        """Make the next `iter` give the whole of the current or loaded epoch again."""
        self._position.rewind()

    def _finalize_iteration(self) -> None:
        if not self._closed:
            self._service.finalize_iteration()

    def _dropped_steps(self) -> int:
        if self._sync is None:
            return 0
        if self._capabilities.plannable and not self._position.state.earlier:
            with contextlib.suppress(TypeError):
                settings = replace(self._settings(), uneven="keep")
                own = steps_of_rank(before_fullsync(self._graph), settings)
                return max(0, own - self._position.steps)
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
            self._output.paused, self._output.unchecked = True, -1
            set_paused(walk(self.datapipe), True)

    def _resume(self) -> None:
        if hasattr(self.reading_service, "_resume") and not self._output.paused:
            warnings.warn("resume() was called on a DataLoader2 that is not paused.", stacklevel=3)
        elif self._hook("_resume"):
            self._output.paused = False
            set_paused(walk(self.datapipe), False)
        self._output.left = self._output.limit or 0


def _listed(states: Any) -> list[Any]:
    return list(states) if isinstance(states, list | tuple) and states else [states]
