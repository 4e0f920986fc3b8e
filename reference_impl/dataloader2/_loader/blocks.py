"""What the loader checks and reports of a block pipeline."""

from __future__ import annotations

import warnings
from typing import Any

from dataloader2._executors.blocks.ledger import SourceProgress, progress_of
from dataloader2._executors.pipe import ExecutorPipe
from dataloader2._plan.block_resume import fitted
from dataloader2._plan.blocks import plan_blocks
from dataloader2._state.position import EpochState


def check_services(graph: Any, *, built_in: bool) -> None:
    if plan_blocks(graph) is not None and not built_in:
        raise ValueError("A block pipeline needs the built-in reading services, which shard its blocks.")


def check_state(graph: Any, state: EpochState) -> None:
    if state.under_way and (plan := plan_blocks(graph)) is not None:
        with warnings.catch_warnings(action="ignore"):  # the first `iter` gives them
            fitted(plan, state.blocks, 1)


def progress(graph: Any, pipe: ExecutorPipe | None, loaded: EpochState | None) -> dict[str, SourceProgress]:
    if (plan := plan_blocks(graph)) is None:
        raise TypeError("Only a pipeline that begins with RowReader or shard_blocks reports its progress.")
    if loaded is None and pipe is not None and pipe.blocks is not None and pipe.blocks.ledger is not None:
        return pipe.blocks.ledger.progress()
    return progress_of(fitted(plan, loaded.blocks if loaded is not None and loaded.under_way else None, 1))
