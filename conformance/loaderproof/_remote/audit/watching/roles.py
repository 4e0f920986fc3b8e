"""Decide which loader objects play one role in a job, since frameworks and loops build theirs anew."""

import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from loaderproof._history.epochs import Keys
from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.datasets import IndexSpace, index_space
from loaderproof._remote.audit.inspection import attribute, chosen_indices, parts, torch_loader
from loaderproof._remote.audit.recording.recorder import Recorder, Settings, rank_and_world_size

_MOST_ROLES = 256


class Description:
    """Of one loader object, without keeping it or its dataset alive."""

    def __init__(self, loader: Any, traits: Traits, space: IndexSpace | None) -> None:
        members = parts(loader)
        dataset = attribute(torch_loader(loader), "dataset")
        if type(dataset).__name__ == "IterableDatasetShard":  # Accelerate's
            dataset = dataset.dataset
        self.loader, self.traits = weakref.ref(unwrapped(loader)), traits
        owner = loader if dataset is None else dataset
        self._address = id(owner)
        self._dataset = weakref.ref(owner) if hasattr(owner, "__weakref__") else self.loader
        """While this lives, no other dataset can have that address."""
        self.kind = (
            space.info.sources[0].kind if space else type(loader if dataset is None else dataset).__name__
        )
        self.data = [source.names or source.digest for source in space.info.sources] if space else None
        self.samplers = {id(part) for path, part in members.items() if path.endswith("sampler") and space}
        self.pool: Keys | None = space.table if space else None
        """The underlying samples that it may deliver; None for all."""
        if space and (chosen := chosen_indices(loader)) is not None:
            self.pool = np.asarray(chosen, np.int64) if self.pool is None else self.pool[chosen]

    def continues(self, earlier: "Description") -> bool:
        orders = {self.traits.order, earlier.traits.order}
        if self.kind != earlier.kind:
            return False
        if earlier._dataset() is not None and self._address == earlier._address:
            if earlier.loader() is not None and self.samplers & earlier.samplers:
                return True
            if earlier.loader() is not None and self._size() < 0.95 * earlier._size():
                return False  # a part of the data beside the whole, as for validation
            return len(orders - {"unknown"}) < 2 and self._overlaps(earlier)
        if (
            earlier.loader() is not None
            or len(orders) > 1
            or self.traits.batch_size != earlier.traits.batch_size
        ):
            return False
        if self.data is None:
            return True
        sizes = sorted([self.traits.size or 0, earlier.traits.size or 0])
        # On several ranks, each epoch may give this one another part of the data.
        dealt = rank_and_world_size()[1] > 1 and sizes[1] - sizes[0] <= 1
        return dealt or (self.data == earlier.data and self._overlaps(earlier))

    def _size(self) -> int:
        return (self.traits.size or 0) if self.pool is None else len(self.pool)

    def _overlaps(self, other: "Description") -> bool:
        if self.pool is None or other.pool is None:
            return True
        smaller, larger = sorted([self.pool, other.pool], key=len)
        return bool(np.isin(smaller, larger).sum() >= 0.95 * len(smaller))


class Role:
    """A loader as the user thinks of it, such as the one for training. It has one file in each process."""

    def __init__(self, folder: Path, name: str, description: Description) -> None:
        self._folder, self._name, self.description = folder, name, description
        self.open: Recorder | None = None
        self.iterations = 0

    def recorder(self, settings: Callable[[], Settings]) -> Recorder:
        if self.open is None or self.open.place != rank_and_world_size():
            self.open, self.iterations = Recorder(self._folder, self._name, settings()), 0
        return self.open


class Roles:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._all: list[Role] = []
        self._of: weakref.WeakKeyDictionary[Any, Role] = weakref.WeakKeyDictionary()
        self.loaded: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
        """The states that each loader was given since its last iteration."""

    def __iter__(self) -> Iterator[Role]:
        return iter(self._all)

    def known(self, loader: Any) -> Role | None:
        return self._of.get(unwrapped(loader))

    def of(self, loader: Any, traits: Traits) -> tuple[Role, IndexSpace | None]:
        sized = traits.indexed and traits.size is not None
        space = index_space(torch_loader(loader).dataset, self._folder) if sized else None
        if (role := self.known(loader)) is None:
            new = Description(loader, traits, space)
            role = next((each for each in reversed(self._all) if new.continues(each.description)), None)
            if role is None:
                if len(self._all) == _MOST_ROLES:
                    raise RuntimeError(f"the process has more than {_MOST_ROLES} different loaders")
                twins = sum(each.description.kind == new.kind for each in self._all)
                name = f"{new.kind}-{twins + 1}" if twins else new.kind
                self._all.append(role := Role(self._folder, name, new))
            elif role.description.loader() is None:
                role.description = new
            self._of[unwrapped(loader)] = role
        return role, space


def unwrapped(loader: Any) -> Any:
    inner = torch_loader(loader)
    return loader if inner is None else inner
