"""The tables that a run prints: medians, and ratios to the baseline and the ceiling."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd

from loaderproof_bench._measure.resume_rows import RESUME, STATE
from loaderproof_bench._measure.session import CUT_SHORT
from loaderproof_reports._analysis.speed import Speed, Task, fastest_rows, speeds_of
from loaderproof_reports._analysis.testbeds import Panel
from loaderproof_reports._formats import benchmarks as names

# Heading: the metric, and the factor from its stored unit.
_COLUMNS = {
    "MB/s": (names.MB_PER_SECOND, 1),
    "slowest rank": (names.SLOWEST_RANK, 1),
    "step ms": (names.STEP_TIME, 1e3),
    "first ms": (names.FIRST_BATCH, 1e3),
    "gap ms": (names.EPOCH_GAP, 1e3),
    "p50 ms": (names.NEXT_P50, 1e3),
    "p99 ms": (names.NEXT_P99, 1e3),
    "CPU us": (names.CPU_PER_SAMPLE, 1e6),
    "PSS MB": (names.PEAK_PSS, 1),
    "wait %": (names.STEP_WAIT, 100),
}


def _figure(value: float | None, factor: float = 1) -> str:
    if value is None:
        return ""
    scaled = value * factor
    return f"{scaled:,.0f}" if scaled >= 100 else f"{round(scaled, 4):.3g}"


def _interval(speed: Speed, metric: str = names.SAMPLES_PER_SECOND) -> str:
    found = speed.estimate(metric)
    return f"{_figure(found.low)}-{_figure(found.high)}" if found else ""


def _label(speed: Speed) -> str:
    row = speed.measurement
    variant = "tuned" if row.variant == "tuned" else ""
    return " ".join(filter(None, [row.implementation, variant, "(threads)" if row.kind == "threads" else ""]))


def _cells(speed: Speed) -> dict[str, str]:
    cells = {
        "samples/s": _figure(speed.median()) or speed.measurement.status,
        "interval": _interval(speed),
        f"x tuned {names.BASELINE}": _figure(speed.to_tuned_baseline()),
        f"x {names.BASELINE}": _figure(speed.to_baseline()),
        "% ceiling": _figure(speed.to_ceiling(), 100),
    }
    cells |= {
        heading: _figure(speed.median(metric), factor) for heading, (metric, factor) in _COLUMNS.items()
    }
    return cells if speed.task.world_size > 1 else cells | {"slowest rank": ""}


def _text(rows: dict[str, dict[str, str]]) -> str:
    frame = pd.DataFrame.from_dict(rows, orient="index")
    return frame.loc[:, (frame != "").any()].to_string()


def _where(task: Task) -> str:
    return task.title() + (", host only" if task.device == "cpu" else "")


def _notes(speeds: list[Speed]) -> Iterator[str]:
    for speed in speeds:
        if (row := speed.measurement).recipe:
            yield f"{_label(speed)}, {row.workload}: {row.recipe}"
        if row.caveats:
            yield f"{_label(speed)}, {row.workload}: {', '.join(row.caveats)}"
        if row.message and row.message != CUT_SHORT:
            yield f"{_label(speed)}, {row.workload}: {row.status}: {row.message.strip().splitlines()[-1]}"


def throughput_tables(result: names.BenchmarkResult) -> Iterator[str]:
    speeds = speeds_of(result)
    for task, of_task in groupby(speeds, lambda speed: speed.task):
        swept = list(of_task)
        for workers, group in groupby(swept, lambda speed: speed.measurement.workers):
            rows = list(group)
            table = _text({_label(speed): _cells(speed) for speed in rows})
            yield "\n".join([f"{_where(task)}, workers {workers}", table, *_notes(rows)])
        panel = Panel(task, "", 0, swept)
        trained = [speed for speed in swept if speed.estimate(names.STEP_WAIT)]
        if len({speed.measurement.workers for speed in trained}) > 1:
            fewest = {_label(speed): panel.enough_workers(speed) for speed in trained}
            counts = ", ".join(f"{name}: {'none' if n is None else n}" for name, n in fewest.items())
            step = f"a step of {result.settings['step_ms']:g} ms"
            yield f"Fewest workers with which {step} waits under {names.ACCEPTABLE_WAIT:.0%}\n{counts}"
    if not any(speed.baseline for speed in speeds):
        yield f"Add --impl {names.BASELINE} for ratios to the baseline."
    elif summary := _tuned_against_tuned(speeds):
        heading = f"Tuned against tuned: each loader's faster row, as a multiple of {names.BASELINE}'s"
        yield f"{heading}\n{_text(summary)}"


def _tuned_against_tuned(speeds: list[Speed]) -> dict[str, dict[str, str]]:
    fastest = [speed for speed in fastest_rows(speeds) if speed.measurement.implementation != names.BASELINE]
    ratios = {
        (speed.task, speed.measurement.workers, speed.series): speed.to_tuned_baseline() for speed in fastest
    }
    loaders = dict.fromkeys(speed.series for speed in speeds if speed in fastest)
    return {
        f"{task.title()}, workers {workers}": {
            name: _figure(ratios.get((task, workers, name))) for name in loaders
        }
        for task, workers in dict.fromkeys((speed.task, speed.measurement.workers) for speed in speeds)
        if loaders
    }


def resume_tables(result: names.BenchmarkResult) -> Iterator[str]:
    for workers, group in groupby(speeds_of(result), lambda speed: speed.measurement.workers):
        speeds, rows = list(group), {}
        for name, three in groupby(speeds, _label):
            by_workload = {speed.task.workload: speed for speed in three}
            plain, state, resumed = (by_workload[each] for each in ("tokens", STATE, RESUME))
            without, taking = plain.median(), state.median()
            rows[name] = {
                "resume s": _figure(resumed.median(names.FIRST_BATCH)) or resumed.measurement.status,
                "resume interval": _interval(resumed, names.FIRST_BATCH),
                "samples/s": _figure(without) or plain.measurement.status,
                "interval": _interval(plain),
                "with state": _figure(taking) or state.measurement.status,
                "state interval": _interval(state),
                "cost %": f"{100 * (1 - taking / without):.1f}" if without and taking else "",
            }
        yield "\n".join([f"{_where(speeds[0].task)}, workers {workers}", _text(rows), *_notes(speeds)])
