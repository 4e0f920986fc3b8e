"""What the user asks of an audit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from loaderproof._util.errors import UsageError

FRAMEWORKS = ("lightning", "accelerate")
MOST_RANKS = 64
MOST_WORKERS = 64
_MOST_COUNT = 10**15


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

    def __post_init__(self) -> None:
        ranges = {
            "replicas": (self.replicas, 1, None),
            "workers": (self.workers, 0, MOST_WORKERS),
            "samples": (self.samples, 1, _MOST_COUNT),
            "max-batches": (self.max_batches, 1, _MOST_COUNT),
            "world-size": (self.world_size, 1, MOST_RANKS),
        }
        for flag, (value, least, most) in ranges.items():
            if value is not None and not least <= value <= (most or value):
                bounds = f"at least {least}" + (f" and at most {most:,}" if most else "")
                raise UsageError(f"--{flag} is {value}, but must be {bounds}.")
        if self.via not in (None, *FRAMEWORKS):
            raise UsageError(f"--via takes {' or '.join(FRAMEWORKS)}, not {self.via!r}.")
        if self.id == "":
            raise UsageError("--id is empty; give a key, an index, a dotted path or file.py:function.")
        if not self.timeout_scale > 0:
            raise UsageError("--timeout-scale must be above 0.")
        if taken := sorted({"rank", "world_size", "num_workers"} & set(self.args)):
            raise UsageError(f"The audit sets {taken[0]} itself; use --world-size and --workers, not --arg.")
