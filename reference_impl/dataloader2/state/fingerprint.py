"""Whether a state is of this graph.

Stored states hold the digest, so the names of the pipes and of these options are part of their format.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from dataloader2._torch import Collator, Filter, IterableWrapper, Mapper
from dataloader2.datapipes.iter import PinMemory, Prefetcher, ShardExpander, ThreadPoolMapper
from dataloader2.datapipes.iter.files.webdataset import count_names
from dataloader2.error import StateError
from dataloader2.graph.walk import inputs, name_of, walk

_MAX_OUTLINE = 300
# Attributes of the built-in pipes that change which item comes at which step.
_OPTIONS = (
    *("batch_size", "drop_last", "buffer_size", "_enabled", "limit", "count", "times", "skip_lines"),
    *("batch_num", "bucket_num", "use_in_batch_shuffle"),
    *("max_token_count", "min_len", "max_len", "include_padding"),
    *("weights", "shares", "split_seed", "target", "sharding_group_filter", "unbatch_level"),
    *("group_size", "guaranteed_group_size", "max_buffer_size", "drop_remaining"),
)
# These give one item for each, in order. Which of them does the work is a matter of speed or of the host.
_MAPPERS = (Mapper, Collator, ThreadPoolMapper)
_ONE_TO_ONE = (*_MAPPERS, Prefetcher, PinMemory)


@dataclass(frozen=True)
class Fingerprint:
    """Tells graphs apart by their pipes, options and sizes. It cannot see into functions or data."""

    digest: str
    outline: str
    seed_per_item: bool

    @classmethod
    def of(cls, tail: Any, seed_per_item: bool) -> Fingerprint:
        # Only at the end do they not count at all: in one branch, they would change the order of the seeds.
        while type(tail) in _ONE_TO_ONE and len(sources := inputs(tail)) == 1:
            (tail,) = sources
        pipes = walk(tail)
        numbers = {id(pipe): number for number, pipe in enumerate(pipes)}
        described = [(_described(pipe), [numbers[id(source)] for source in inputs(pipe)]) for pipe in pipes]
        outline = " -> ".join(text for text, _ in reversed(described))
        digest = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]
        return cls(digest, outline[:_MAX_OUTLINE], seed_per_item)

    def check(self, saved: Fingerprint) -> None:
        if saved.digest != self.digest:
            raise StateError(
                f"The state is of another graph or data size. It was saved from {saved.outline}, "
                f"but this loader has {self.outline}."
            )
        if saved.seed_per_item != self.seed_per_item:
            raise StateError(f"The state needs a loader with seed_per_item={saved.seed_per_item}.")


def _described(pipe: Any) -> str:
    if type(pipe) in _MAPPERS:
        return "Mapper"
    if type(pipe) is Prefetcher:
        return "Prefetcher"
    details = []
    if type(pipe).__module__.startswith(("torch.", "dataloader2.")):
        details = [f"{name.strip('_')}={vars(pipe)[name]}" for name in _OPTIONS if name in vars(pipe)]
    if type(pipe) is Filter:
        details.append(getattr(pipe.filter_fn, "__name__", type(pipe.filter_fn).__name__))
    if type(pipe) is ShardExpander and isinstance(patterns := _wrapped(pipe.source_datapipe), list | tuple):
        details.append(f"names={sum(count_names(str(pattern)) for pattern in patterns)}")
    if not inputs(pipe) or "indices" in vars(pipe):
        try:
            details.append(f"length={len(vars(pipe).get('indices', pipe))}")
        except Exception:  # a source may refuse in any way
            details.append("no length")
    return f"{name_of(pipe)}({', '.join(details)})" if details else name_of(pipe)


def _wrapped(pipe: Any) -> Any:
    return pipe.iterable if type(pipe) is IterableWrapper else None
