"""Read stamped samples out of whatever a loader delivers."""

from collections.abc import Mapping, Sequence
from typing import Any

from loaderproof._history.events import Sample
from loaderproof._probes.samples import GENERATORS, make_sample


def _is_column(value: Any) -> bool:
    return isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0


def on_device(value: Any) -> bool:
    return getattr(getattr(value, "device", None), "type", "cpu") != "cpu"


def on_host(item: Any) -> Any:
    """Read one by one, each number of a tensor on a device would be a transfer of its own."""
    if isinstance(item, Mapping) and any(map(on_device, item.values())):
        return {key: value.cpu() if on_device(value) else value for key, value in item.items()}
    return item


def is_batch(item: Any) -> bool:
    return not isinstance(item, Mapping) or _is_column(item["id"])


def rows(item: Any) -> list[Mapping[str, Any]]:
    """The samples in one sample, a list of samples, or a batch collated into columns."""
    if not is_batch(item):
        return [item]
    if not isinstance(item, Mapping):
        return list(item)
    # A library may add keys of its own, which need not be columns.
    size = len(item["id"])
    columns = {key: item[key] for key in item if _is_column(item[key]) and len(item[key]) == size}
    return [{key: column[index] for key, column in columns.items()} for index in range(size)]


def describe_sample(row: Mapping[str, Any]) -> Sample:
    made = make_sample(int(row["id"]))
    intact = int(row["check"]) == made["check"] and str(row["text"]) == made["text"]
    numbers = [int(row[name]) for name in GENERATORS if name in row]
    return Sample(made["id"], intact, int(row["pid"]), int(row["thread"]), int(row["origin"]), numbers)
