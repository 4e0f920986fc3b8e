"""The tensors of a dataset that goes to workers which are not forked.

torch moves them into shared memory as it pickles them, so its workers see a change in place, and hold no
copies. So does this loader wherever they fit, and otherwise it sends copies.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import resource
import shutil
import types
from typing import Any

import numpy as np
import torch

_SHARED_MEMORY = "/dev/shm"
# Each storage takes a descriptor, and a fork server accepts 256 for a process.
_MAX_STORAGES = 200


class Tensors:
    def __init__(self, *roots: Any) -> None:
        with open(os.devnull, "wb") as nowhere, contextlib.suppress(Exception):  # the real pickling raises it
            (finder := _Finder(nowhere)).dump(roots)
        private = [storage for storage in finder.storages.values() if not storage.is_shared()]
        # Moving a storage frees the memory that a NumPy view of it points to.
        if not finder.has_numpy_view and _fit(private):
            with contextlib.suppress(RuntimeError):  # another process has taken the room
                for storage in private:
                    storage.share_memory_()
        self.shared = any(storage.is_shared() for storage in finder.storages.values())
        self._copied = [(each, each._version) for each in finder.tensors if not each.is_shared()]

    @property
    def copy_is_stale(self) -> bool:
        return any(tensor._version != version for tensor, version in self._copied)


class _Finder(pickle.Pickler):
    """Meets the storages that pickling would, and passes over what is large or cannot be pickled now."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.storages: dict[int, Any] = {}
        self.tensors: list[torch.Tensor] = []
        self.has_numpy_view = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_cpu:
                return int, ()
            if value.layout is torch.strided and not value.is_inference():
                self.tensors.append(value)
        elif isinstance(value, torch.UntypedStorage | torch.TypedStorage):
            storage = getattr(value, "_untyped_storage", value)
            if storage.device.type == "cpu" and storage.nbytes():
                self.storages[storage._cdata] = storage
            return int, ()
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            while isinstance(value, np.ndarray):
                value = value.base
            self.has_numpy_view |= isinstance(value, torch.Tensor)
            return int, ()
        elif value is not int and _is_opaque(value):
            return int, ()
        return NotImplemented


def _is_opaque(value: Any) -> bool:
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return True
    return any(kind.__module__.startswith(("multiprocessing", "ctypes")) for kind in type(value).__mro__)


def _fit(storages: list[Any]) -> bool:
    if len(storages) > min(_MAX_STORAGES, resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**32 // 8):
        return False
    if not os.path.isdir(_SHARED_MEMORY):  # macOS, where it is ordinary memory
        return True
    return bool(sum(storage.nbytes() for storage in storages) <= shutil.disk_usage(_SHARED_MEMORY).free // 4)
