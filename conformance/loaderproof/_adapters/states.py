"""Which of a job's saved states a rank loads, where a library takes only one."""

from collections.abc import Sequence
from typing import Any

from loaderproof._contract import Setup


def own_state(setup: Setup, states: Sequence[Any]) -> Any:
    """A rank that is new has only rank 0's state to load."""
    rank = setup.rank or 0
    return states[rank if rank < len(states) else 0]
