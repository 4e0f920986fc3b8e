"""Known-failures files: which failing cases spare the exit code. docs/checking.md gives the format."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import tomli_w

from loaderproof._session.lookup import case_with, cases_of, split_case_id
from loaderproof._suite.cases import Case
from loaderproof._util.errors import UsageError
from loaderproof._util.toml_files import SCHEMA, parse_toml, read_toml_text
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from loaderproof_reports._formats.files import InputError, write_atomically
from loaderproof_reports._text import nearest

_TOP_KEYS = {"schema": int, "implementation": str, "failure": list}
_ENTRY_KEYS = {"id": str, "params": dict, "reason": str, "flaky": bool, "reproduction": str}
_SPELLED = {
    int: "a whole number",
    str: "text in quotes",
    bool: "true or false, without quotes",
    dict: "a table, as in { workers = 2 }",
    list: "a list, each entry under a line [[failure]]",
}


@dataclass(frozen=True)
class Entry:
    path: Path
    name: str
    """A requirement's id or a case's."""
    cases: tuple[Case, ...]
    reason: str
    flaky: bool
    reproduction: str

    @property
    def stale_message(self) -> str:
        return f"{self.name} is listed as a known failure but passes; remove it from {self.path}."

    def mark(self, result: CaseResult) -> None:
        """Note this entry on the result of one of its cases: on a failure, and on a flaky pass."""
        if result.outcome == "fail" or (self.flaky and result.outcome == "pass"):
            result.known, result.flaky = result.outcome == "fail", self.flaky
            result.known_reason, result.reproduction = self.reason, self.reproduction


@dataclass(frozen=True)
class KnownFailures:
    path: Path
    implementation: str
    entries: tuple[Entry, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_toml_text(path), path)

    @classmethod
    def parse(cls, text: str, path: Path) -> Self:
        document = parse_toml(text, path)
        entries, place = [], ""
        try:
            top = _checked(document, _TOP_KEYS)
            for number, table in enumerate(top.get("failure", ()), 1):
                place = f"entry {number}: "
                entries.append(_entry(table, path))
        except UsageError as error:
            raise InputError(path, f"{place}{error}") from None
        return cls(path, top.get("implementation", "").strip(), tuple(entries))


def entry_for(case: Case, entries: Iterable[Entry]) -> Entry | None:
    """The narrowest entry that covers the case."""
    covering = [entry for entry in entries if case in entry.cases or entry.name == case.requirement.id]
    return min(covering, key=lambda entry: len(entry.cases), default=None)


def _checked(table: object, keys: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f'It must be a table with an id, as in id = "SHARD-02", but is {table!r:.60}.')
    for key, value in table.items():
        if key not in keys:
            if keys is _TOP_KEYS and key in _ENTRY_KEYS:
                raise UsageError(f"The key {key!r} belongs to an entry; put a line [[failure]] above it.")
            raise UsageError(f"There is no key {key!r:.60}{nearest(key.lower(), list(keys))}")
        if type(value) is not keys[key]:
            raise UsageError(f"{key} must be {_SPELLED[keys[key]]}, but is {value!r:.60}.")
    return table


def _entry(table: object, path: Path) -> Entry:
    fields = _checked(table, _ENTRY_KEYS)
    if "id" not in fields:
        raise UsageError('It has no id; add one, as in id = "SHARD-02".')
    name, params = split_case_id(fields["id"])
    if "params" in fields:
        params = (params or {}) | fields["params"]
    cases = cases_of(name) if params is None else [case_with(name, params)]
    reproduction = fields.get("reproduction", "")
    if reproduction and "://" not in reproduction:
        reproduction = os.path.relpath(path.parent / reproduction)
    name = name.upper() if params is None else cases[0].id
    return Entry(path, name, tuple(cases), fields.get("reason", ""), fields.get("flaky", False), reproduction)


def add_failures(path: Path, result: ConformanceResult) -> int:
    """Append the failures that the file lacks, so that its comments and reasons stay. Returns how many."""
    text = read_toml_text(path) if path.exists() else ""
    listed = {case.id for entry in KnownFailures.parse(text, path).entries for case in entry.cases}
    new = [case for case in result.cases if case.outcome == "fail" and case.id not in listed]
    head = text.rstrip() or tomli_w.dumps({"schema": SCHEMA, "implementation": result.implementation.name})
    text = "\n\n".join([head.rstrip(), *map(_as_toml, new)]) + "\n"
    KnownFailures.parse(text, path)  # entries cannot follow a list that was written inline
    write_atomically(path, text)
    return len(new)


def _as_toml(case: CaseResult) -> str:
    params = ", ".join(tomli_w.dumps({name: value}).strip() for name, value in case.params.items())
    reason = (case.known_reason or case.message).encode(errors="replace").decode()
    rest = tomli_w.dumps({"reason": reason, **({"flaky": True} if case.flaky else {})})
    table = f"{{ {params} }}" if params else "{}"
    return f'[[failure]]\nid = "{case.requirement}"\nparams = {table}\n{rest.rstrip()}'
