"""Every requirement, a module an area. Ids are stable; docs/spec.md is generated from here."""

from loaderproof._spec import api, ckpt, core, elastic, fault, mp, parity, res, seed, shard
from loaderproof._spec.requirement import PROFILE_OF_AREA, Requirement

_AREAS = (core, seed, mp, shard, parity, api, fault, res, ckpt, elastic)

REQUIREMENTS: dict[str, Requirement] = {each.id: each for area in _AREAS for each in area.REQUIREMENTS}
AREAS = [area for area in PROFILE_OF_AREA if any(each.area == area for each in REQUIREMENTS.values())]
PROFILES = list(dict.fromkeys(PROFILE_OF_AREA[area] for area in AREAS))

__all__ = ["AREAS", "PROFILES", "REQUIREMENTS", "Requirement"]
