"""A finding, and the words that findings share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import count


@dataclass(frozen=True)
class Finding:
    message: str
    """One clause with no full stop, to follow the requirement's id."""
    evidence: Mapping[str, Any] = field(default_factory=dict)


Findings = Iterator[Finding]


def where(scenario: Scenario, epoch: int | None = None, rank: int | None = None) -> str:
    """As in "(3 workers, epoch 0)"."""
    parts = [count(scenario.workers, "worker") if scenario.workers else "no workers"]
    if rank is not None and scenario.ranks > 1:
        parts.append(f"rank {rank}")
    if epoch is not None:
        parts.append(f"epoch {epoch}")
    return f"({', '.join(parts)})"
