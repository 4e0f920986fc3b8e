"""The WebDataset convention: numbered shards, in which the files of a sample share a name."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from dataloader2._core.torch_imports import IterableWrapper
from dataloader2.datapipes._base import Pipe, functional
from dataloader2.datapipes.iter.files.damage import split_sample

_RANGE = re.compile(r"\{([0-9]+)\.\.([0-9]+)\}")
_REMEMBERED = 50_000  # samples; several times a usual shard


@functional("webdataset")
class WebDataset(Pipe):
    """A dict for each run of files whose paths agree up to the first dot of the file's name.

    That part is under `__key__`, and each file under the rest, such as `.jpg`. Dotless names are left out.
    """

    restartable = True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        seen: dict[str, tuple[str, ...]] = {}
        for sample in self._runs():
            key, (_, *suffixes) = sample["__key__"], sample
            if len(seen) == _REMEMBERED:
                seen.clear()
            # A key that comes again with the same files is a shard that is read again.
            if set(suffixes).isdisjoint(earlier := seen.setdefault(key, tuple(map(sys.intern, suffixes)))):
                folder, _, stem = key.rpartition("/")
                raise split_sample(folder or "the files", stem, earlier, suffixes)
            yield sample

    def _runs(self) -> Iterator[dict[str, Any]]:
        sample: dict[str, Any] = {}
        for item in self.source_datapipe:
            if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)):
                raise TypeError(f"webdataset needs pairs of a path and a content, but got {item!r:.80}.")
            path, content = item
            dot = path.find(".", path.rfind("/") + 1)
            if dot < 0:
                continue
            if sample and sample["__key__"] != path[:dot]:
                yield sample
                sample = {}
            sample["__key__"] = path[:dot]
            sample[path[dot:]] = content
        if sample:
            yield sample


@functional("shard_expand")
class ShardExpander(Pipe):
    """Every name that a pattern such as `train-{000..127}.tar` stands for."""

    state_options = ("names",)

    def __iter__(self) -> Iterator[str]:
        for pattern in self.source_datapipe:
            yield from expanded(pattern)

    @property
    def names(self) -> int:
        """How many names the patterns stand for. AttributeError unless the patterns are in a list."""
        patterns = self.source_datapipe.iterable if type(self.source_datapipe) is IterableWrapper else None
        if not isinstance(patterns, list | tuple):
            raise AttributeError("names")
        ranges = (_RANGE.findall(str(pattern)) for pattern in patterns)
        return sum(math.prod(int(high) - int(low) + 1 for low, high in each) for each in ranges)


def expanded(pattern: str) -> Iterator[str]:
    match = _RANGE.search(pattern)
    if match is None:
        yield pattern
        return
    low, high = match.groups()
    padded = any(len(bound) > 1 and bound.startswith("0") for bound in (low, high))
    if int(low) > int(high) or (padded and len(low) != len(high)):
        raise ValueError(f"In {pattern}, the range {match[0]} must rise, and have one width if it is padded.")
    head, tails = pattern[: match.start()], list(expanded(pattern[match.end() :]))
    for number in range(int(low), int(high) + 1):
        yield from (f"{head}{number:0{len(low)}}{tail}" for tail in tails)
