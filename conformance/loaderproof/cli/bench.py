"""`loaderproof bench`. The benchmarks import this package, so they are started by name, as a child."""

import json
import math
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from loaderproof._adapters.loading import AdapterError
from loaderproof._util.errors import Exit, UsageError
from loaderproof.cli.options import DEFAULT_OUT, Impl, Install, Out, Quick, TimeoutScale, With, between

_CHILD = (sys.executable, "-P", "-m", "loaderproof_bench")


class Device(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


def workload_rows() -> list[tuple[str, str]]:
    """The name and the description of each built-in workload."""
    listed = subprocess.run([*_CHILD, "list"], stdout=subprocess.PIPE, check=True).stdout
    return list(json.loads(listed).items())


def bench(
    impl: Impl = None,
    workload: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A built-in workload, file.py:Name or module:Name. Repeats."),
    ] = None,
    world_size: Annotated[
        list[int] | None, Option(metavar="R", min=1, max=256, help="Ranks that run at once. Repeats.")
    ] = None,
    workers: Annotated[
        list[int] | None,
        Option(
            metavar="W", min=0, max=1024, help="Workers a rank; by default a sweep of the cores. Repeats."
        ),
    ] = None,
    batch_size: Annotated[
        list[int] | None,
        Option(metavar="B", min=0, max=65536, help="In place of each workload's; 0 is unbatched. Repeats."),
    ] = None,
    step_ms: Annotated[
        float, Option(metavar="MS", callback=between(0.1, 10_000), help="The simulated training step.")
    ] = 10.0,
    device: Annotated[Device, Option(help="cuda also pins each batch and copies it to a GPU.")] = Device.CPU,
    data_dir: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="Where workloads keep their files.")
    ] = None,
    rounds: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Rounds of each row: 7, or 5 if quick.")
    ] = None,
    round_seconds: Annotated[
        float | None,
        Option(metavar="S", callback=between(0.001, 600), help="The time that a round aims at: 0.2."),
    ] = None,
    max_minutes: Annotated[
        float | None,
        Option(metavar="M", callback=between(0.001, 100_000), help="Start no round after this long."),
    ] = None,
    against: Annotated[
        list[Path] | None,
        Option(
            metavar="PATH",
            exists=True,
            help="Earlier results. Rows that `compare` could not decide get more rounds. Repeats.",
        ),
    ] = None,
    threshold: Annotated[
        float,
        Option(
            metavar="F", callback=between(1, math.inf), help="With --against: the least slowdown that counts."
        ),
    ] = 1.2,
    extra_minutes: Annotated[
        float,
        Option(
            metavar="M", callback=between(0, 100_000), help="With --against: the most time for more rounds."
        ),
    ] = 10.0,
    resume: Annotated[
        bool, Option("--resume", help="Time resuming and taking the state instead; writes to DIR/resume.")
    ] = False,
    quick: Quick = False,
    install: Install = False,
    extras: With = None,
    timeout_scale: TimeoutScale = 1.0,
    out: Out = DEFAULT_OUT,
) -> None:
    """Time implementations side by side. With no --impl, compare the reference with torch.

    Exits with 1 if a loader crashed, hung or delivered wrong data, 2 on wrong usage or if nothing could be
    measured, 3 if the harness failed, and 130 if interrupted.
    """
    if resume and (workload or world_size or batch_size):
        raise UsageError(
            "--resume has its own workload; leave out --workload, --world-size and --batch-size."
        )
    if against and (resume or (impl and not any(name.partition("@")[0] == "torch" for name in impl))):
        raise UsageError(
            "--against compares ratios to torch, so it needs --impl torch and excludes --resume."
        )
    targets, missing = _resolve(impl or ["reference", *([] if resume else ["torch"])], install, extras or [])
    plan = {
        "targets": targets,
        "missing": missing,
        "out": _folder(out / "resume" if resume else out),
        "workloads": workload or [],
        "world_sizes": world_size or [],
        "workers": workers or [],
        "batch_sizes": batch_size or [],
        "rounds": rounds or (5 if quick else 7),
        "round_seconds": round_seconds or (0.04 if quick else 0.2),
        "step_ms": step_ms,
        "device": device,
        "data_dir": data_dir and _folder(data_dir.resolve(), written=False),
        "max_minutes": max_minutes,
        "against": [str(path) for path in against or ()],
        "threshold": threshold,
        "extra_minutes": extra_minutes,
        "timeout_scale": timeout_scale,
        "quick": quick,
        "resume": resume,
    }
    raise typer.Exit(_run_child(plan))


def _resolve(names: list[str], install: bool, extras: list[str]) -> tuple[list[Any], dict[str, str]]:
    from loaderproof._harness.environments import resolve_target, validate_name

    for name in names:
        validate_name(name, extras=bool(extras))
    targets, missing = [], {}
    for name in names:
        try:
            targets.append(asdict(resolve_target(name, install=install, extras=extras, command="bench")))
        except AdapterError as error:
            print(error, file=sys.stderr)
            missing[name] = str(error)
    if not targets:
        raise typer.Exit(Exit.USAGE)
    return targets, missing


def _folder(path: Path, *, written: bool = True) -> str:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from None
    if written and not os.access(path, os.W_OK):
        raise UsageError(f"Cannot write to {path}; give another --out.")
    return str(path)


def _run_child(plan: dict[str, Any]) -> int:
    # In a session of its own, it learns of an interruption just once: when its stdin closes.
    with subprocess.Popen(
        [*_CHILD, "run"], stdin=subprocess.PIPE, bufsize=0, start_new_session=True
    ) as child:
        assert child.stdin is not None
        try:
            with suppress(BrokenPipeError):
                child.stdin.write(f"{json.dumps(plan)}\n".encode())
            code = child.wait()
        except KeyboardInterrupt:
            child.stdin.close()
            child.wait()
            return Exit.INTERRUPTED
    if code < 0:
        print(f"The benchmarks were ended by signal {-code}.", file=sys.stderr)
    return code if code >= 0 else Exit.HARNESS
