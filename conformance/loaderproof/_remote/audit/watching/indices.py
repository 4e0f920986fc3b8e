"""Learn from torch's loader iterators which indices each batch was made of."""

import functools
import operator
from collections.abc import Callable
from typing import Any

PENDING = "_loaderproof_indices"
"""An attribute of the iterator: the indices of the batches that it has asked for and not yet delivered."""


def follow_indices(iterator_class: Any) -> None:
    """Give it torch's `_BaseDataLoaderIter`. The sampler is neither wrapped nor read a second time."""
    original: Callable[[Any], Any] = iterator_class._next_index

    @functools.wraps(original)
    def next_index(self: Any) -> Any:
        index = original(self)
        if not self._dataset_kind:  # map-style
            held = self.__dict__
            # A copy, since a batch sampler may fill the same list again.
            kept = index[:] if type(index) is list else index
            held.setdefault(PENDING, {})[held.get("_send_idx", 0)] = kept
        return index

    iterator_class._next_index = next_index


def delivered_indices(iterator: Any) -> list[Any] | None:
    """Those of the batch that `iterator` has just returned. None unless they are integers."""
    held = iterator.__dict__
    if not (pending := held.get(PENDING)):
        return None
    if "_send_idx" not in held:
        index = pending.pop(0)
    elif held.get("_in_order", True):
        index = pending.pop(held["_rcvd_idx"] - 1, None)
    else:
        done = [task for task in pending if task < held["_send_idx"] and task not in held["_task_info"]]
        index = [pending.pop(task) for task in done][-1] if done else None
    if type(index) is list and index and type(index[0]) is int:
        return index
    try:
        index = index.tolist() if hasattr(index, "tolist") else index
        indices = list(index) if isinstance(index, list | range) or held["_auto_collation"] else [index]
        return [operator.index(each) for each in indices]
    except Exception:  # a sampler may yield anything
        return None
