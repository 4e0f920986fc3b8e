"""The types in which samples and batches pass through Energon."""

from dataclasses import dataclass
from typing import Any

from megatron.energon import Sample, basic_sample_keys
from megatron.energon.edataclass import edataclass


@edataclass
class Record(Sample):  # type: ignore[misc]
    value: Any


@dataclass
class Batch:
    """A dataclass, as in its docs. torch would convert the contents of a list or a dict."""

    value: Any


def cook(crude: Any) -> Record:
    return Record(**basic_sample_keys(crude), value=crude["json"])
