"""Pairing items by a key."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe
from dataloader2.datapipes._base import SameLengthPipe, check_positive, functional

KeyFn = Callable[[Any], Any]
MergeFn = Callable[[Any, Any], Any]


class _KeyZipper(SameLengthPipe):
    # The other input is only looked up, so it needs no sharding.
    follows_source = True

    def __init__(self, source: Any, key_fn: KeyFn, merge_fn: MergeFn | None, keep_key: bool) -> None:
        super().__init__(source)
        self.key_fn = key_fn
        self.merge_fn = merge_fn
        self.keep_key = keep_key

    def _joined(self, key: Any, item: Any, partner: Any) -> Any:
        merged = (item, partner) if self.merge_fn is None else self.merge_fn(item, partner)
        return (key, merged) if self.keep_key else merged


@functional("zip_with_iter")
class IterKeyZipper(_KeyZipper):
    """Each item with the one of `ref_datapipe` that has its key. Those that come early wait in a buffer."""

    state_options = ("buffer_size",)

    def __init__(
        self,
        source_datapipe: Any,
        ref_datapipe: Any,
        key_fn: KeyFn,
        ref_key_fn: KeyFn | None = None,
        keep_key: bool = False,
        buffer_size: int | None = 10000,
        merge_fn: MergeFn | None = None,
    ) -> None:
        if not isinstance(ref_datapipe, IterDataPipe):
            raise TypeError(f"zip_with_iter needs an IterDataPipe, but got {type(ref_datapipe).__name__}.")
        if buffer_size is not None:
            check_positive("zip_with_iter", buffer_size=buffer_size)
        super().__init__(source_datapipe, key_fn, merge_fn, keep_key)
        self.ref_datapipe = ref_datapipe
        self.ref_key_fn = key_fn if ref_key_fn is None else ref_key_fn
        self.buffer_size = buffer_size

    def __iter__(self) -> Iterator[Any]:
        partners = iter(self.ref_datapipe)
        waiting: OrderedDict[Any, Any] = OrderedDict()
        for item in self.source_datapipe:
            key = self.key_fn(item)
            if key not in waiting:
                self._read_up_to(key, partners, waiting)
            yield self._joined(key, item, waiting.pop(key))

    def _read_up_to(self, key: Any, partners: Iterator[Any], waiting: OrderedDict[Any, Any]) -> None:
        for partner in partners:
            found = self.ref_key_fn(partner)
            if found in waiting:
                raise ValueError(f"zip_with_iter finds the key {found!r:.80} twice in ref_datapipe.")
            if self.buffer_size is not None and len(waiting) > self.buffer_size:
                warnings.warn(
                    "The buffer of zip_with_iter is full, so it drops its oldest item.", stacklevel=2
                )
                waiting.popitem(last=False)
            waiting[found] = partner
            if key in waiting:
                return
        raise BufferError(
            f"zip_with_iter finds no item with the key {key!r:.80}. It is missing from ref_datapipe, was "
            "used already, went to another shard, or was dropped for want of a larger buffer_size."
        )


@functional("zip_with_map")
class MapKeyZipper(_KeyZipper):
    """Each item with what `map_datapipe` holds under its key."""

    def __init__(
        self,
        source_iterdatapipe: Any,
        map_datapipe: Any,
        key_fn: KeyFn,
        merge_fn: MergeFn | None = None,
        keep_key: bool = False,
    ) -> None:
        if not isinstance(map_datapipe, MapDataPipe):
            raise TypeError(
                f"zip_with_map needs a MapDataPipe, but got {type(map_datapipe).__name__}. "
                "Wrap it in SequenceWrapper."
            )
        super().__init__(source_iterdatapipe, key_fn, merge_fn, keep_key)
        self.map_datapipe = map_datapipe

    def __iter__(self) -> Iterator[Any]:
        for item in self.source_datapipe:
            key = self.key_fn(item)
            try:
                partner = self.map_datapipe[key]
            except LookupError as error:
                raise KeyError(f"zip_with_map finds nothing under the key {key!r:.80}.") from error
            yield self._joined(key, item, partner)
