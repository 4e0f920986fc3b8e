"""Whether a state is of this graph.

Stored states hold the digest, so the names of the pipes and of these options are part of their format.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dataloader2._core.graph import inputs, name_of, walk
from dataloader2._core.protocols import has_blocks
from dataloader2._core.torch_imports import Collator, Filter, Mapper
from dataloader2.error import StateError

_MAX_OUTLINE = 300
# torch's pipes cannot declare themselves `Fingerprinted`, so this is done for them.
_TORCH_OPTIONS = (
    *("batch_size", "drop_last", "buffer_size", "_enabled", "sharding_group_filter", "unbatch_level"),
    *("group_size", "guaranteed_group_size", "max_buffer_size", "drop_remaining"),
)
_TORCH_MAPPER = {"state_name": "Mapper", "optional_at_end": True}


@dataclass(frozen=True)
class Fingerprint:
    """Tells graphs apart by their pipes, options and sizes. It cannot see into functions or data."""

    digest: str
    outline: str
    seed_per_item: bool

    @classmethod
    def of(cls, sink: Any, seed_per_item: bool) -> Fingerprint:
        if has_blocks(walk(sink)):  # its state describes each source, and the rest may change at a resume
            return cls("blocks", "a block pipeline", seed_per_item)
        # Only at the end do they not count at all: in one branch, they would change the order of the seeds.
        while _declared(sink).get("optional_at_end") and len(sources := inputs(sink)) == 1:
            (sink,) = sources
        pipes = walk(sink)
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


def _declared(pipe: Any) -> Mapping[str, Any]:
    kind = type(pipe)
    if kind in (Mapper, Collator):
        return _TORCH_MAPPER
    if kind.__module__.startswith("torch."):
        return {"state_options": [name for name in _TORCH_OPTIONS if name in vars(pipe)]}
    return dict(vars(kind))


def _described(pipe: Any) -> str:
    declared = _declared(pipe)
    name, options = declared.get("state_name") or name_of(pipe), declared.get("state_options", ())
    details = [f"{option.strip('_')}={getattr(pipe, option)}" for option in options if hasattr(pipe, option)]
    if type(pipe) is Filter:
        details.append(getattr(pipe.filter_fn, "__name__", type(pipe.filter_fn).__name__))
    if not inputs(pipe) or "indices" in vars(pipe):
        try:
            details.append(f"length={len(vars(pipe).get('indices', pipe))}")
        except Exception:  # a source may refuse in any way
            details.append("no length")
    return f"{name}({', '.join(details)})" if details else name
