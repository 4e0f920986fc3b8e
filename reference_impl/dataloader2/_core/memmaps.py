"""Copying a NumPy memory map without reading it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np


def reduce_memmap(array: Any, mode: str | None = None) -> tuple[Any, tuple[Any, ...]] | None:
    """How to map the same bytes again, if the array is a view of a named file that holds its content."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root, np.memmap) or root.filename is None or root.mode == "c" or not array.size:
        return None
    if not os.path.exists(root.filename):
        return None
    region = root.filename, mode or ("r" if root.mode == "r" else "r+"), root.offset, root.nbytes
    view = type(array), array.shape, array.dtype, array.ctypes.data - root.ctypes.data, array.strides
    return _mapped, (*region, *view)


def _mapped(name: str, mode: Any, offset: int, size: int, kind: Any, shape: Any, *layout: Any) -> Any:
    dtype, start, strides = layout
    return np.ndarray(shape, dtype, np.memmap(name, np.uint8, mode, offset, (size,)), start, strides).view(
        kind
    )
