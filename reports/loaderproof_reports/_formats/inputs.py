"""Finding the result files among the paths that a user gave, and telling what each one holds."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from loaderproof_reports._formats.benchmarks import BenchmarkResult
from loaderproof_reports._formats.conformance import SUFFIX, ConformanceResult
from loaderproof_reports._formats.files import MAX_BYTES, InputError, read_text
from loaderproof_reports._formats.stored import BENCHMARK_SCHEMA, CONFORMANCE_SCHEMA, parse_document

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Result = TypeVar("Result", ConformanceResult, BenchmarkResult)

_BULK = re.compile(rb',\s*"(?:requirements|measurements)"\s*:')
_WHOLE_END = re.compile(rb"\]\s*\}\s*$")
_CONFORMANCE_HEAD = {"started", "complete", "implementation", "environment", "selection"}
_BENCHMARK_HEAD = {"started", "complete", "run", "machine", "settings"}


@dataclass(frozen=True)
class Listed(Generic[Result]):
    """A file, and its result without the cases or measurements. A year of them fits in memory."""

    path: Path
    head: Result

    def read(self) -> Result:
        return type(self.head).read(self.path)


@dataclass
class Inputs:
    """Each list has the newest run first."""

    conformance: list[Listed[ConformanceResult]] = field(default_factory=list)
    benchmarks: list[Listed[BenchmarkResult]] = field(default_factory=list)


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def list_results(paths: Paths) -> Inputs:
    files = {os.path.realpath(file): file for path in as_paths(paths) for file in _result_files(path)}
    if not files:
        raise InputError("results", "none were given. Name a result file or a folder of them.")
    inputs, seen_runs = Inputs(), set()
    for path in files.values():
        head = _read_head(path)
        if isinstance(head, ConformanceResult):
            inputs.conformance.append(Listed(path, head))
        elif (run := (head.machine.id, head.run, head.started)) not in seen_runs:
            seen_runs.add(run)  # A copied run must not count as a second one.
            inputs.benchmarks.append(Listed(path, head))
    inputs.conformance.sort(key=lambda listed: listed.head.started, reverse=True)
    inputs.benchmarks.sort(key=lambda listed: listed.head.started, reverse=True)
    return inputs


def results_in(folder: Path) -> Iterator[Path]:
    """Hidden folders are left out: that is where a history keeps a run until it is whole."""

    def refuse(error: OSError) -> None:
        raise InputError(error.filename, f"cannot be read ({error.strerror}).")

    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and f".{name}".endswith((SUFFIX, ".benchmarks.json")):
                yield Path(parent, name)


def _result_files(path: Path) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    if files := list(results_in(path)):
        return files
    raise InputError(path, f"holds no *{SUFFIX} and no benchmarks.json. Give the --out folder of a run.")


def _read_head(path: Path) -> ConformanceResult | BenchmarkResult:
    document = _head_alone(path) or parse_document(read_text(path), path)
    if "cases" in document:
        return ConformanceResult.from_document(document | {"requirements": [], "cases": []}, path)
    if "measurements" in document:
        return BenchmarkResult.from_document(document | {"measurements": []}, path)
    raise InputError(path, 'is not a loaderproof result: it has neither "cases" nor "measurements".')


def _head_alone(path: Path) -> dict[str, Any] | None:
    """Our writers put the long lists last, so most of a superseded result need never be read."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        bulk = _BULK.search(file.read(16_384))
        if bulk and file.seek(-64, os.SEEK_END) + 64 <= MAX_BYTES and _WHOLE_END.search(file.read()):
            head: dict[str, Any] = json.loads(bulk.string[: bulk.start()] + b"}")
            if head.get("schema") in range(1, CONFORMANCE_SCHEMA + 1) and head.keys() >= _CONFORMANCE_HEAD:
                return head | {"cases": []}
            if head.get("schema") == BENCHMARK_SCHEMA and head.keys() >= _BENCHMARK_HEAD:
                return head | {"measurements": []}
    return None
