"""Read a record, also one that is still being written, was cut by a kill or is damaged."""

import io
import json
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from loaderproof._audit.data import Checkpoint, Generators, Identity, Names, RecordedEpoch, Tokens
from loaderproof._history.traits import DatasetInfo, Traits
from loaderproof._remote.audit.recording.log import FORMAT, SCHEMA
from loaderproof_reports._formats.files import InputError

_LONGEST_LINE = 64 * 2**20
_MOST_WORKERS = 4096
Count = Annotated[int, Field(ge=0, lt=2**63)]
Kind = Literal["torch", "loader", "file"]


class Header(BaseModel):
    version: int = Field(alias="schema")
    loader: str
    rank: Count
    world_size: Count
    restart: Count = 0
    launch: str = ""
    follows: Count = 0
    started: float = Field(allow_inf_nan=False)
    id: str | None
    process: str = ""
    local_rank: int | None = None
    watched: bool = False
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _rank_exists(self) -> Self:
        if self.rank >= self.world_size:
            raise ValueError(f"there is no rank {self.rank} among {self.world_size}")
        return self


class _Begin(BaseModel):
    length: Count | None = Field(default=None, alias="len")
    epoch: int | None = None
    loop: int | None = None
    time: float = 0.0
    serial: int | None = None
    by: Identity | None = None
    tokens: str | None = None
    traits: Traits = Traits()
    dataset: DatasetInfo | None = None

    @model_validator(mode="after")
    def _workers_are_few(self) -> Self:
        if not 0 <= (self.traits.workers or 0) <= _MOST_WORKERS:
            raise ValueError(f"a loader may have up to {_MOST_WORKERS} workers")
        return self


class _Saved(BaseModel):
    saved: int
    by: Kind
    step: Count


class _Loaded(BaseModel):
    loaded: list[int]
    by: Kind


class _Fields(BaseModel):
    marks: dict[str, list[tuple[int, int]]]


class _Edges(BaseModel):
    runs: tuple[list[Count], list[Count], list[Count]]


class _Worker(BaseModel):
    worker: Count
    serial: int
    generators: dict[str, tuple[int, int]]


class _Damaged(Exception):
    pass


def _integers() -> "array[int]":
    return array("q")


@dataclass
class _Growing:
    begin: _Begin
    loads: frozenset[Checkpoint]
    keys: "array[int]" = field(default_factory=_integers)
    sizes: "array[int]" = field(default_factory=_integers)
    tokens: "array[int]" = field(default_factory=_integers)
    runs: "array[int]" = field(default_factory=_integers)
    run_sizes: "array[int]" = field(default_factory=_integers)
    edges: "list[array[int]]" = field(default_factory=lambda: [_integers() for _ in range(3)])
    marks: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    saves: list[tuple[int, Checkpoint]] = field(default_factory=list)
    trained_at: int | None = None
    replayed: int | None = None
    ended: bool = False
    left: bool = False
    joins: bool = False

    def add(self, ids: list[Any], names: Names) -> None:
        try:
            self.keys.fromlist(ids)
        except (TypeError, OverflowError):
            self.keys.fromlist(list(map(names.key, ids)))
        self.sizes.append(len(ids))

    def add_tokens(self, count: int, runs: list[Any]) -> None:
        try:
            numbers = array("q", [count, *runs])
        except (TypeError, OverflowError):
            raise _Damaged("its runs of tokens are not 64-bit integers") from None
        self.tokens.append(count)
        self.runs.extend(numbers[1:])
        self.run_sizes.append(len(runs))

    def add_marks(self, marks: dict[str, list[tuple[int, int]]]) -> None:
        """Of the last step. A field is kept for as long as it has one mark for each sample."""
        size = self.sizes[-1] if self.sizes else 0
        for name, column in marks.items():
            if len(column) == size and len(self.marks.get(name, ())) == len(self.keys) - size:
                self.marks.setdefault(name, []).extend(column)

    def finished(self, header: Header, stride: int, generators: Generators) -> RecordedEpoch:
        begin = self.begin
        numbers = (self.keys, self.sizes, self.tokens, self.runs, self.run_sizes)
        keys, sizes, counts, runs, run_sizes = (np.frombuffer(each, np.int64) for each in numbers)
        followed = begin.tokens is not None and len(counts) == len(sizes)
        return RecordedEpoch(
            rank=header.rank,
            local_rank=header.local_rank,
            keys=keys,
            sizes=sizes,
            ended=self.ended,
            traits=begin.traits,
            length=begin.length,
            label=begin.epoch,
            loop=begin.loop,
            time=begin.time,
            by=begin.by or ("content" if header.id is None else "id"),
            dataset=begin.dataset,
            marks=self.marks,
            tokens=Tokens(counts, runs, run_sizes, stride) if followed else None,
            edges=[np.frombuffer(each, np.int64) for each in self.edges] if followed else (),
            saves=self.saves,
            loads=self.loads,
            trained_at=self.trained_at,
            generators=generators,
            left=self.left,
            joins=self.joins,
            replayed=self.replayed,
        )


@dataclass(frozen=True)
class RecordFile:
    path: Path
    header: Header
    epochs: list[RecordedEpoch]


