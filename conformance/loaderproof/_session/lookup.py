"""Find the cases that a person means, whatever the case, spacing and order in which they typed it."""

import re
from collections.abc import Mapping
from dataclasses import fields

from loaderproof._spec import REQUIREMENTS
from loaderproof._suite.cases import Case, catalogue
from loaderproof._suite.generated.cases import MARK, described_case
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import nearest

_CASE_ID = re.compile(r"([^\[\]]*)\[([^\[\]]*)\]")


def split_case_id(text: str) -> tuple[str, dict[str, str] | None]:
    """The requirement, and the params if there are brackets."""
    if (match := _CASE_ID.fullmatch(text.strip())) is None:
        return text.strip(), None
    pairs = [pair.partition("=") for pair in match[2].split(",") if pair.strip()]
    return match[1].strip(), {name.strip(): value.strip() for name, _, value in pairs}


def cases_of(requirement: str) -> list[Case]:
    id = requirement.strip().upper()
    if id not in REQUIREMENTS:
        raise UsageError(f"There is no requirement {requirement!r}{nearest(id, list(REQUIREMENTS))}")
    return [case for case in catalogue() if case.requirement.id == id]


def case_with(requirement: str, params: Mapping[str, object]) -> Case:
    """A param may also be given at its default."""
    given = {name.lower(): _word(value) for name, value in params.items()}
    candidates = cases_of(requirement)
    typed = f"{requirement.upper()}[{','.join(map('='.join, given.items()))}]"
    if given.get(MARK) == "true":
        try:
            return described_case(candidates[0].requirement.id, given)
        except ValueError as error:
            raise UsageError(f"There is no case {typed!r}: {error}.") from None
    for case in candidates:
        every = {each.name: _word(getattr(case.scenario, each.name)) for each in fields(case.scenario)}
        every |= {name: _word(value) for name, value in case.params.items()}
        if given.keys() >= case.params.keys() and given.items() <= every.items():
            return case
    raise UsageError(f"There is no case {typed!r}{nearest(typed, [case.id for case in candidates])}")


def _word(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()
    return str(value).removesuffix(".0" if whole else "").strip().lower()
