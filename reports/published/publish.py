"""Check and time the built-in implementations, and write the comparison into this folder.

    tox -e publish                        # each step that has no current result; stop it, and run it again
    tox -e publish -- reference bench     # these steps anew, keeping the other data
    tox -e publish -- bench --continue    # only the workloads that the last benchmark run did not finish
    tox -e publish -- --results DIR       # take what `check` and `bench` wrote there, and run nothing
    tox -e publish -- --render            # write the page again from the stored data, and run nothing

It takes a result only from one whole, unedited run of the present suite, with no error and with a
reproduction for each failure. A stored result that is no longer such a one is labelled on the page.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from loaderproof._adapters import BUILT_IN
from loaderproof._session.known import Entry, KnownFailures, entry_for
from loaderproof._suite.cases import catalogue
from loaderproof_reports import InputError
from loaderproof_reports._formats.benchmarks import SAMPLES_PER_SECOND, BenchmarkResult
from loaderproof_reports._formats.conformance import SUFFIX, ConformanceResult
from loaderproof_reports._formats.files import write_atomically
from loaderproof_reports._render.report import Publication, write_publication
from loaderproof_reports._text import count, listing

HERE = Path(__file__).resolve().parent
BENCH = "bench"
STEPS = [*BUILT_IN, BENCH]
# One that brings a torch of its own would be no fair comparison.
TIMED = [name for name, built_in in BUILT_IN.items() if not built_in.own_torch]
FEWEST_ROUNDS = 3
_LEGEND = (
    "The reference has four rows. reference is DataLoader2 over a graph of pipes, and reference-ray is the "
    "same with its workers on Ray. reference-dataset reads an ordinary Dataset, and reference-dataloader is "
    "the drop-in replacement for torch's DataLoader."
)
# Tracebacks and stacks name the folders of the machine that ran them.
_LOCAL_FOLDERS = re.compile(
    r"(?:(?<![\w:/.])|(?<=\\n))/[^\s\"'\\]*/(?=site-packages/|python3\.\d+/(?!site-packages)|"
    r"(?:loaderproof|loaderproof_bench|dataloader2)/[\w/]+\.py|bin/python)"
    r"|(?<='sys_path': )[^\"\\]*"  # in the command line of a fork server
)
_TABLE = re.compile(r"^\| Loader \|.*?(?=^## )", re.MULTILINE | re.DOTALL)
_README_TABLE = re.compile(r"(?<=<!-- published -->\n\n).*(?=<!-- end of published -->)", re.DOTALL)

Objections = dict[str, str]
"""Why a result is not to be published: each reason under its label on the page."""


def objections_to_check(result: ConformanceResult) -> Objections:
    found, cases = {}, {case.id for case in catalogue()}
    listed = {requirement.id for requirement in result.requirements}
    own, built_in = {case.id for case in result.cases}, BUILT_IN[result.implementation.name]
    if result.scope:
        found["part of the suite"] = f"is of a part of the suite ({result.scope})"
    if not result.complete:
        found["interrupted"] = "is of a run that was interrupted"
    if (
        own - cases
        or {case.requirement.id for case in catalogue()} - listed
        or (own != cases and not result.scope)
    ):
        found["earlier suite"] = f"has other cases than the present suite's {len(cases):,}"
    elif result.digest != result.cases_digest():
        found["edited"] = "has cases that were edited, or taken from another run, after `check` wrote it"
    pins = [
        pin for pin in built_in.requires + built_in.no_deps if pin.startswith(f"{built_in.distribution}==")
    ]
    if pins and pins[0].partition("==")[2] != result.implementation.version.partition("+")[0]:
        found["other release"] = f"is not of the pinned release, {pins[0]}"
    return found


def objections_to_bench(result: BenchmarkResult) -> Objections:
    found = {}
    if result.settings.get("quick") or result.settings.get("resume") or not result.complete:
        found["partial"] = "is of a quick, resume or interrupted run"
    missing = [name for name in TIMED if name not in {m.implementation for m in result.measurements}]
    missing += [
        name for name in built_in_workloads() if name not in {m.workload for m in result.measurements}
    ]
    if missing:
        found["earlier benchmark"] = f"lacks {listing(missing)}"
    if errors := [m for m in result.measurements if m.status == "error"]:
        found["error"] = f"has an error for {errors[0].implementation} ({errors[0].message[:200]})"
    elif not found and (unfinished := [n for n in built_in_workloads() if not is_finished(n, result)]):
        found["few rounds"] = f"has rows with fewer than {FEWEST_ROUNDS} rounds in {listing(unfinished)}"
    return found


def is_finished(workload: str, result: BenchmarkResult) -> bool:
    rows = [m for m in result.measurements if m.workload == workload]
    rounds = [len(m.rounds.get(SAMPLES_PER_SECOND, ())) for m in rows if m.status == "ok"]
    everyone = set(TIMED) <= {m.implementation for m in rows} and all(m.status != "error" for m in rows)
    return everyone and min(rounds, default=0) >= FEWEST_ROUNDS


def built_in_workloads() -> list[str]:
    from loaderproof_bench._workloads.lookup import BUILT_IN  # slow: it imports torch

    return list(BUILT_IN)


def file_of(step: str, folder: Path) -> Path:
    return folder / ("benchmarks.json" if step == BENCH else f"{step}{SUFFIX}")


def objections(step: str, folder: Path) -> Objections:
    if not (path := file_of(step, folder)).exists():
        return {"missing": "does not exist"}
    if step == BENCH:
        return objections_to_bench(BenchmarkResult.read(path))
    if (result := ConformanceResult.read(path)).implementation.name != step:
        raise InputError(path, f"is a result of {result.implementation.name}. Give it that name.")
    return objections_to_check(result)


def run(step: str, out: Path, *options: str) -> None:
    shutil.rmtree(out, ignore_errors=True)
    timing = ["bench", *(f"--impl={name}" for name in TIMED), "--workers=2", *options]
    arguments = timing if step == BENCH else ["check", f"--impl={step}"]
    command = [sys.executable, "-m", "loaderproof", *arguments, "--install", f"--out={out}"]
    if (code := subprocess.run(command).returncode) == 130:
        raise KeyboardInterrupt
    # A benchmark with an error is refused later, and its other workloads need not be timed again.
    if code not in (0, 1) and not (step == BENCH and file_of(step, out).exists()):
        shutil.rmtree(failed := out.with_name(f"{step}-failed"), ignore_errors=True)
        out.mkdir(parents=True, exist_ok=True)
        raise InputError(out.rename(failed), f"is of a run that ended with exit code {code}.")


def continue_bench(out: Path, options: list[str]) -> None:
    """Time the workloads that the run in `out` did not finish. Ratios are only taken within a workload."""
    path, workloads = file_of(BENCH, out), built_in_workloads()
    earlier = BenchmarkResult.read(path) if path.exists() else None
    done = [name for name in workloads if earlier and is_finished(name, earlier)]
    if earlier is None or not done:
        run(BENCH, out, *options)
        return
    result = earlier
    result.measurements = [m for m in earlier.measurements if m.workload in done]
    result.complete = done == workloads
    try:
        if rest := [f"--workload={name}" for name in workloads if name not in done]:
            length = [f"--round-seconds={each}" for each in [earlier.settings.get("round_seconds")] if each]
            run(BENCH, out, *options, *length, *rest)
    finally:
        if rest and path.exists() and (later := BenchmarkResult.read(path)).conditions == result.conditions:
            rows = result.measurements + later.measurements
            result.measurements = sorted(rows, key=lambda m: workloads.index(m.workload))
            result.workloads, result.complete = result.workloads | later.workloads, later.complete
        result.save(out)


def known_failures(name: str) -> tuple[Entry, ...]:
    path = HERE / "known-failures" / f"{name}.toml"
    return KnownFailures.read(path).entries if path.exists() else ()


def script_of(reproduction: str) -> str:
    return Path(reproduction).resolve().relative_to(HERE).as_posix()


def confirmed(path: Path) -> ConformanceResult:
    """The result, with each failure's reason and reproduction."""
    result = ConformanceResult.read(path)
    entries, cases = (
        known_failures(name := result.implementation.name),
        {case.id: case for case in catalogue()},
    )
    unconfirmed = []
    for case in result.cases:
        entry = entry_for(cases[case.id], entries)
        # Refusing a rare race would have the library run again until it passed.
        explained = entry and (entry.reproduction or (entry.flaky and case.intermittent))
        if case.outcome == "error" or (case.outcome == "fail" and not explained):
            unconfirmed.append(f"{case.id} ({case.outcome})")
        case.known, case.flaky, case.known_reason, case.reproduction = False, False, "", ""
        if entry:
            entry.mark(case)
        case.reproduction = case.reproduction and script_of(case.reproduction)
    if unconfirmed:
        fix = (
            f"Give each failure a reproduction in known-failures/{name}.toml; after an error, name the step."
        )
        raise InputError(
            path, f"has {count(len(unconfirmed), 'unconfirmed case')}: {listing(unconfirmed)}. {fix}"
        )
    return result


