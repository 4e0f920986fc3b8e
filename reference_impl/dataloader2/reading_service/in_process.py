"""Reading in the caller's own process."""

from __future__ import annotations

from dataloader2._core.hooks import InitFn, ResetFn
from dataloader2._plan.settings import Settings
from dataloader2.reading_service._base import PausableService, checked_count


class InProcessReadingService(PausableService):
    """Runs the graph as worker 0 of 1, on a thread if `prefetch_cnt` is positive."""

    def __init__(
        self, prefetch_cnt: int = 0, init_fn: InitFn | None = None, reset_fn: ResetFn | None = None
    ) -> None:
        checked_count("prefetch_cnt", prefetch_cnt)
        self.prefetch_cnt = prefetch_cnt
        self.init_fn = init_fn
        self.reset_fn = reset_fn

    def _configure(self, settings: Settings) -> None:
        settings.local_prefetch = self.prefetch_cnt
        settings.init_fn, settings.reset_fn = self.init_fn, self.reset_fn
