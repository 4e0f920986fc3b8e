"""The requirements, as requirements.toml gives them."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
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
    "MESH": "model-parallel",
    "PACK": "pretraining",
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
        return PROFILE_OF_AREA.get(self.area, "audit")


REQUIREMENTS = {
    id: Requirement(
        id, "must" if "must" in row else "should", row.get("must") or row["should"], row["effect"]
    )
    for id, row in tomllib.loads(Path(__file__).with_name("requirements.toml").read_text("utf-8")).items()
}
AREAS = list(PROFILE_OF_AREA)
PROFILES = list(dict.fromkeys(PROFILE_OF_AREA.values()))