def keep(step: str, folder: Path) -> None:
    path = file_of(step, folder)
    if found := objections(step, folder):
        raise InputError(path, f"{listing(found.values())}. Publish one whole run: tox -e publish -- {step}")
    result = BenchmarkResult.read(path) if step == BENCH else confirmed(path)
    text = json.dumps(result.model_dump(mode="json"), separators=(",", ":"))
    write_atomically(file_of(step, HERE / "data"), _LOCAL_FOLDERS.sub("", text) + "\n")
    for other_run in HERE.glob("data/*.benchmarks.json") if step == BENCH else ():
        other_run.unlink()


def take_step(step: str, timing: list[str], *, anew: bool) -> None:
    """A run stays in its folder until it is kept, so one that lacks a reproduction need not be repeated."""
    out = HERE / ".runs" / step
    if anew or not out.exists() or objections(step, out):
        if not anew and not objections(step, HERE / "data"):
            print(f"{step}: the stored result is current.", flush=True)
            return
        if step == BENCH and not anew:
            continue_bench(out, timing)
        else:
            run(step, out, *(timing if step == BENCH else ()))
    keep(step, out)
    shutil.rmtree(out)
    print(f"{step}: published.", flush=True)


def publication() -> Publication:
    found = {step: objections(step, HERE / "data") for step in STEPS}
    timing = found.pop(BENCH)
    missing = [name for name, reasons in found.items() if "missing" in reasons]
    labels = {name: list(reasons) for name, reasons in found.items() if reasons and name not in missing}
    notices = []
    if labels:
        notices.append(
            f"Provisional: {len(labels)} of {count(len(found) - len(missing), 'result')} did not come from "
            "one whole run of the present suite, as the label beside each name says. Their verdicts may "
            "change, the failures too."
        )
    if timing and "missing" not in timing:
        notices.append(f"The speeds are provisional: their run {listing(timing.values())}.")
    if missing:
        notices.append(f"Not published yet: {listing(missing)}.")
    # A result's own note says that it is quick or interrupted.
    caveats = {
        n: [each for each in own if each not in ("part of the suite", "interrupted")]
        for n, own in labels.items()
    }
    untimed = {name: "it needs another torch than the others" for name in BUILT_IN if name not in TIMED}
    return Publication(caveats, [" ".join(notices)] if notices else [], scripts(), _LEGEND, untimed)


