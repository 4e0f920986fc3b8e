"""Stop a shuffled epoch near its end, and time the first batch of a new process that resumes it."""

import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from loaderproof_bench._remote.consumer import Consumer
from loaderproof_bench._remote.round import Filling, Measured, Round, state_method

if TYPE_CHECKING:
    from loaderproof.bench_api import Rank

_CUT_PERCENT = 90
_STEPS_BETWEEN_SIGNS_OF_LIFE = 2000


@dataclass(frozen=True, kw_only=True)
class Resume(Round):
    """With no inputs it saves a state into the workdir; with any, it resumes from that state."""

    def play(self, rank: "Rank") -> None:
        if rank.run_spec.inputs is None:
            self._save(rank)
        else:
            self._resume(rank)

    def _consumer(self) -> Consumer:
        workload = self.load_workload()
        return Consumer(workload.transform({"id": 0}), workload.key, self.size, batched=True)

    def _save(self, rank: "Rank") -> None:
        consumer, reader = self._consumer(), rank.open()
        state, cut = state_method(reader), self.steps * _CUT_PERCENT // 100
        with rank.calling("next", 0):
            batches = iter(reader.epoch(0))
            for done in range(0, cut, _STEPS_BETWEEN_SIGNS_OF_LIFE):
                consumer.consume(batches, min(_STEPS_BETWEEN_SIGNS_OF_LIFE, cut - done))
                rank.record(Filling())
            (rank.run_spec.workdir / "resume.pickle").write_bytes(pickle.dumps(state()))
            rank.record(Measured({"ids": _next_ids(batches, self._consumer())[0]}))

    def _resume(self, rank: "Rank") -> None:
        consumer, setup = self._consumer(), rank.setup
        state = pickle.loads((rank.run_spec.workdir / "resume.pickle").read_bytes())
        started = time.monotonic()
        reader = rank.open(setup, [state])
        with rank.calling("next", 0):
            ids, arrived = _next_ids(iter(reader.epoch(0)), consumer)
        rank.record(Measured({"ids": ids, "seconds": arrived - started}))


def _next_ids(batches: Iterator[Any], consumer: Consumer) -> tuple[list[int], float]:
    consumer.consume(batches, 1)
    arrived = time.monotonic()
    return np.frombuffer(consumer.seen, np.uint8).nonzero()[0].tolist(), arrived
