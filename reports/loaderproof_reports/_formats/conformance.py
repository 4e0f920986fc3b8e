"""The format of `<implementation>.conformance.json`, which `check` and `audit` write."""

import hashlib
import json
import re
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from loaderproof_reports._formats.stored import CONFORMANCE_SCHEMA, FreeForm, StoredResult, schema_field
from loaderproof_reports._text import count

SUFFIX = ".conformance.json"

Level = Literal["must", "should"]
Outcome = Literal["pass", "fail", "unsupported", "not_run", "error"]


class Implementation(BaseModel, frozen=True):
    name: str = Field(min_length=1)
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class RequirementInfo(BaseModel, frozen=True):
    id: str
    level: Level
    profile: str
    title: str
    effect: str = ""
    """What breaking the requirement does to training."""


class CaseResult(BaseModel):
    id: str
    requirement: str
    params: FreeForm = Field(default_factory=dict)
    job: dict[str, int] = Field(default_factory=dict)
    """Its ranks, nodes, workers, samples, batch_size and epochs."""
    outcome: Outcome
    promised: bool = True
    """Whether `source` is a promise and not a limit. In version 1 it is true of any `must` with no source."""
    known: bool = False
    flaky: bool = False
    message: str = ""
    evidence: FreeForm = Field(default_factory=dict)
    """`setup` gives the case's scale. The page draws `shares`, `lost` and `repeated`, and prints the rest."""
    rerun: list[str] = Field(default_factory=list)
    seconds: float = 0.0
    known_reason: str = ""
    source: str = ""
    """Where the library documents its promise or its limit."""
    reproduction: str = ""
    """The path or URL of a script that shows the failure with that library alone."""
    breakdown: Literal["", "raised", "died", "hung"] = ""
    """Of a failure: the run ended in this way before the requirement's own question was answered."""
    passed_reruns: int = Field(default=0, ge=0)
    failed_reruns: int = Field(default=0, ge=0)
    inherited_from: str = ""
    """Of a failure: the component of another library that has this fault, as in "torch's DataLoader"."""

    @property
    def intermittent(self) -> bool:
        return self.outcome == "fail" and self.passed_reruns > 0

    @property
    def blocked_by(self) -> str:
        """The requirement whose crash or hang left this case without a verdict, if there is one."""
        found = re.match(r"blocked by the failure of ([A-Z]+-\d+)", self.message)
        return found[1] if found and self.outcome == "not_run" else ""

    @property
    def setup(self) -> dict[str, Any]:
        """The params, with the ranks, workers and size that a failure records even at their defaults."""
        recorded = self.evidence.get("setup")
        return (recorded if isinstance(recorded, dict) else {}) | self.params


class AuditFinding(BaseModel):
    requirement: str
    message: str
    fix: str


class RankCounts(BaseModel):
    rank: int
    delivered: int = Field(ge=0)
    repeated: int = Field(default=0, ge=0)
    """How many of these are samples that came more than once, here or elsewhere."""


class EpochCounts(BaseModel):
    """What the ranks delivered in an epoch, and what an audit's findings count as lost or repeated there."""

    title: str
    unit: str = "sample"
    world_size: int = 1
    ranks: list[RankCounts]
    """Of a large job, only some: first those that repeated samples."""
    lost: int = Field(default=0, ge=0)
    repeated: int = Field(default=0, ge=0)
    """The deliveries beyond each sample's first."""


class AuditSummary(BaseModel):
    """An audit's verdict in words, with which its page opens."""

    conclusion: str
    findings: list[AuditFinding]
    covered: str
    unchecked: list[str]
    outside: list[str]
    epochs: list[EpochCounts] = Field(default_factory=list)


class ConformanceResult(StoredResult):
    description: ClassVar[str] = "conformance result"
    newest_schema: ClassVar[int] = CONFORMANCE_SCHEMA

    schema_version: int = schema_field(CONFORMANCE_SCHEMA)
    implementation: Implementation
    environment: FreeForm = Field(default_factory=dict)
    selection: FreeForm = Field(default_factory=dict)
    """`only`, `profiles` and `quick`, as the command was given them, and any `explore` with its `seed`."""
    largest_job: dict[str, int] = Field(default_factory=dict)
    """The most of each key of `job`, among the cases that passed or failed."""
    digest: str = ""
    """`cases_digest` as `check` wrote it. If the two differ, the cases were edited afterwards."""
    audit_summary: AuditSummary | None = None
    requirements: list[RequirementInfo]
    """The whole registry, whatever was selected."""
    cases: list[CaseResult]

    def cases_digest(self) -> str:
        """No two runs take the same time over each case, so a case from another run changes this too."""
        cases = [(case.id, case.outcome, case.seconds) for case in self.cases]
        run = self.started.isoformat(), str(self.implementation), self.scope
        return hashlib.sha256(json.dumps([run, cases]).encode()).hexdigest()[:32]

    @property
    def machine_id(self) -> str:
        return str(self.environment.get("machine") or "")

    @property
    def exploration(self) -> str:
        """As in "300 random setups from seed 5", and empty if the cases are the fixed ones."""
        if not (setups := self.selection.get("explore")):
            return ""
        part = "" if self.complete else "part of "
        return f"{part}{count(setups, 'random setup')} from seed {self.selection.get('seed')}"

    @property
    def scope(self) -> str:
        """The selection in words, equal for equal selections, and empty for the whole suite."""
        names = sorted(str(name) for key in ("only", "profiles") for name in self.selection.get(key) or ())
        parts = ["quick" if self.selection.get("quick") else "", f"only {', '.join(names)}" if names else ""]
        return ", ".join(filter(None, ["explored" if self.exploration else "", *parts]))

    @field_validator("selection")
    @classmethod
    def _names_are_lists(cls, selection: FreeForm) -> FreeForm:
        for key in ("only", "profiles"):
            if not isinstance(selection.get(key) or [], list | tuple):
                raise ValueError(f'"{key}" must be a list')
        if not isinstance(selection.get("explore") or 0, int):
            raise ValueError('"explore" must be a whole number')
        return selection

    @model_validator(mode="after")
    def _cases_are_consistent(self) -> Self:
        listed = {requirement.id for requirement in self.requirements}
        if len(listed) < len(self.requirements):
            raise ValueError("a requirement is listed twice")
        seen = set()
        for case in self.cases:
            if case.requirement not in listed:
                raise ValueError(f"case {case.id!r} names the unlisted requirement {case.requirement!r}")
            if case.id in seen:
                raise ValueError(f"case {case.id!r} appears twice")
            seen.add(case.id)
        return self
