"""What the user asks of an audit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loaderproof._util.errors import UsageError

RECORDED = ("samples", "with_replacement", "replicas", "evaluation", "tokens")
"""The options that `watch` stores with its records, so that a later audit of them need not repeat them."""
FRAMEWORKS = ("lightning", "accelerate")
MOST_RANKS = 64
MOST_WORKERS = 64
_MOST_COUNT = 10**15
_MOST_REPEATS = 1000


def usual_world_size(replicas: int, nodes: int | None) -> int:
    """Two shards, and two ranks on each of the nodes that were asked for."""
    return math.lcm(2 * replicas, 2 * nodes if nodes and nodes > 1 else 1)


@dataclass(frozen=True, kw_only=True)
class Options:
    world_size: int = 2
    workers: int = 2
    id: str | None = None
    id_is_function: bool = False
    args: Mapping[str, Any] = field(default_factory=dict)
    samples: int | None = None
    max_batches: int | None = None
    with_replacement: bool = False
    replicas: int = 1
    via: str | None = None
    timeout_scale: float = 1.0
    nodes: int | None = None
    evaluation: bool = False
    held_out: str | None = None
    tokens: str | None = None
    epochs: int | None = None
    seeds: int | None = None
    fixed_size: bool = False
    strict: bool = False

    def __post_init__(self) -> None:
        ranges = {
            "replicas": (self.replicas, 1, None),
            "workers": (self.workers, 0, MOST_WORKERS),
            "samples": (self.samples, 1, _MOST_COUNT),
            "max-batches": (self.max_batches, 1, _MOST_COUNT),
            "world-size": (self.world_size, 1, MOST_RANKS),
            "nodes": (self.nodes, 1, MOST_RANKS),
            "epochs": (self.epochs, 2, _MOST_REPEATS),
            "seeds": (self.seeds, 1, _MOST_REPEATS),
        }
        for flag, (value, least, most) in ranges.items():
            if value is not None and not least <= value <= (most or value):
                bounds = f"at least {least}" + (f" and at most {most:,}" if most else "")
                raise UsageError(f"--{flag} is {value}, but must be {bounds}.")
        if self.via not in (None, *FRAMEWORKS):
            raise UsageError(f"--via takes {' or '.join(FRAMEWORKS)}, not {self.via!r}.")
        if self.id == "":
            raise UsageError("--id is empty; give a key, an index, a dotted path or file.py:function.")
        if self.tokens == "":
            raise UsageError("--tokens is empty; give the key of the token ids, or . for the whole batch.")
        if self.evaluation and self.with_replacement:
            raise UsageError("--evaluation counts each sample once, so it excludes --with-replacement.")
        if not self.timeout_scale > 0:
            raise UsageError("--timeout-scale must be above 0.")
        if taken := sorted({"rank", "world_size", "num_workers"} & set(self.args)):
            raise UsageError(f"--arg cannot set {taken[0]}; use --world-size and --workers.")
