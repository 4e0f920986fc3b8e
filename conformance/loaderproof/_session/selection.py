"""Which cases `--only` and `--profile` choose: all that any of them names."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from loaderproof._session.evaluator import Evaluator
from loaderproof._session.lookup import case_with, split_case_id
from loaderproof._spec import AREAS, PROFILES, REQUIREMENTS, Requirement
from loaderproof._suite.cases import Case, catalogue
from loaderproof._suite.generated.cases import EXPLORED
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import listing, nearest


@dataclass(frozen=True)
class Selection:
    only: tuple[str, ...] = ()
    """Areas, requirement ids and case ids, as the suite spells them."""
    profiles: tuple[str, ...] = ()
    quick: bool = False
    explore: int = 0
    """How many random setups take the place of the fixed cases."""
    seed: int = 0

    @classmethod
    def parse(cls, only: Iterable[str] = (), profiles: Iterable[str] = (), *, quick: bool = False) -> Self:
        chosen = tuple(dict.fromkeys(map(_profile, profiles)))
        # What a profile holds already must not look like a narrowing of it.
        covered = {each.area for each in REQUIREMENTS.values() if each.profile in chosen}
        names = [
            name
            for name in dict.fromkeys(map(_only, only))
            if name.partition("-")[0] not in covered or (quick and "[" in name)  # which `quick` may leave out
        ]
        return cls(tuple(names), chosen, quick)

    def exploring(self, setups: int, seed: int | None) -> Self:
        """With no seed, a new one is chosen."""
        if self.profiles or any("[" in name for name in self.only):
            raise UsageError(
                "--explore decides no profile and no single case; narrow it with --only AREA or ID."
            )
        if not self.requirements():
            raise UsageError(f"--explore covers only {listing(sorted(EXPLORED), most=len(EXPLORED))}.")
        return replace(self, explore=setups, seed=secrets.randbelow(10**9) if seed is None else seed)

    def requirements(self) -> list[str]:
        """The selected ones that can be explored."""
        return [id for id in EXPLORED if self._holds(REQUIREMENTS[id])]

    def cases(self, evaluator: Evaluator) -> list[Case]:
        """In the suite's order. `quick` thins out all but the cases that are named one by one."""
        if self.explore:
            return []
        broad = [case for case in catalogue() if self._holds(case.requirement)]
        chosen = set(evaluator.quick_cases(broad) if self.quick else broad)
        named = [case_with(id, params) for id, params in map(split_case_id, self.only) if params is not None]
        fixed = [case for case in catalogue() if case in chosen or case in named]
        return list(dict.fromkeys([*fixed, *named]))

    def as_stored(self) -> dict[str, Any]:
        stored = {"only": list(self.only), "profiles": list(self.profiles), "quick": self.quick}
        return stored | ({"explore": self.explore, "seed": self.seed} if self.explore else {})

    def _holds(self, rule: Requirement) -> bool:
        everything = not self.only and not self.profiles
        return everything or rule.profile in self.profiles or rule.area in self.only or rule.id in self.only


def _profile(text: str) -> str:
    name = text.strip().lower()
    if name not in PROFILES:
        raise UsageError(f"There is no profile {text!r}{nearest(name, PROFILES)}")
    return name


def _only(text: str) -> str:
    name, params = split_case_id(text)
    if params is not None:
        return case_with(name, params).selector
    valid = [*AREAS, *REQUIREMENTS]
    if name.upper() in valid:
        return name.upper()
    if name.lower() in PROFILES:
        raise UsageError(f"{name!r} is a profile; write --profile {name.lower()}.")
    raise UsageError(f"There is no requirement or area {text!r}{nearest(name.upper(), valid)}")
