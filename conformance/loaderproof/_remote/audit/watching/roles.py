"""Decide which loader objects play one role in a job, since frameworks and loops build theirs anew."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from loaderproof._history.epochs import Keys
from loaderproof._history.traits import Traits
from loaderproof._remote.audit.identity.datasets import IndexSpace, index_space
from loaderproof._remote.audit.identity.values import plain
from loaderproof._remote.audit.inspection import (
    attribute,
    chosen_indices,
    library_length,
    parts,
    torch_loader,
)
from loaderproof._remote.audit.recording.recorder import Recorder, Settings, rank_and_world_size

_MOST_ROLES = 256


class Description:
    """Of one loader object, without keeping it or its dataset alive."""

    def __init__(self, loader: Any, traits: Traits, space: IndexSpace | None, shown: Any) -> None:
        members, dataset = parts(shown), _dataset(loader, shown)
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
        steps, batch = library_length(loader) if space else None, traits.batch_size or 1
        self.divided = steps is not None and (steps - 1) * batch <= 0.6 * (traits.size or 0) - 1
        """Its sampler takes only a part of the dataset, such as this rank's."""
        self.pool: Keys | None = space.table if space else None
        """The underlying samples that it may deliver; None for all."""
        if space and (chosen := given_indices(shown)) is not None:
            self.pool = np.asarray(chosen, np.int64) if self.pool is None else self.pool[chosen]

    def continues(self, earlier: "Description", trained: bool | None) -> bool:
        """`trained` says whether the earlier one was trained on. It is None if no loader has been."""
        orders = {self.traits.order, earlier.traits.order}
        if self.kind != earlier.kind:
            return False
        if earlier._dataset() is not None and self._address == earlier._address:
            if earlier.loader() is not None and self.samplers & earlier.samplers:
                return True
            if earlier.loader() is not None and self._size() < 0.95 * earlier._size():
                return False  # a part of the data beside the whole, as for validation
            return len(orders - {"unknown"}) < 2 and self._follows(earlier, trained)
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
        if dealt and not (self.divided and self.pool is not None):
            return True
        return self.data == earlier.data and self._follows(earlier, trained)

    def _size(self) -> int:
        return (self.traits.size or 0) if self.pool is None else len(self.pool)

    def _follows(self, earlier: "Description", trained: bool | None) -> bool:
        """The same samples, or more of them, as after the rest of a resumed epoch.

        In a cross-validation, each fold's validation set lies within the other folds' training sets.
        """
        smaller, larger = sorted([self, earlier], key=Description._size)
        if (
            smaller.pool is not None
            and larger.pool is not None
            and not np.isin(smaller.pool, larger.pool).all()
        ):
            return False
        return smaller._size() == larger._size() or trained is None or (trained and larger is self)


class Role:
    """A loader as the user thinks of it, such as the one for training. It has one file in each process."""

    def __init__(self, folder: Path, name: str, description: Description) -> None:
        self._folder, self._name, self.description = folder, name, description
        self.open: Recorder | None = None
        self.iterations = self.searches = 0
        self.trained = False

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

    def of(self, loader: Any, traits: Traits, shown: Any) -> tuple[Role, IndexSpace | None]:
        """`shown` has the loader's dataset and sampler. It is the loader, unless that hides them."""
        sized = traits.indexed and traits.size is not None
        space = index_space(_dataset(loader, shown), self._folder) if sized else None
        if (role := self.known(loader)) is None:
            new = Description(loader, traits, space, shown)
            trains = any(each.trained for each in self._all)
            alike = (
                each
                for each in reversed(self._all)
                if new.continues(each.description, each.trained if trains else None)
            )
            if (role := next(alike, None)) is None:
                if len(self._all) == _MOST_ROLES:
                    raise RuntimeError(f"the process has more than {_MOST_ROLES} different loaders")
                twins = sum(each.description.kind == new.kind for each in self._all)
                name = f"{new.kind}-{twins + 1}" if twins else new.kind
                self._all.append(role := Role(self._folder, name, new))
            elif role.description.loader() is None:
                role.description = new
            self._of[unwrapped(loader)] = role
        return role, space


def given_indices(shown: Any) -> Any:
    """The user's own sampler may be given its indices too. One with epochs may keep its shard there."""
    sampler = attribute(shown, "sampler")
    if (chosen := chosen_indices(shown)) is None and not hasattr(type(sampler), "set_epoch"):
        with contextlib.suppress(Exception):  # that attribute may hold anything
            own = np.asarray(plain(vars(sampler)["indices"]))
            return own if own.ndim == 1 and own.dtype.kind in "iu" else None
    return chosen


def _dataset(loader: Any, shown: Any) -> Any:
    return attribute(torch_loader(loader) if shown is loader else shown, "dataset")


def unwrapped(loader: Any) -> Any:
    inner = torch_loader(loader)
    return loader if inner is None else inner
