"""Which of a job's saved states a rank loads, where a library takes only one, and what resuming covers."""

from collections.abc import Sequence
from typing import Any

from loaderproof._contract import Setup

RESUMING = ("CKPT-01", "CKPT-02", "CKPT-03", "CKPT-04", "ELASTIC-01")
"""What a library promises when it says that a job continues where it was saved."""
RESIZING = ("ELASTIC-03", "ELASTIC-04", "ELASTIC-05", "ELASTIC-06")
STATEFUL_TUTORIAL = "https://pytorch.org/data/0.11/stateful_dataloader_tutorial.html"
_STATEFUL_README = "https://github.com/meta-pytorch/data/blob/v0.11.0/torchdata/stateful_dataloader/README.md"
STATEFUL_LIMITS = dict.fromkeys(RESIZING, _STATEFUL_README) | {
    "CKPT-07": f"{STATEFUL_TUTORIAL}#saving-custom-state-with-map-style-datasets"
}
"""StatefulDataLoader needs the same number of workers, and does not handle state across ranks.

It leaves the generators of a transform to the dataset's own `state_dict`.
"""
FROM_STATEFUL = dict.fromkeys(("CKPT-07", "ELASTIC-04"), "torchdata's StatefulDataLoader")


def own_state(setup: Setup, states: Sequence[Any]) -> Any:
    """A rank that is new has only rank 0's state to load."""
    rank = setup.rank or 0
    return states[rank if rank < len(states) else 0]
