"""One run of `audit`: gather, check, write, and say."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from loaderproof._audit.data import ShowProgress
from loaderproof._audit.factory.ranks import servers
from loaderproof._audit.factory.runs import FactoryRuns, validate
from loaderproof._audit.options import Options
from loaderproof._audit.progress import showing_progress
from loaderproof._audit.records.folder import READING_SHARE, read_folder
from loaderproof._audit.results import Audited
from loaderproof._harness.controller.host import host_warnings
from loaderproof._session import junit
from loaderproof._session.page import write_page
from loaderproof._session.result_file import DistinctNames, result_path
from loaderproof._util.errors import Exit, gravest
from loaderproof._util.terminal import say, warn


def audit_folder(folder: Path, options: Options, out: Path, rerun: Sequence[str], name: str = "") -> Exit:
    with showing_progress(f"Auditing the records in {folder}") as progress:
        audited = check_folder(folder, options, progress, name)
    return _conclude(audited, {}, out, rerun, complete=True)


def check_folder(folder: Path, options: Options, progress: ShowProgress, name: str = "") -> list[Audited]:
    loaders_data = read_folder(folder, options, progress)
    name, audited = name or Path(os.path.abspath(folder)).name or "records", []
    for at, data in enumerate(loaders_data):
        progress(f"checking {data.recorded}", READING_SHARE + (1 - READING_SHARE) * at / len(loaders_data))
        # A watched job may have more loaders at its next audit, and each must keep its result file.
        several = len(loaders_data) > 1 or data.watched
        audited.append(Audited.of(f"{name}:{data.recorded}" if several else name, data))
    return audited


def name_of(factory: str) -> str:
    place, _, function = factory.rpartition(":")
    return f"{os.path.basename(place)}:{function}"


def audit_factory(
    factory: str, options: Options, python: str | None, out: Path, rerun: Sequence[str]
) -> Exit:
    validate(factory, options)
    for warning in host_warnings():
        warn(warning)
    complete = True
    with showing_progress(f"Auditing {factory}") as progress, servers(options.via, python) as harness:
        runs = FactoryRuns(harness, factory, options, progress)
        try:
            runs.perform()
        except KeyboardInterrupt:
            if not runs.data.epochs:
                raise
            complete = False
        progress("checking")
        audited = Audited.of(name_of(factory), runs.data)
    versions = dict(harness.description)
    if options.via:
        versions[options.via] = versions["version"]
    return _conclude([audited], versions, out, rerun, complete=complete)


def _conclude(
    audited: Sequence[Audited],
    versions: Mapping[str, str],
    out: Path,
    rerun: Sequence[str],
    *,
    complete: bool,
) -> Exit:
    for each in audited:  # first, so that a folder that cannot be written loses no verdict
        say()
        for line, style in each.lines():
            say(line, style)
    say()
    for each in audited:
        for line, style in each.ending():
            say(line, style)
    names, paths = DistinctNames(), []
    for each in audited:
        name = names.claim(each.name)
        result = replace(each, name=name).result(versions, rerun)
        result.complete = complete
        paths.append(result.write(result_path(out, name)))
        junit.write_junit(result, (), result_path(out, name, junit.SUFFIX))
    if not complete:
        say(f"Interrupted: this is a verdict on what had been read. It is in {out}.")
        return Exit.INTERRUPTED
    say(f"Report: {write_page(out, paths)}")
    if not any(each.having("pass") or each.having("fail") for each in audited):
        return Exit.USAGE
    return gravest(Exit.FAILED for each in audited if each.fails)
