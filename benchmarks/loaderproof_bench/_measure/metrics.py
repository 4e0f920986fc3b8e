"""From what the ranks timed to the metrics of one round."""

from collections.abc import Sequence
from statistics import fmean

from loaderproof_bench._remote.round import Figures
from loaderproof_reports._formats import benchmarks as names

MB = 1e6


def window_seconds(ranks: Sequence[Figures]) -> float:
    """Until the last rank ends. A sum of the ranks' rates would count twice the cores that it inherits."""
    return float(max(rank["end"] for rank in ranks) - fmean(rank["start"] for rank in ranks))


def round_metrics(ranks: Sequence[Figures]) -> dict[str, float]:
    """Rates and CPU time are the host's; each wait is that of the rank where it was longest."""
    samples = sum(rank["samples"] for rank in ranks)
    rate = samples / window_seconds(ranks)
    metrics = {
        names.SAMPLES_PER_SECOND: rate,
        names.MB_PER_SECOND: rate * ranks[0]["sample_bytes"] / MB,
        names.SLOWEST_RANK: min(rank["samples"] / (rank["end"] - rank["start"]) for rank in ranks),
        names.FIRST_BATCH: max(rank["first_batch"] for rank in ranks),
        names.NEXT_P50: max(rank["waits"][0] for rank in ranks),
        names.NEXT_P99: max(rank["waits"][1] for rank in ranks),
    }
    if ranks[0]["cpu"] is not None:
        metrics[names.CPU_PER_SAMPLE] = sum(rank["cpu"] for rank in ranks) / samples
    if "restart" in ranks[0]:
        metrics[names.EPOCH_GAP] = max(rank["drain"] + rank["restart"] for rank in ranks)
    if "step_wait" in ranks[0]:
        metrics[names.STEP_WAIT] = max(rank["step_wait"] for rank in ranks)
    if "step_time" in ranks[0]:
        metrics[names.STEP_TIME] = max(rank["step_time"] for rank in ranks)
    return metrics


def ceiling_metrics(alone: dict[str, float], cores: int, waiting_calls: int | None) -> dict[str, float]:
    """Scale one process to the cores; or, if the work waits, to the calls in flight that they can serve."""
    factor = float(cores)
    if waiting_calls:
        busy = alone[names.SAMPLES_PER_SECOND] * alone.get(names.CPU_PER_SAMPLE, 0.0)
        factor = min(waiting_calls, cores / busy) if busy else waiting_calls
    scaled = {name: alone[name] * factor for name in (names.SAMPLES_PER_SECOND, names.MB_PER_SECOND)}
    return scaled | {name: value for name, value in alone.items() if name == names.CPU_PER_SAMPLE}
