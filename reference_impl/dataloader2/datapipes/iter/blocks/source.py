"""What the sources of a block pipeline have in common."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import Any, Self

from torch.utils.data import get_worker_info

from dataloader2._core.graph import name_of
from dataloader2._core.torch_imports import IterDataPipe
from dataloader2.datapipes._base import Unhooked
from dataloader2.datapipes._seeded import SeededMixin


class BlockSource(SeededMixin, Unhooked, IterDataPipe[Any]):
    """A source whose every block can be read on its own. A loader shards it, so it needs no filter."""

    gives_blocks = True
    split_elsewhere = True

    # What `_list_data` finds. A state's `Identity` explains them.
    _blocks: int
    _data: str
    _stamps = _contents = ""
    _check_mtime = True

    def __init__(self, shuffle: bool, layout: str) -> None:
        """`layout` names what else decides the rows of a block."""
        self._enabled, self._layout = shuffle, layout
        self._list_data()

    def set_shuffle(self, shuffle: bool = True) -> Self:
        self._enabled = shuffle
        return self

    def _list_data(self) -> None:
        """Called again on a graph from a saved state, whose files may have changed since."""
        raise NotImplementedError

    def _read_block(self, number: int, seed: int | None) -> list[Any]:
        """The blocks of one seed hold every row once. Without a seed, they are in the source's order."""
        raise NotImplementedError

    def _open(self) -> Iterator[Any]:
        if (worker := get_worker_info()) is not None and worker.num_workers > 1:
            raise RuntimeError(
                f"Every worker would read all of {name_of(self)}. Give the pipeline itself to DataLoader2."
            )
        seed = self._generator_for_pass().getrandbits(64) if self._enabled else None
        for number in range(self._blocks):
            yield from self._read_block(number, seed)


def digest_of(value: Any) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:12]


def without_common_folder(paths: list[str]) -> list[str]:
    """For a digest, so that a corpus may move as a whole."""
    folder = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071, since these may be URLs
    return [path[folder:] for path in paths]
