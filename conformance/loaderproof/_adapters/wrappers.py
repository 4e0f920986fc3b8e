"""What the adapters share whose libraries wrap or subclass torch's DataLoader."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from loaderproof._adapters.states import own_state
from loaderproof._adapters.torch_map import DOCS, RESOURCE_LIMITS, SEED_LIMITS, as_it_is, loader_options
from loaderproof._adapters.tuning import TUNING_FEATURES, TransformGroup, group_size, stack_for_torch
from loaderproof._contract import Setup

WRAPPER_FEATURES = TUNING_FEATURES | {"drop_last", "collate", "timeout"}
WRAPPER_LIMITS = SEED_LIMITS | RESOURCE_LIMITS
TIMEOUT_GUARANTEE = {"FAULT-08": f"{DOCS}#torch.utils.data.DataLoader"}


class _TunedCollate:
    def __init__(self, setup: Setup) -> None:
        self.transform = TransformGroup(setup)
        self.stack: Callable[[Any], Any] = stack_for_torch if setup.collate and setup.batch_size else list

    def __call__(self, samples: list[Any]) -> Any:
        return self.stack(self.transform(samples))


def sample_transform(setup: Setup) -> Callable[[Any], Any]:
    """What the dataset applies. Tuned, the transform moves to the collation, which has a whole batch."""
    return as_it_is if setup.tuned else setup.transform


def loader_arguments(setup: Setup) -> dict[str, Any]:
    """These libraries count in batches, so an unbatched setup gets batches that its reader flattens."""
    if setup.tuned:
        batching = {"batch_size": group_size(setup), "collate_fn": _TunedCollate(setup)}
    else:
        stacked = setup.collate and setup.batch_size
        batching = {"batch_size": setup.batch_size or 1, "collate_fn": None if stacked else list}
    return {**loader_options(setup), **batching}


class WrapperReader:
    def __init__(self, loader: Any, setup: Setup, set_epoch: Callable[[int], None] | None = None) -> None:
        self.loader, self.set_epoch, self.flatten = loader, set_epoch, setup.batch_size is None

    def batches(self) -> Iterator[Any]:
        batches: Iterator[Any] = iter(self.loader)
        return batches

    def epoch(self, number: int) -> Iterator[Any]:
        if self.set_epoch is not None:
            self.set_epoch(number)
        return chain.from_iterable(self.batches()) if self.flatten else self.batches()

    def length(self) -> int:
        return len(self.loader)

    def close(self) -> None:
        # None of them has a close: the workers stop when the last reference goes.
        self.loader = self.set_epoch = None


class StatefulReader(WrapperReader):
    def state(self) -> Any:
        return self.loader.state_dict()

    def resumed(self, setup: Setup, states: Sequence[Any] | None) -> "StatefulReader":
        if states is not None:
            self.loader.load_state_dict(own_state(setup, states))
        return self