def scripts() -> dict[str, dict[str, str]]:
    """Also those for a failure that the stored result does not have, such as a race that it won."""
    found: dict[str, dict[str, str]] = {}
    for name in BUILT_IN:
        for entry in known_failures(name):
            if entry.reproduction:
                found.setdefault(name, {}).setdefault(script_of(entry.reproduction), entry.reason)
    return found


def readme_table(report: str) -> str:
    """The report's first table with its notes, for a page at the project's root."""
    table = _TABLE.search(report)
    assert table, "the report has no table of answers"
    return table[0].replace("](#", "](reports/published/report.md#")


def render() -> Path:
    page = write_publication([HERE / "data"], HERE, publication())
    if (readme := HERE.parents[1] / "README.md").exists():
        table = readme_table((HERE / "report.md").read_text(encoding="utf-8"))
        write_atomically(readme, _README_TABLE.sub(lambda _: table, readme.read_text(encoding="utf-8")))
    return page


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="a built-in implementation, or bench")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--results", type=Path, metavar="DIR")
    instead.add_argument("--render", action="store_true")
    instead.add_argument("--continue", action="store_true", dest="go_on", help="do not run the steps anew")
    parser.add_argument("--max-minutes", type=float, metavar="M", help="as for `loaderproof bench`")
    parser.add_argument("--round-seconds", type=float, metavar="S", help="as for `loaderproof bench`")
    arguments = parser.parse_args(argv)
    limits = {"--max-minutes": arguments.max_minutes, "--round-seconds": arguments.round_seconds}
    timing = [f"{name}={value}" for name, value in limits.items() if value is not None]
    if unknown := [step for step in arguments.steps if step not in STEPS]:
        parser.error(f"there is no step {unknown[0]!r}; the steps are {', '.join(STEPS)}")
    if arguments.render and arguments.steps:
        parser.error("--render takes no step")
    steps, code = [] if arguments.render else arguments.steps or STEPS, 0
    if arguments.results and not arguments.steps:
        steps = [step for step in STEPS if file_of(step, arguments.results).exists()]
        if not steps:
            parser.error(f"{arguments.results} holds no result of a built-in implementation")
    for step in steps:
        try:
            if arguments.results:
                keep(step, arguments.results)
            else:
                take_step(step, timing, anew=bool(arguments.steps) and not arguments.go_on)
        except InputError as error:  # The other steps do not depend on it.
            print(f"{step} is refused. {error}", file=sys.stderr, flush=True)
            code = 1
        except KeyboardInterrupt:
            print(
                f"Stopped in {step}. The steps before it are kept; `tox -e publish` goes on.", file=sys.stderr
            )
            return 130
    try:
        print(render())
    except InputError as error:
        print(error, file=sys.stderr)
        return 1
    return code


if __name__ == "__main__":
    sys.exit(main())
