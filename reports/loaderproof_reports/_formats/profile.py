"""The format of `profile.json`. Times are in seconds."""

from enum import StrEnum
from typing import ClassVar, Literal, NamedTuple

from pydantic import BaseModel, Field

from loaderproof_reports._formats.benchmarks import ACCEPTABLE_WAIT
from loaderproof_reports._formats.machine import Machine
from loaderproof_reports._formats.stored import StoredResult

STEP, WAIT = "step", "wait"
"""What the training loop does in a timeline."""
Outcome = Literal["faster", "not_faster", "undecided", "failed", "not_tried"]
_TITLES = {
    "workers": "more workers",
    "persistent": "persistent workers",
    "threads": "threads for I/O",
    "drop_in": "the drop-in DataLoader",
}


class Stage(StrEnum):
    READING = "reading"
    TRANSFORMING = "transforming"
    COLLATING = "collating"
    TRANSPORT = "transport"
    MAIN = "main process"
    STARTING = "starting workers"


class Timing(BaseModel):
    step: float
    """From one batch to the next, with a step's part of the gap between epochs."""
    wait: float
    """The part of `step` in which the loop waits for its batch."""
    gap_wait: float
    """The part of `wait` that the gap between epochs causes."""
    first_batch: float
    epoch_gap: float | None
    whole_epochs: int
    """With none, the gap was timed after an epoch that was left early."""
    epoch_steps: int | None
    steps: int
    """How many were counted."""
    build: float = 0.0
    memory_mb: float | None = None
    """The PSS of all ranks and workers."""
    worker_mb: float | None = None
    """The private memory of the largest worker."""

    @property
    def wait_share(self) -> float:
        return self.wait / self.step

    @property
    def keeps_up(self) -> bool:
        return self.wait_share < ACCEPTABLE_WAIT


class StageCost(BaseModel):
    stage: Stage
    computing: float
    """For each batch, in all processes and threads together."""
    waiting: float
    share: float
    """Of the loop's wait."""


class FunctionCost(StageCost):
    """With the libraries that it calls, and without the user's other functions."""

    function: str
    file: str
    line: int
    """The line that took longest."""
    call: str
    """What that line mostly called."""
    own: bool


class Attempt(BaseModel):
    """One change, on top of the earlier ones that were faster."""

    change: str
    outcome: Outcome = "undecided"
    reason: str = ""
    advice: str = ""
    caution: str = ""
    before: list[float] = Field(default_factory=list)
    """The `step` of each trial without the change."""
    after: list[float] = Field(default_factory=list)

    @property
    def title(self) -> str:
        return _TITLES.get(self.change, self.change)


class Span(NamedTuple):
    kind: str
    """A stage, `STEP` or `WAIT`."""
    start: float
    end: float


class Lane(BaseModel):
    title: str
    spans: list[Span]


class ProfileResult(StoredResult):
    description: ClassVar[str] = "profile"
    newest_schema: ClassVar[int] = 1

    factory: str
    machine: Machine
    loader: str
    workers: int | None
    world_size: int
    step_seconds: float
    """Of the simulated training step."""
    timing: Timing
    improved: Timing | None = None
    """With all the changes that were faster."""
    stages: list[StageCost] = Field(default_factory=list)
    functions: list[FunctionCost] = Field(default_factory=list)
    attempts: list[Attempt] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)
    timeline: list[Lane] = Field(default_factory=list)
    comparison: list[Lane] = Field(default_factory=list)
    """The training loop without and with the changes."""
