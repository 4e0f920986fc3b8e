"""What the built-in reading services ask for, gathered in one place."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from dataloader2._core.hooks import InitFn, ResetFn
from dataloader2._core.topology import Topology
from dataloader2.datapipes.iter.util.distributed import Uneven


@dataclass
class Settings:
    topology: Topology = field(default_factory=Topology)
    uneven: Uneven | None = None  # None without a distributed service
    trust_length: bool = False
    has_replicas: bool = False
    seed_per_item: bool = False
    workers: int = 0
    executor: Any = None  # makes the `Executor` of a `Branch` from these settings, if there are workers
    start_method: str | None = None
    worker_prefetch: int | None = None
    main_prefetch: int | None = None
    local_prefetch: int = 0
    timeout: float | None = None
    init_fn: InitFn | None = None
    reset_fn: ResetFn | None = None

    @property
    def ranks_agree(self) -> bool:
        return self.topology.world_size > 1 and self.uneven != "keep"

    @property
    def window(self) -> int | None:
        """How many items a worker may be ahead; None to let it choose.

        The main process has no buffer but the workers' windows, unless it holds items for ranks to agree on.
        """
        if self.worker_prefetch is None:
            return None
        from_main = 0 if self.ranks_agree else (self.main_prefetch or 0) // self.workers
        return max(1, self.worker_prefetch + from_main)
