"""Check and time the built-in implementations, and write the comparison into this folder.

    tox -e publish                        # everything: an estimated two hours on two cores
    tox -e publish -- reference bench     # only these again, keeping the other data
    tox -e publish -- --results DIR       # take what `check` and `bench` wrote there, and run nothing

It refuses a result with an error, or with a failure that no reproduction confirms.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from loaderproof._adapters import BUILT_IN
from loaderproof._session.known import KnownFailures, entry_for
from loaderproof._suite.cases import catalogue
from loaderproof_reports import InputError, write_report
from loaderproof_reports._formats.conformance import SUFFIX, ConformanceResult
from loaderproof_reports._formats.files import write_atomically

HERE = Path(__file__).resolve().parent
# Each brings a torch of its own, which makes its runs slow and its speed no fair comparison.
HEAVY = [name for name, built_in in BUILT_IN.items() if built_in.own_torch]
BENCH = [*(f"--impl={name}" for name in BUILT_IN if name not in HEAVY), "--workers=2"]
# Tracebacks and stacks name the folders of the machine that ran them.
_LOCAL_FOLDERS = re.compile(
    r"(?<![\w:/.])/[^\s\"'\\]*/(?=site-packages/|python3\.\d+/(?!site-packages)|"
    r"(?:loaderproof|loaderproof_bench|dataloader2)/[\w/]+\.py|bin/python)"
    r"|(?<='sys_path': )[^\"\\]*"  # in the command line of a fork server
)


def run(step: str, out: Path) -> None:
    quick = ["--quick"] if step in HEAVY else []
    arguments = ["bench", *BENCH] if step == "bench" else ["check", f"--impl={step}", *quick]
    command = [sys.executable, "-m", "loaderproof", *arguments, "--install", f"--out={out}"]
    if (code := subprocess.run(command).returncode) > 1:
        sys.exit(f"{step} ended with exit code {code}. The steps before it are in {HERE / 'data'}.")


def confirmed(path: Path) -> ConformanceResult:
    """The result, with each failure's reason and reproduction."""
    result = ConformanceResult.read(path)
    listing = HERE / "known-failures" / f"{result.implementation.name}.toml"
    entries = KnownFailures.read(listing).entries if listing.exists() else ()
    cases = {case.id: case for case in catalogue()}
    for case in result.cases:
        entry = entry_for(cases[case.id], entries)
        if case.outcome == "error" or (case.outcome == "fail" and not (entry and entry.reproduction)):
            raise InputError(path, f"{case.id} is an unconfirmed {case.outcome}. Read it, and see {listing}.")
        case.known, case.flaky, case.known_reason, case.reproduction = False, False, "", ""
        if entry:
            entry.mark(case)
        if case.reproduction:
            case.reproduction = Path(case.reproduction).resolve().relative_to(HERE).as_posix()
    if not result.complete:
        raise InputError(path, "is of a run that was interrupted. Run it again.")
    return result


def keep(results: Path) -> None:
    texts = {
        path.name: json.dumps(confirmed(path).model_dump(mode="json"), separators=(",", ":"))
        for path in results.glob(f"*{SUFFIX}")
    }
    for path in results.glob("*benchmarks.json"):
        texts[path.name] = json.dumps(json.loads(path.read_text()))
    if "benchmarks.json" in texts:  # a whole run replaces the reruns of single workloads too
        for rerun in HERE.glob("data/*.benchmarks.json"):
            rerun.unlink()
    for name, text in texts.items():
        write_atomically(HERE / "data" / name, _LOCAL_FOLDERS.sub("", text) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("steps", nargs="*", metavar="STEP", help="a built-in implementation, or bench")
    parser.add_argument("--results", type=Path, metavar="DIR")
    arguments, every = parser.parse_args(), [*BUILT_IN, "bench"]
    if unknown := [step for step in arguments.steps if step not in every]:
        parser.error(f"there is no step {unknown[0]!r}; the steps are {', '.join(every)}")
    try:
        if arguments.results:
            keep(arguments.results)
        for step in arguments.steps or ([] if arguments.results else every):
            out = Path(tempfile.mkdtemp(prefix="loaderproof-"))  # left behind, in case it is refused
            run(step, out)
            keep(out)
        print(write_report([HERE / "data"], HERE))
    except InputError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
