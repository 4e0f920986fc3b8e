"""Turn recorded indices into keys, since one index may stand for other samples on another rank or loader."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from loaderproof._audit.data import SPACE, Epoch, RecordedEpoch
from loaderproof._checkers.counts import distinct
from loaderproof._history.epochs import Keys
from loaderproof._history.traits import Source, catalog_name

_MOST_KEYS = 5_000_000
_ODD = np.int64(0x1E3779B97F4A7C15)


class Catalogs:
    """The digests of the samples of small datasets. Equal samples of two datasets get one key."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._paths = {path.name: path for folder in folders for path in folder.glob("catalog-*.bin")}
        self._tables: dict[int | None, Keys | None] = {}
        self._digests = self._keys = np.empty(0, np.int64)
        self._spaces: dict[Hashable, int] = {}

    def first_key(self, identity: Hashable) -> int:
        """That of index 0 in a dataset of its own."""
        return self._spaces.setdefault(identity, len(self._spaces)) * SPACE

    def keys(self, source: Source) -> Keys | None:
        """For each index of the dataset; None if it has no catalog, or the file is missing or cut."""
        if source.catalog not in self._tables:
            path = None if source.catalog is None else self._paths.get(catalog_name(source.catalog))
            whole = (
                path is not None
                and len(self._keys) < _MOST_KEYS
                and path.stat().st_size == 8 * source.size > 0
            )
            self._tables[source.catalog] = self._add(np.fromfile(str(path), "<i8"), source) if whole else None
        return self._tables[source.catalog]

    def _add(self, digests: Keys, source: Source) -> Keys:
        # True duplicates within a dataset stay different samples: the nth copy of each is numbered n.
        order = np.argsort(digests, kind="stable")
        digests[order] += _ODD * (np.arange(len(order)) - np.searchsorted(digests[order], digests[order]))
        keys = self.first_key(source.catalog) + np.arange(len(digests))
        known = np.isin(digests, self._digests)
        keys[known] = self._keys[np.searchsorted(self._digests, digests[known])]
        merged = np.concatenate([self._digests, digests[~known]])
        order = np.argsort(merged)
        self._digests, self._keys = merged[order], np.concatenate([self._keys, keys[~known]])[order]
        return keys


class IndexKeys:
    """For one loader. A dataset keeps its first identity, though its settings may change as the job runs."""

    def __init__(self, catalogs: Catalogs) -> None:
        self._catalogs = catalogs
        self._common: dict[int, bool] = {}
        self._identities: dict[Hashable, Source] = {}

    def resolve(self, epoch: Epoch) -> Epoch:
        if not all(each.dataset for each in epoch.ranks):
            return epoch
        common = self._one_space(epoch)
        if epoch.ranks[0].resumed:  # its length does not show whether a sampler divides the data
            common = self._common.get(epoch.world_size, common)
        self._common[epoch.world_size] = common
        places = [self._places(each, common) for each in epoch.ranks]
        ranks = [
            replace(each, keys=_mapped(each, own)) if each.by == "index" else each
            for each, own in zip(epoch.ranks, places, strict=True)
        ]
        spaces = {tuple(place for place in own if isinstance(place, int)) for own in places}
        separate = len(spaces) > 1 and any(each.by == "index" for each in ranks)
        epoch = replace(epoch, ranks=ranks, separate=separate)
        return epoch if len(spaces) > 1 and not separate else replace(epoch, offered=_offered(epoch, places))

    def _one_space(self, epoch: Epoch) -> bool:
        """Whether the ranks' datasets differ only as settings do, or as random stand-in data does."""
        layouts = {tuple((s.kind, s.size) for s in _sources(each)) for each in epoch.ranks}
        if len(layouts) > 1 or not all(each.sampler_divides for each in epoch.ranks):
            return False
        for sources in zip(*map(_sources, epoch.ranks), strict=True):
            if len(names := {source.names for source in sources}) > 1:
                return False
            tables = [self._catalogs.keys(source) for source in list(dict.fromkeys(sources))[:2]]
            if names == {None} and len(tables) == 2 and tables[0] is not None and tables[1] is not None:
                return not np.isin(tables[0], tables[1]).any()
        return True

    def _places(self, each: RecordedEpoch, common: bool) -> list[Keys | int]:
        """For each underlying dataset, the key of each of its indices, or that of its first."""
        places: list[Keys | int] = []
        for at, source in enumerate(_sources(each)):
            slot = None if common else each.rank, at, source.kind, source.size
            first = self._identities.setdefault(slot, source)
            table = self._catalogs.keys(first if common and first.names in (None, source.names) else source)
            identity = source.names if source.names is not None else first.digest
            places.append(self._catalogs.first_key(identity) if table is None else table)
        return places


def _sources(each: RecordedEpoch) -> Sequence[Source]:
    return each.dataset.sources if each.dataset else ()


def _mapped(each: RecordedEpoch, places: Sequence[Keys | int]) -> Keys:
    if len(places) == 1 and isinstance(places[0], int):
        return each.keys + places[0] if places[0] else each.keys
    keys, start = each.keys.copy(), 0
    for source, place in zip(_sources(each), places, strict=True):
        own = (each.keys >= start) & (each.keys < start + source.size)
        indices = each.keys[own] - start
        keys[own] = indices + place if isinstance(place, int) else place[indices]
        start += source.size
    return keys


def _offered(epoch: Epoch, places: Sequence[Sequence[Keys | int]]) -> int | None:
    """How many samples the ranks' datasets hold between them, if that is known and all are due."""
    if any(each.traits.chosen or each.traits.size is None for each in epoch.ranks):
        return None
    sizes: dict[tuple[Hashable, int | None], int] = {}
    tables: dict[int, Keys] = {}
    for each, own in zip(epoch.ranks, places, strict=True):
        assert each.dataset is not None
        names = tuple(place if isinstance(place, int) else id(place) for place in own)
        sizes[names, each.dataset.members] = each.traits.size or 0
        tables |= {id(place): place for place in own if not isinstance(place, int)}
    if len(sizes) == 1:
        return max(sizes.values())
    if len({names for names, _ in sizes}) == 1:  # subsets of one dataset, which overlap or are shards
        whole = sum(source.size for source in _sources(epoch.ranks[0]))
        return max(sizes.values()) if epoch.repeats >= epoch.world_size else min(sum(sizes.values()), whole)
    if all(each.dataset and each.dataset.members is None for each in epoch.ranks) and all(
        not isinstance(place, int) for own in places for place in own
    ):
        return len(distinct(np.concatenate(list(tables.values()))))
    return None if any(each.sampler_divides for each in epoch.ranks) else sum(sizes.values())
