"""A finding, and the words that findings share."""

import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loaderproof.scenarios.base import Scenario


@dataclass(frozen=True)
class Finding:
    message: str
    """One clause with no full stop, to follow the requirement's id."""
    evidence: Mapping[str, Any] = field(default_factory=dict)


Findings = Iterator[Finding]


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def listing(values: Iterable[object], most: int = 6) -> str:
    """As in "6 and 7", or "0, 1, 2, 3, 4, 5 and 17 more"."""
    words = [str(value) for value in values]
    if len(words) > most + 1:
        words[most:] = [f"{len(words) - most:,} more"]
    return " and ".join([", ".join(words[:-1]), words[-1]] if len(words) > 1 else words)


def were(values: Sequence[object]) -> str:
    return f"{listing(values)} {'was' if len(values) == 1 else 'were'}"


def ending(code: int) -> str:
    """As in "was killed by SIGKILL", for a process's exit code."""
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"


def where(scenario: Scenario, epoch: int | None = None, rank: int | None = None) -> str:
    """As in "(3 workers, epoch 0)"."""
    parts = [count(scenario.workers, "worker") if scenario.workers else "no workers"]
    if rank is not None and scenario.ranks > 1:
        parts.append(f"rank {rank}")
    if epoch is not None:
        parts.append(f"epoch {epoch}")
    return f"({', '.join(parts)})"
