"""Read a record, also one that is still being written or was cut by a kill."""

import io
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from loaderproof._audit.data import Names, RecordedEpoch
from loaderproof._history.traits import Traits
from loaderproof._remote.audit.recording.log import FORMAT, SCHEMA
from loaderproof_reports._formats.files import InputError

_LONGEST_LINE = 64 * 2**20
_MOST_WORKERS = 4096
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Header(BaseModel):
    loader: str
    rank: Count
    world_size: Count
    restart: Count = 0
    launch: str = ""
    started: float = Field(allow_inf_nan=False)
    id: str | None

    @model_validator(mode="after")
    def _rank_exists(self) -> Self:
        if self.rank >= self.world_size:
            raise ValueError(f"there is no rank {self.rank} among {self.world_size}")
        return self


class _Begin(BaseModel):
    number: Count = Field(alias="pass")
    length: Count | None = Field(default=None, alias="len")
    epoch: int | None = None
    traits: Traits = Traits()

    @model_validator(mode="after")
    def _workers_are_few(self) -> Self:
        if not 0 <= (self.traits.workers or 0) <= _MOST_WORKERS:
            raise ValueError(f"a loader may have up to {_MOST_WORKERS} workers")
        return self


@dataclass
class _Growing:
    begin: _Begin
    keys: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    ended: bool = False

    def add(self, ids: list[Any], names: Names) -> None:
        try:
            keys = array("q", ids)
        except (TypeError, OverflowError):
            keys = array("q", map(names.key, ids))
        self.keys.extend(keys)
        self.sizes.append(len(keys))

    def finished(self, rank: int) -> RecordedEpoch:
        keys, sizes = (np.frombuffer(numbers, np.int64) for numbers in (self.keys, self.sizes))
        told: dict[str, Any] = {"length": self.begin.length, "label": self.begin.epoch}
        return RecordedEpoch(
            rank=rank, keys=keys, sizes=sizes, ended=self.ended, traits=self.begin.traits, **told
        )


@dataclass(frozen=True)
class RecordFile:
    header: Header
    epochs: list[RecordedEpoch]


def read_record(path: Path, names: Names) -> RecordFile | None:
    """None if the job has not yet written its first line. Raises InputError."""
    header, recorded = None, dict[int, _Growing]()
    for number, entry in _entries(path):
        try:
            match entry:
                case _ if header is None:
                    header = _header(entry, path)
                case [int(owner), list(ids)] if owner in recorded and not recorded[owner].ended:
                    recorded[owner].add(ids, names)
                case {"pass": int(owner)} if owner not in recorded:
                    recorded[owner] = _Growing(_Begin.model_validate(entry))
                case {"end": int(owner)} if owner in recorded:
                    recorded[owner].ended = True
                case dict() if entry.keys().isdisjoint({"pass", "end", "schema"}):
                    pass  # a kind of line that was added later
                case _:
                    raise _damaged(path, number, "it belongs to no open pass")
        except ValidationError as error:
            first = error.errors()[0]
            where = "".join(f"{step}: " for step in first["loc"])
            raise _damaged(path, number, where + first["msg"].removeprefix("Value error, ")) from None
    if header is None:
        return None
    return RecordFile(header, [each.finished(header.rank) for each in recorded.values()])


def _header(entry: Any, path: Path) -> Header:
    if not isinstance(entry, dict) or entry.get("format") != FORMAT or type(entry.get("schema")) is not int:
        raise InputError(path, "is not a file of loaderproof.record. Move it out of the folder.")
    if entry["schema"] > SCHEMA:
        raise InputError(path, f"has schema {entry['schema']}, newer than {SCHEMA}. Upgrade loaderproof.")
    return Header.model_validate(entry)


def _damaged(path: Path, line: int, cause: str) -> InputError:
    return InputError(path, f"is damaged at line {line} ({cause}). Copy it again, or cut it off there.")


def _entries(path: Path) -> Iterator[tuple[int, Any]]:
    """Only a last line that lacks its line break may be unreadable."""
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace")
            for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE), ""), 1):
                if len(line) == _LONGEST_LINE:
                    raise _damaged(path, number, f"it is longer than {_LONGEST_LINE // 2**20} MiB")
                try:
                    if not line.isspace():
                        yield number, json.loads(line)
                except (ValueError, RecursionError):
                    if line.endswith("\n"):
                        raise _damaged(path, number, "it is not JSON") from None
                    return  # what a running job adds from here on begins in mid-line
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}).") from None
