"""One epoch's batches of indices, and what a resume needs to check that it has found them again."""

from __future__ import annotations

import array
import contextlib
import re
import zlib
from typing import Any

from dataloader2._frontends import samplers
from dataloader2._frontends.dataloader.cursor import END, Cursor
from dataloader2._frontends.dataloader.options import Options
from dataloader2._frontends.dataloader.position import Position
from dataloader2.error import StateError

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Indices:
    def __init__(self, options: Options, position: Position, after_load: bool) -> None:
        sampler = options.sampler
        fixed = samplers.fixed_indices(sampler)
        if position.earlier:
            sampler = samplers.remaining(sampler, position.earlier)
        self.cursor = Cursor(sampler, options.batching, after_load)
        self.fixed_batches = fixed // (options.batch_size or 1)
        self.checksum = 0
        # The first batch of a fixed order vouches for the rest.
        self.checks_all = not fixed
        self._lazy = options.batching is not None

    def open(self) -> None:
        """torch's BatchSampler turns to its sampler only when it is asked for a batch."""
        if not self._lazy and not self.cursor.ended:
            self.cursor.open()

    def take(self) -> Any:
        batch = self.cursor.take()
        if (self.checks_all or self.cursor.count == 1) and batch is not END:
            batch = batch.copy() if type(batch) is list else batch  # a sampler may fill the same list again
            self.checksum = zlib.crc32(_as_bytes(batch), self.checksum)
        return batch

    def replay(self, position: Position) -> None:
        """Take the batches that were delivered, without loading them."""
        cursor = self.cursor
        from_start = not cursor.count
        while cursor.count < position.steps and self.take() is not END:
            pass
        if not from_start:
            self.checksum = position.checksum or 0
        if cursor.count < position.steps or position.checksum not in (None, self.checksum):
            raise StateError(
                f"Cannot resume: {type(cursor.source).__name__} gives other indices than when the state was "
                "saved. Build it as it was then, and load this rank's own state. A sampler that follows the "
                "training, or shares a generator with it, needs a state_dict and a load_state_dict."
            )


def _as_bytes(batch: Any) -> bytes:
    """Indices may be any objects. An iterator of them is the worker's to read."""
    if type(batch) in (list, tuple):
        with contextlib.suppress(TypeError, OverflowError):
            return array.array("q", batch).tobytes()
    return _ADDRESS.sub("", ascii(batch.tolist() if hasattr(batch, "tolist") else batch)).encode()
