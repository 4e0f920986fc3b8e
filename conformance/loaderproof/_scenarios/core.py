"""Two loaders at once, batches that the consumer keeps, and awkward payloads."""

from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from loaderproof._contract import Setup, Unsupported
from loaderproof._history.events import Event
from loaderproof._probes.batches import on_device, on_host, rows
from loaderproof._probes.payloads import WithFilling, WithPayload, describe_payload, make_payload
from loaderproof._probes.samples import Samples, Stamp
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario

SECOND_SOURCE = Samples(18, first_id=1000)


@dataclass(frozen=True, kw_only=True)
class TwoLoaders(Scenario):
    """The loaders take turns for an epoch; in the next, the second is read a little and closed."""

    epochs: int = 2

    def setups_to_prepare(self, folder: Path, workdir: Path) -> list[Setup]:
        return [self.setup(0, folder, workdir), _second(self.setup(0, folder, workdir))]

    def play(self, rank: Rank) -> None:
        if self.needs_group:
            rank.join_group()
        first, second = rank.open(), rank.open(_second(rank.setup))
        for _ in zip_longest(rank.steps(first, 0), rank.steps(second, 0, "second")):
            pass
        steps = rank.steps(first, 1)
        list(islice(steps, 2))
        list(islice(rank.steps(second, 1, "second"), 1))
        rank.close(second)
        list(steps)


def _second(setup: Setup) -> Setup:
    return replace(setup, source=SECOND_SOURCE, workdir=setup.workdir / "second")


class Held(Event):
    when: str
    batches: int
    changed: list[list[int]]


@dataclass(frozen=True, kw_only=True)
class Holding(Scenario):
    """Keeps two batches in three, or only views of them, and looks at them again after the epochs."""

    size: int = 120
    epochs: int = 2
    hold: str = "batches"
    elements: int = 8192

    def transform(self, folder: Path) -> Stamp:
        return WithFilling(elements=self.elements)

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        held: list[tuple[list[int], Any]] = []
        for number in range(self.epochs):
            for step, batch in enumerate(rank.steps(reader, number)):
                if step % 3 != 2:
                    held.append(([int(row["id"]) for row in rows(on_host(batch))], self._keep(batch)))
        rank.record(Held("by the end of the last epoch", len(held), changed_batches(held)))
        rank.close(reader)
        rank.record(Held("when the loader was closed", len(held), changed_batches(held)))

    def _keep(self, batch: Any) -> Any:
        if self.hold == "batches":
            return batch

        def view(values: Any) -> Any:
            if self.hold != "views" and on_device(values):
                raise Unsupported(f"the batches are on a device, so they cannot be held as {self.hold}")
            if self.hold in ("storages", "capsules"):
                return _detached(values, self.hold)
            # Through NumPy, no tensor that the loader made stays alive.
            return values[1:] if self.hold == "views" else values.__array__()

        return [
            {"id": int(row["id"]), "tensor": view(row["tensor"]), "array": view(row["array"])}
            for row in rows(batch)
        ]


def _detached(values: Any, hold: str) -> Any:
    """A new tensor that has only the storage of `values`, or only its DLPack capsule."""
    import torch.utils.dlpack

    if not isinstance(values, torch.Tensor):
        return values.copy()  # or the array would keep alive what the tensor must
    if hold == "capsules":
        return torch.utils.dlpack.from_dlpack(values)
    storage = values.untyped_storage()
    return values.new_empty(0).set_(storage, values.storage_offset(), values.shape, values.stride())


def changed_batches(held: list[tuple[list[int], Any]]) -> list[list[int]]:
    def same(ids: list[int], batch: Any) -> bool:
        try:
            now = rows(on_host(batch))
            filled = all((row[key] == int(row["id"])).all() for row in now for key in ("tensor", "array"))
            return filled and [int(row["id"]) for row in now] == ids
        except (LookupError, TypeError):  # emptied
            return False

    return [ids for ids, batch in held if not same(ids, batch)]


class PayloadSeen(Event):
    id: int
    made: dict[str, str]
    came: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Payloads(Scenario):
    size: int = 6
    epochs: int = 1
    payload: str = "nested"

    def transform(self, folder: Path) -> Stamp:
        return WithPayload(kind=self.payload)

    def play(self, rank: Rank) -> None:
        for batch in rank.steps(rank.open(), 0):
            for row in rows(batch):
                made = dict(describe_payload(make_payload(self.payload, int(row["id"]))))
                came = dict(describe_payload(row["payload"])) if "payload" in row else {}
                rank.record(PayloadSeen(int(row["id"]), made, came))
