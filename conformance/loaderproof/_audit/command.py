"""One run of `audit`: gather, judge, write, and say."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from loaderproof._audit.factory.ranks import servers
from loaderproof._audit.factory.runs import FactoryRuns, validate
from loaderproof._audit.options import Options
from loaderproof._audit.progress import showing_progress
from loaderproof._audit.records.folder import study_folder
from loaderproof._audit.results import Judged
from loaderproof._session import junit
from loaderproof._session.page import write_page
from loaderproof._session.result_file import DistinctNames, result_path
from loaderproof._util.errors import Exit, gravest
from loaderproof._util.terminal import say


def audit_folder(folder: Path, options: Options, out: Path, rerun: Sequence[str]) -> Exit:
    with showing_progress(f"Auditing the records in {folder}") as progress:
        judged = judge_folder(folder, options, progress)
    return _conclude(judged, {}, out, rerun, complete=True)


def judge_folder(folder: Path, options: Options, progress: Callable[[str], None]) -> list[Judged]:
    studies, name = study_folder(folder, options, progress), Path(os.path.abspath(folder)).name or "records"
    return [Judged.of(f"{name}:{study.recorded}" if len(studies) > 1 else name, study) for study in studies]


def name_of(factory: str) -> str:
    place, _, function = factory.rpartition(":")
    return f"{os.path.basename(place)}:{function}"


def audit_factory(
    factory: str, options: Options, python: str | None, out: Path, rerun: Sequence[str]
) -> Exit:
    validate(factory, options)
    complete = True
    with showing_progress(f"Auditing {factory}") as progress, servers(options.via, python) as harness:
        runs = FactoryRuns(harness, factory, options, progress)
        try:
            runs.perform()
        except KeyboardInterrupt:
            if not runs.study.epochs:
                raise
            complete = False
        progress("judging")
        judged = Judged.of(name_of(factory), runs.study)
    versions = dict(harness.description)
    if options.via:
        versions[options.via] = versions["version"]
    return _conclude([judged], versions, out, rerun, complete=complete)


def _conclude(
    judged: Sequence[Judged], versions: Mapping[str, str], out: Path, rerun: Sequence[str], *, complete: bool
) -> Exit:
    for each in judged:  # first, so that a folder that cannot be written loses no verdict
        say()
        for line, style in each.lines():
            say(line, style)
    say()
    for each in judged:
        say(each.conclusion(), "red" if each.having("fail") else "yellow" if each.blind else "green")
    names, paths = DistinctNames(), []
    for each in judged:
        name = names.claim(each.name)
        result = replace(each, name=name).result(versions, rerun)
        result.complete = complete
        paths.append(result.write(result_path(out, name)))
        junit.write_junit(result, (), result_path(out, name, junit.SUFFIX))
    if not complete:
        say(f"Interrupted: this is a verdict on what had been read. It is in {out}.")
        return Exit.INTERRUPTED
    say(f"Report: {write_page(out, paths)}")
    if not any(each.having("pass") or each.having("fail") for each in judged):
        return Exit.USAGE
    return gravest(Exit.FAILED for each in judged if each.having("fail"))
