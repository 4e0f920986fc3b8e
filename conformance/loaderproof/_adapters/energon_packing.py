"""An Energon metadataset, and a task encoder that packs. Energon leaves the packing method to its user."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from megatron.energon import Cooker, TaskEncoder, stateless

from loaderproof._adapters.corpora import packing_of, padded, weights_by_name
from loaderproof._adapters.energon_samples import Batch, Record, cook
from loaderproof._contract import Setup

PACKING_BUFFER = 100


class PackingEncoder(TaskEncoder):  # type: ignore[misc]
    cookers = (Cooker(stateless(cook)),)

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.tokenize, self.length = setup.transform, packing_of(setup).length

    @stateless  # type: ignore[untyped-decorator]
    def encode_sample(self, sample: Record) -> Iterator[Record]:
        """A sample goes into one row whole, so a long document becomes several."""
        tokens = self.tokenize(sample.value)
        for start in range(0, len(tokens), self.length):
            yield Record.derive_from(sample, value=tokens[start : start + self.length])

    def select_samples_to_pack(self, samples: list[Record]) -> list[list[Record]]:
        rows: list[list[Record]] = []
        for sample in samples:
            room = self.length - len(sample.value)
            row = next((row for row in rows if sum(len(each.value) for each in row) <= room), None)
            if row is None:
                rows.append(row := [])
            row.append(sample)
        return rows

    @stateless  # type: ignore[untyped-decorator]
    def pack_selected_samples(self, samples: list[Record]) -> Any:
        tokens = [token for sample in samples for token in sample.value]
        return Record.derive_from(samples[0], value=padded(tokens, self.length))

    def batch(self, samples: list[Record]) -> Any:
        return Batch({"input_ids": [sample.value for sample in samples]})


def write_metadataset(setup: Setup) -> None:
    """JSON is YAML. Only an epochized blend can end, and it takes repetitions in place of weights."""
    weights = weights_by_name(setup).items()
    if setup.endless:
        train = {"blend": [{"path": name, "weight": weight} for name, weight in weights]}
    else:
        train = {"blend_epochized": [{"path": name, "repetitions": 1} for name, _ in weights]}
    header = {"__module__": "megatron.energon", "__class__": "MetadatasetV2"}
    metadataset(setup).write_text(json.dumps({**header, "splits": {"train": train}}))


def metadataset(setup: Setup) -> Path:
    return setup.workdir / "mixture.yaml"
