"""Write a record: what one loader delivered on one rank, a line at a time. docs/formats.md describes it."""

import functools
import itertools
import json
import os
import re
import time
from collections.abc import Mapping
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any

SCHEMA = 2
FORMAT = "loaderproof record"
PATTERN = "*.rank*.restart*.jsonl"

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=int).encode


@functools.lru_cache(maxsize=64)
def _template(number: int, size: int) -> bytes:
    return f"[{number},[{','.join(['%d'] * size)}]]\n".encode()


class Log:
    """Takes the first restart number that the folder lacks. Nothing is buffered, so a kill loses nothing."""

    def __init__(self, folder: Path, name: str, rank: int, world_size: int, more: Mapping[str, Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^A-Za-z0-9_+-]+", "_", name)[:100]
        follows = 0
        for restart in itertools.count():
            self.path = folder / f"{stem}.rank{rank}.restart{restart}.jsonl"
            try:
                self._descriptor = os.open(
                    self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666
                )
                break
            except FileExistsError:
                follows = self.path.stat().st_size
        self._passes = itertools.count()
        # Not torchrun's count of restarts, which differs between the nodes of one job.
        launch = " ".join(os.environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "MASTER_PORT")).strip()
        who: dict[str, Any] = {
            "loader": name,
            "rank": rank,
            "world_size": world_size,
            "restart": restart,
            "launch": launch,
            "follows": follows,
        }
        who["local_rank"] = int(local) if (local := os.environ.get("LOCAL_RANK", "")).isdecimal() else None
        self.write({"schema": SCHEMA, "format": FORMAT, **who, "started": time.time(), **more})

    def begin(self, facts: Mapping[str, Any]) -> int:
        """Start an iteration, and give its number."""
        number = next(self._passes)
        self.write({"pass": number, **facts})
        return number

    def batch(self, number: int, ids: list[Any]) -> None:
        """A job pays for this at every step, and the two usual kinds of id are twice as fast by hand."""
        try:
            if ids and type(ids[0]) is int:
                line = _template(number, len(ids)) % tuple(ids)
            else:
                line = f"[{number},[{','.join(map(encode_basestring_ascii, ids))}]]\n".encode()
        except TypeError:
            line = f"{_encode([number, ids])}\n".encode()
        self._append(line)

    def write(self, entry: object) -> None:
        self._append(f"{_encode(entry)}\n".encode())

    def _append(self, line: bytes) -> None:
        while line:
            line = line[os.write(self._descriptor, line) :]

    def __del__(self, close: Any = os.close) -> None:
        if hasattr(self, "_descriptor"):
            close(self._descriptor)
