"""What changed between two runs, as plain data."""

from dataclasses import dataclass
from enum import StrEnum


class Section(StrEnum):
    """The kinds of change, in the order in which they are printed."""

    NEW_FAILURE = "New failures"
    SLOWER = "Slower"
    CREEP = "Slower over many runs"
    UNSUPPORTED = "Became unsupported"
    UNCHECKED = "No longer checked"
    VANISHED = "Vanished"
    FIXED = "Fixed"
    FASTER = "Faster"
    FLAKY = "Flaky"
    UNCERTAIN = "Too noisy to tell"
    COST = "Start-up and memory"
    DRIFT = "Drift of the baseline"


@dataclass(frozen=True)
class Change:
    section: Section
    implementation: str
    subject: str
    """A case's id, or a workload with its world size and worker count."""
    old: str
    new: str
    detail: str = ""
    regression: bool = False