class _Parser:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._passes: dict[int, _Growing] = {}
        self._loads: set[Checkpoint] = set()
        self._generators: dict[int | None, dict[int, Any]] = {}
        self._stride = 1
        self.gaps: list[str] = []
        self.unrecorded: list[str] = []

    def take(self, entry: Any) -> None:
        """Raises _Damaged or ValidationError."""
        passes = self._passes
        match entry:
            case [int(owner), list(ids)] if owner in passes and not passes[owner].ended:
                passes[owner].add(ids, self._names)
            case [int(owner), list(ids), int(count), list(runs)] if owner in passes:
                passes[owner].add_tokens(count, runs)
                passes[owner].add(ids, self._names)
            case {"pass": int(owner)} if owner not in passes:
                passes[owner] = _Growing(_Begin.model_validate(entry), frozenset(self._loads))
                self._loads.clear()
            case {"end": int(owner)} if owner in passes:
                passes[owner].ended = True
            case {"fields": int(owner)} if owner in passes:
                passes[owner].add_marks(_Fields.model_validate(entry).marks)
            case {"trained": int(owner), "at": int() | None as step} if owner in passes:
                passes[owner].trained_at = step
            case {"edges": int(owner)} if owner in passes:
                for kept, runs in zip(passes[owner].edges, _Edges.model_validate(entry).runs, strict=True):
                    kept.fromlist(runs)
            case {"left": int(owner)} if owner in passes:
                passes[owner].left = True
            case {"join": int(owner)} if owner in passes:
                passes[owner].joins = True
            case {"cycled": int(owner), "steps": int(steps)} if owner in passes:
                passes[owner].replayed = steps
            case {"unrecorded": str(why)}:
                self.unrecorded.append(why)
            case {"saved": _, "in": int(owner)} if owner in passes:
                saved = _Saved.model_validate(entry)
                passes[owner].saves.append((saved.step, Checkpoint(saved.by, saved.saved)))
            case {"loaded": _}:
                loaded = _Loaded.model_validate(entry)
                self._loads.update(Checkpoint(loaded.by, digest) for digest in loaded.loaded)
            case {"worker": _}:
                used = _Worker.model_validate(entry)
                self._generators.setdefault(used.serial, {}).setdefault(used.worker, used.generators)
            case {"stride": int(stride)} if 0 < stride < 2**32:
                self._stride = max(self._stride, stride)
            case {"gap": str(why)}:
                self.gaps.append(why)
            case dict() if entry.keys().isdisjoint({"pass", "end", "schema"}):
                pass  # a kind of line that was added later
            case _:
                raise _Damaged("it belongs to no open pass")

    def epochs(self, header: Header) -> list[RecordedEpoch]:
        return [
            each.finished(header, self._stride, self._generators.get(each.begin.serial, {}))
            for each in self._passes.values()
        ]


def read_record(path: Path, names: Names, problems: list[str]) -> RecordFile | None:
    """All of the file up to any damage, of which `problems` is told. None if it has no whole first line.

    Raises InputError for a file that is foreign, newer or unreadable.
    """
    header, parser, number, problem = None, _Parser(names), 0, ""
    try:
        for number, line in enumerate(_lines(path), 1):
            if len(line) == _LONGEST_LINE:
                raise _Damaged(f"it is longer than {_LONGEST_LINE // 2**20} MiB")
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError):
                if line.endswith("\n") and line.strip():
                    raise _Damaged("it is not JSON") from None
                if not line.strip("\0 \t\r\n"):
                    continue
                problem = f"is cut short in line {number:,}, as by a kill or a job that still runs"
                break
            if header is None:
                header = _header(entry, path)
            else:
                parser.take(entry)
    except _Damaged as error:
        problem = f"is damaged at line {number:,} ({error})"
    except ValidationError as error:
        first = error.errors()[0]
        cause = "".join(f"{step}: " for step in first["loc"]) + first["msg"].removeprefix("Value error, ")
        problem = f"is damaged at line {number:,} ({cause})"
    if problem:
        problems.append(f"{path} {problem}; nothing from that line on is judged")
    if parser.gaps:
        problems.append(f"{path} lacks the rest of an epoch, since recording failed ({parser.gaps[0]})")
    if parser.unrecorded:
        problems.append(f"the process that wrote {path} has loaders with no record ({parser.unrecorded[0]})")
    if header is None:
        return None
    epochs = parser.epochs(header)
    if problem or parser.gaps:
        epochs = [replace(each, damaged=True) for each in epochs]
    return RecordFile(path, header, epochs)


def _header(entry: Any, path: Path) -> Header:
    if not isinstance(entry, dict) or entry.get("format") != FORMAT or type(entry.get("schema")) is not int:
        raise InputError(path, "is not a file of loaderproof.record. Move it out of the folder.")
    if entry["schema"] > SCHEMA:
        raise InputError(path, f"has schema {entry['schema']}, newer than {SCHEMA}. Upgrade loaderproof.")
    return Header.model_validate(entry)


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors="replace")
            yield from iter(lambda: text.readline(_LONGEST_LINE), "")
    except OSError as error:
        raise InputError(path, f"cannot be read ({error.strerror}).") from None
