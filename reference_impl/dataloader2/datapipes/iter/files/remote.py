"""Files wherever fsspec reaches: HTTP, object stores, or the local disk."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterator, Sequence
from typing import Any

from dataloader2._core.open_files import OpenFile
from dataloader2._core.torch_imports import IterableWrapper, IterDataPipe
from dataloader2.datapipes._base import Pipe, SameLengthPipe, functional

_FIX = "pip install 'fsspec[http]'"


def file_system(url: str, options: dict[str, Any]) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs

        system, path = url_to_fs(url, **options)
    except ImportError as error:
        raise ImportError(
            f"Cannot reach {url}: {str(error).rstrip('.')}. `{_FIX}` brings fsspec and what it needs for "
            "HTTP; an object store needs its own package too, such as s3fs."
        ) from error
    return system, path


@functional("list_files_by_fsspec")
class FSSpecFileLister(Pipe):
    """The entries of each folder, sorted, whose whole path fits a mask. `kwargs` go to the file system."""

    lists_files = True

    def __init__(self, root: Any, masks: str | Sequence[str] = "", **kwargs: Any) -> None:
        roots = [root] if isinstance(root, str | os.PathLike) else root
        super().__init__(roots if isinstance(roots, IterDataPipe) else IterableWrapper(roots))
        self.masks = masks
        self.kwargs = kwargs

    def __iter__(self) -> Iterator[str]:
        masks = [self.masks or "*"] if isinstance(self.masks, str) else self.masks or ["*"]
        for root in map(os.fspath, self.source_datapipe):
            system, path = file_system(root, self.kwargs)
            if not root.endswith("/") and system.isfile(path):  # over HTTP, an index is a file too
                yield root
                continue
            # Sorted, since shards overlap unless every process lists in the same order.
            for entry in sorted(system.ls(path, detail=False)):
                if any(fnmatch.fnmatch(entry, mask) for mask in masks):
                    yield url_like(root, entry)


def url_like(root: str, entry: str) -> str:
    """The entry with the root's protocol, which a listing leaves out, and in its chain of file systems."""
    links = root.split("::")
    listed = next((number for number, link in enumerate(links) if "://" in link), len(links) - 1)
    protocol, has_one, _ = links[listed].partition("://")
    links[listed] = f"{protocol}://{entry}" if has_one and "://" not in entry else entry
    return "::".join(links)


@functional("open_files_by_fsspec")
class FSSpecFileOpener(SameLengthPipe):
    """Pairs of URL and stream. `kwargs` go to the file system, `kwargs_for_open` to its `open`."""

    inputs_per_output = 1

    def __init__(
        self,
        source_datapipe: Any,
        mode: str = "r",
        *,
        kwargs_for_open: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(source_datapipe)
        self.mode = {"b": "rb", "t": "rt"}.get(mode, mode)  # as `open_files` spells them
        self.kwargs_for_open = kwargs_for_open or {}
        self.kwargs = kwargs

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for url in map(os.fspath, self.source_datapipe):
            system, path = file_system(url, self.kwargs)
            yield url, OpenFile(system.open(path, self.mode, **self.kwargs_for_open), None, url)
