"""Prints docs/spec.md: `python -m loaderproof._spec.page > docs/spec.md`."""

from loaderproof._spec import AREAS, PROFILE_OF_AREA, PROFILES, REQUIREMENTS, Requirement

_OPENING = """\
# Requirements

<!-- Generated: python -m loaderproof._spec.page > docs/spec.md -->

Each requirement has a stable id, which `loaderproof check --only` takes, as it does the area before the dash.
A profile is met when all of its **must** requirements pass. A **should** fails a run only if the library
promises it. [Checking a loader](checking.md) explains the verdicts.

| Profile | Areas | Must | Should |
|---|---|---|---|"""


def _members(profile: str) -> list[Requirement]:
    return [rule for rule in REQUIREMENTS.values() if rule.profile == profile]


def _row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", "\\|").replace("<", "\\<") for cell in cells) + " |"


def spec_page() -> str:
    lines = [_OPENING]
    for profile in PROFILES:
        levels = [rule.level for rule in _members(profile)]
        areas = ", ".join(area for area in AREAS if PROFILE_OF_AREA[area] == profile)
        lines.append(_row(f"[{profile}](#{profile})", areas, levels.count("must"), levels.count("should")))
    for profile in PROFILES:
        lines += ["", f"## {profile}", "", _row("Id", "Level", "A conforming loader...", "If it does not")]
        lines.append("|---|---|---|---|")
        lines += [_row(rule.id, rule.level, rule.title, rule.effect) for rule in _members(profile)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(spec_page(), end="")
