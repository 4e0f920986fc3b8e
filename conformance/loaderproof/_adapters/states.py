"""Which of a job's saved states a rank loads, where a library takes only one, and what resuming covers."""

from collections.abc import Sequence
from typing import Any

from loaderproof._contract import Setup

RESUMING = ("CKPT-01", "CKPT-02", "CKPT-03", "CKPT-04", "ELASTIC-01")
"""What a library promises when it says that a job continues where it was saved."""
RESIZING = ("ELASTIC-03", "ELASTIC-04", "ELASTIC-05", "ELASTIC-06")
STATEFUL_LIMITS = dict.fromkeys(
    RESIZING, "https://github.com/meta-pytorch/data/blob/v0.11.0/torchdata/stateful_dataloader/README.md"
)
"""StatefulDataLoader needs the same number of workers, and does not handle state across ranks."""
FROM_STATEFUL = dict.fromkeys(("CKPT-07", "ELASTIC-04"), "torchdata's StatefulDataLoader")


def own_state(setup: Setup, states: Sequence[Any]) -> Any:
    """A rank that is new has only rank 0's state to load."""
    rank = setup.rank or 0
    return states[rank if rank < len(states) else 0]
