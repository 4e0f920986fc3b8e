"""Which cases `--only` and `--profile` choose: all that any of them names."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from loaderproof._session.evaluator import Evaluator
from loaderproof._session.lookup import case_with, split_case_id
from loaderproof._spec import AREAS, PROFILES, REQUIREMENTS
from loaderproof._suite.cases import Case, catalogue
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import nearest


@dataclass(frozen=True)
class Selection:
    only: tuple[str, ...] = ()
    """Areas, requirement ids and case ids, as the suite spells them."""
    profiles: tuple[str, ...] = ()
    quick: bool = False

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

    def cases(self, evaluator: Evaluator) -> list[Case]:
        """In the suite's order. `quick` thins out all but the cases that are named one by one."""
        broad = [case for case in catalogue() if self._holds_requirement(case)]
        chosen = set(evaluator.quick_cases(broad) if self.quick else broad)
        return [case for case in catalogue() if case in chosen or case.selector in self.only]

    def as_stored(self) -> dict[str, Any]:
        return {"only": list(self.only), "profiles": list(self.profiles), "quick": self.quick}

    def _holds_requirement(self, case: Case) -> bool:
        rule = case.requirement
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
