"""Pickling a graph for actors, which share neither memory nor a script with the main process."""

from __future__ import annotations

import io
import pickle
import sys
import zlib
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from ray.cloudpickle import CloudPickler, register_pickle_by_value

from dataloader2._core.memmaps import reduce_memmap
from dataloader2._executors.multiprocess.process import is_shared

_SCRIPT = "__main__", "__mp_main__"  # the second in a rank that multiprocessing has spawned


class Shipment:
    """A value as it was when it was pickled. Ray's pickler also sends object references and actor handles."""

    def __init__(self, value: Any) -> None:
        if sys.modules["__main__"].__name__ == "__mp_main__":
            register_pickle_by_value(sys.modules["__main__"])
        file = io.BytesIO()
        pickler = _Pickler(file)
        try:
            pickler.dump(value)
            pickler.dump(dict(pickler.of_script))
        except Exception as error:
            raise TypeError(
                f"RayReadingService cannot send the graph to its actors, as it cannot be pickled: {error}. "
                "Open files and connections and make locks inside the worker. Objects of multiprocessing "
                "work on one host only, with MultiProcessingReadingService."
            ) from error
        self._data = file.getvalue()
        self._shared = pickler.shared
        self._contents = self._shared_contents()

    def take(self) -> bytes:
        """The pickle, once, since that of a dataset in memory is too large to keep."""
        data, self._data = self._data, b""
        return data

    @property
    def outdated(self) -> bool:
        """Whether a tensor in shared memory was written to, which local workers would have seen."""
        return self._contents != self._shared_contents()

    def _shared_contents(self) -> list[int]:
        return [
            zlib.crc32(torch.empty(0, dtype=torch.uint8).set_(each).numpy().data) for each in self._shared
        ]


class _Pickler(CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.of_script: dict[str, Any] = {}
        self.shared: list[torch.UntypedStorage] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and (mapped := reduce_memmap(value)):
            return mapped
        if isinstance(value, torch.Tensor) and is_shared(value):
            self.shared.append(value.untyped_storage())
        elif isinstance(value, type | FunctionType) and value.__module__ in _SCRIPT:
            name = value.__qualname__.partition(".")[0]
            if "<" not in value.__qualname__ and hasattr(sys.modules["__main__"], name):
                self.of_script[name] = getattr(sys.modules["__main__"], name)
        return super().reducer_override(value)


def unpack(data: bytes) -> Any:
    """In an actor. The script's classes get their names back, so that items and errors can be of them."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value, script = unpickler.load(), ModuleType("__main__")
    vars(script).update(unpickler.load())
    sys.modules.update(dict.fromkeys(_SCRIPT, script))
    return value
