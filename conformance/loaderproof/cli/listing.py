"""`loaderproof list`."""

from collections import Counter
from typing import Annotated

from typer import Argument

from loaderproof._util.errors import UsageError
from loaderproof.cli.bench import workload_rows
from loaderproof_reports._text import nearest

Rows = tuple[list[str], list[list[str | int]]]


def _implementations() -> Rows:
    from importlib.metadata import entry_points

    from loaderproof._adapters import BUILT_IN
    from loaderproof._adapters.loading import ENTRY_POINT_GROUP
    from loaderproof._harness.environments import availability

    rows: list[list[str | int]] = []
    for name, built_in in BUILT_IN.items():
        found = availability(name)
        size = f" (about {built_in.size})" if built_in.size else ""
        rows.append([name, found.version, "ready" if found.ready else f"needs --install{size}"])
    for plugin in entry_points(group=ENTRY_POINT_GROUP):
        if plugin.name not in BUILT_IN and plugin.dist:
            rows.append([plugin.name, plugin.dist.version, f"ready, from {plugin.dist.name}"])
    return ["implementation", "version", "state"], rows


def _requirements() -> Rows:
    from loaderproof._spec import REQUIREMENTS
    from loaderproof._suite.cases import catalogue

    cases = Counter(case.requirement.id for case in catalogue())
    rows: list[list[str | int]] = [
        [rule.id, rule.level, rule.profile, cases[rule.id], rule.title] for rule in REQUIREMENTS.values()
    ]
    return ["requirement", "level", "profile", "cases", "A conforming loader..."], rows


def _workloads() -> Rows:
    return ["workload", "description"], [list(row) for row in workload_rows()]


_LISTS = {"implementations": _implementations, "requirements": _requirements, "workloads": _workloads}


def list_(what: Annotated[str, Argument(metavar="|".join(_LISTS))]) -> None:
    """List what can be checked, what is asked of it, or what it can be timed on."""
    from loaderproof._util.terminal import show_table

    if what not in _LISTS:
        raise UsageError(f"There is no list of {what!r}{nearest(what, list(_LISTS))}")
    show_table(*_LISTS[what]())
