"""What the built-in reading services ask for, gathered in one place."""

from __future__ import annotations

from dataclasses import dataclass

from dataloader2.datapipes.iter.util.distributed import Uneven
from dataloader2.utils import InitFn, ResetFn


@dataclass
class Settings:
    rank: int = 0
    world_size: int = 1
    uneven: Uneven | None = None  # None without a distributed service
    workers: int = 0
    start_method: str | None = None
    worker_prefetch: int | None = None
    main_prefetch: int | None = None
    local_prefetch: int = 0
    timeout: float | None = None
    init_fn: InitFn | None = None
    reset_fn: ResetFn | None = None

    @property
    def ranks_agree(self) -> bool:
        return self.world_size > 1 and self.uneven != "keep"

    @property
    def window(self) -> int | None:
        """How many items a worker may be ahead; None to let it choose.

        The main process has no buffer but the workers' windows, unless it holds items for ranks to agree on.
        """
        if self.worker_prefetch is None:
            return None
        share = 0 if self.ranks_agree else (self.main_prefetch or 0) // self.workers
        return max(1, self.worker_prefetch + share)
