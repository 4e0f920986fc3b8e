"""What a requirement is."""

from dataclasses import dataclass
from typing import Literal

PROFILE_OF_AREA = {
    "CORE": "core",
    "SEED": "determinism",
    "MP": "multiprocess",
    "SHARD": "distributed",
    "PARITY": "dataloader2",
    "API": "dataloader2",
    "FAULT": "resilience",
    "RES": "resilience",
    "CKPT": "checkpoint",
    "ELASTIC": "elastic",
}


@dataclass(frozen=True)
class Requirement:
    id: str
    level: Literal["must", "should"]
    title: str
    """Completes "A conforming loader..."."""
    effect: str
    """What breaking it does to training."""

    @property
    def area(self) -> str:
        return self.id.partition("-")[0]

    @property
    def profile(self) -> str:
        return PROFILE_OF_AREA[self.area]


def must(id: str, title: str, effect: str) -> Requirement:
    return Requirement(id, "must", title, effect)


def should(id: str, title: str, effect: str) -> Requirement:
    return Requirement(id, "should", title, effect)
