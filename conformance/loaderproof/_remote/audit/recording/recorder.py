"""Record one loader: its epochs, their batches, and where its state was saved and loaded."""

import contextlib
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.content import field_marks
from loaderproof._remote.audit.identity.datasets import IndexSpace
from loaderproof._remote.audit.identity.ids import Id, Identifier, IdError, describe_id
from loaderproof._remote.audit.identity.tokens import TokenRuns
from loaderproof._remote.audit.identity.values import fields_of, plain
from loaderproof._remote.audit.recording.log import Log

_USUAL_IDS = ("id", "sample_id", "uid", "__key__")
_USUAL_TOKENS = ("input_ids", "tokens")


@dataclass(frozen=True, kw_only=True)
class Settings:
    id: Id | None = None
    tokens: str | None = None
    guess: bool = False
    """Look for an id or for tokens under their usual names, where the sampler's indices are not known."""
    field_steps: int = 8
    field_samples: int = 256
    """A digest of each field of each sample is recorded until an epoch has had so many steps or samples."""
    header: Mapping[str, Any] = field(default_factory=dict)


def rank_and_world_size() -> tuple[int, int]:
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    rank = int(os.environ.get("RANK") or 0)
    return rank, max(int(os.environ.get("WORLD_SIZE") or 1), rank + 1)


class Recorder:
    """One loader's file in one process."""

    def __init__(self, folder: Path, name: str, settings: Settings) -> None:
        self.settings, self.place = settings, rank_and_world_size()
        self.log = Log(folder, name, *self.place, {"id": describe_id(settings.id), **settings.header})
        self.latest: EpochRecorder | None = None
        self.token_runs: TokenRuns | None = None

    def saved(self, digest: int, by: str, backward_passes: int | None = None) -> None:
        """A model that is saved between a batch and its backward pass has not been trained on that batch."""
        if (epoch := self.latest) is not None:
            early = backward_passes is not None and backward_passes == epoch.awaits_backward
            self.log.write({"saved": digest, "by": by, "in": epoch.number, "step": epoch.steps - early})

    def loaded(self, digests: Sequence[int], by: str) -> None:
        if digests:
            self.log.write({"loaded": digests, "by": by})
            self.latest = None


class EpochRecorder:
    """One iteration of a loader. Made at its first step or its end, by when a framework has set the epoch."""

    def __init__(
        self,
        recorder: Recorder,
        traits: Traits,
        facts: Mapping[str, Any],
        space: IndexSpace | None = None,
        first: Any = None,
        by_index: bool = False,
    ) -> None:
        """`facts` go into the epoch's first line. `first` is its first batch, if it has one."""
        settings, self._log = recorder.settings, recorder.log
        id, tokens = settings.id, settings.tokens
        self.by_index = by_index and id is None
        guessed = settings.guess and id is None and not self.by_index
        if guessed:
            id = _usual(first, _USUAL_IDS)
            tokens = tokens or (None if id else _usual(first, _USUAL_TOKENS))
        if tokens is not None and recorder.token_runs is None:
            recorder.token_runs = TokenRuns(tokens)
        self._identify, self._runs = Identifier(id, traits), recorder.token_runs if tokens else None
        self._table = space.table if space else None
        self._field_steps, self._field_samples = settings.field_steps, settings.field_samples
        self._stride = self.steps = 0
        self.awaits_backward: int | None = None  # the job's backward passes when the last batch came
        by = "index" if self.by_index else "content" if id is None else "guess" if guessed else "id"
        line = {
            **facts,
            "time": time.time(),
            "by": by,
            "id": describe_id(id),
            "tokens": tokens,
            "traits": asdict(traits),
        }
        self.number = self._log.begin(line | ({"dataset": asdict(space.info)} if space else {}))
        recorder.latest = self

    def step(self, batch: Any, indices: Any = None) -> int:
        """Gives the number of samples. Raises IdError or OSError."""
        if not self.by_index:
            ids = self._identify(batch)
        elif indices is None:
            raise IdError("the loader makes batches whose samples cannot be traced to indices; give --id")
        elif self._table is not None:
            ids = self._table[indices].tolist()
        else:
            ids = indices
        if self._runs is None:
            self._log.batch(self.number, ids)
        else:
            tokens, runs = self._runs(batch)
            if self._stride != self._runs.stride:
                self._stride = self._runs.stride
                self._log.write({"stride": self._stride})
            self._log.write([self.number, ids, tokens, runs])
            if any(self._runs.edges):
                self._log.write({"edges": self.number, "runs": self._runs.edges})
        if self.steps < self._field_steps and self._field_samples > 0:
            self._record_fields(batch, len(ids))
        self.steps += 1
        return len(ids)

    def end(self) -> None:
        self.awaits_backward = None
        self._log.write({"end": self.number})

    def _record_fields(self, batch: Any, samples: int) -> None:
        marks = {}
        with contextlib.suppress(Exception):  # with an id or indices, the content need not be readable
            marks = field_marks(self._identify.splitter.columns(batch))
        self._field_samples -= samples
        if marks:
            self._log.write({"fields": self.number, "step": self.steps, "marks": marks})


def _usual(batch: Any, names: tuple[str, ...]) -> str | None:
    sample = batch[0] if isinstance(batch, list) and batch else batch
    fields = fields_of(plain(sample)) or {}
    for name in names:
        if name in fields and (names is _USUAL_TOKENS or getattr(fields[name], "ndim", 1) < 2):
            return name
    return None
