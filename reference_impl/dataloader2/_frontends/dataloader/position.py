"""Where a DataLoader stands, and the saved form of that. docs/dataloader.md gives the format."""

from __future__ import annotations

import base64
import copy
import functools
import json
import pickle
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dataloader2._executors.transport.failure import Failure
from dataloader2._frontends.dataloader.cursor import Snapshot, pickled
from dataloader2._frontends.generators import States
from dataloader2._frontends.samplers import Segment
from dataloader2._state.digest import Digest
from dataloader2.error import StateError

VERSION = 1

_MAX_LENGTH = 64 << 20
_GAP = "\0"  # stands for the state of a generator while the rest is encoded


@dataclass
class Place:
    """Of one process that reads the dataset, after the last of its batches that was delivered."""

    batches: int = 0
    ended: bool = False
    snapshot: Snapshot = field(default_factory=Snapshot)
    opening: States = field(default_factory=dict)  # a worker's global generators when its pass began
    generators: States = field(default_factory=dict)  # those that differ from their seeded state
    digest: tuple[int, Digest] | None = None  # of a stream's samples up to that batch
    # Without workers: by the number of a late batch, the generators that it took over from the training loop.
    shared: tuple[tuple[int, States], ...] = ()


@dataclass
class Position:
    setup: dict[str, Any] = field(default_factory=dict)
    batch_size: int | None = None
    rank: int = 0
    world_size: int = 1
    workers: int = 0
    lead: int = 0  # how many batches torch takes from the sampler before they are due
    under_way: bool = False  # if not, the next pass is a new epoch
    steps: int = 0  # delivered without a gap, since the last resize
    beyond: list[int] | None = None  # with in_order=False, the batches that were delivered past a gap
    earlier: tuple[Segment, ...] = ()
    turn: int = 0  # the worker whose part of a stream comes next
    base_seed: int | None = None
    shared_seed: int | None = None  # of a DataPipe
    # The generators of the main process: at `iter`, at the first `next` if there are no workers, and now.
    openings: list[States] = field(default_factory=list)
    generators: States = field(default_factory=dict)
    checksum: int | None = None  # of the delivered indices; only of the first batch for torch's samplers
    sampler: Snapshot = field(default_factory=Snapshot)
    places: list[Place] = field(default_factory=list)
    iteration: int = 0  # Accelerate's count of epochs
    later: dict[str, int] = field(default_factory=dict)  # checksums of the global generators that it saves

    @property
    def opening(self) -> States:
        return {name: state for states in self.openings for name, state in states.items()}

    def copy(self) -> Position:
        twin = Position(**vars(self))
        twin.openings, twin.beyond = list(self.openings), copy.copy(self.beyond)
        twin.places = [Place(**vars(place)) for place in self.places]
        return twin


def write(position: Position) -> dict[str, Any]:
    """One key with a tuple, since torch.distributed.checkpoint may take each key from another rank."""
    steadiest = dict.fromkeys(("openings", "generators", "places"))
    fields = {"version": VERSION, **steadiest, **vars(position), "sampler": _counts(position.sampler)}
    fields["places"] = [vars(place) | {"snapshot": _counts(place.snapshot)} for place in position.places]
    snapshots = [position.sampler, *(place.snapshot for place in position.places)]
    return {"position": (*_json(fields), *map(_opened, snapshots))}


def _json(fields: dict[str, Any]) -> tuple[str, int]:
    """The text and its checksum. Most of it is generators that have not moved since the last step."""
    states: list[bytes] = []

    def gap(state: bytes) -> str:
        states.append(state)
        return _GAP

    *leading, last = json.dumps(fields, separators=(",", ":"), default=gap).split(json.dumps(_GAP))
    parts, checksum = [], 0
    for text, state in zip(leading, states, strict=True):
        part, checksum = _with_state(text, state, checksum)
        parts.append(part)
    return "".join([*parts, last]), zlib.crc32(last.encode(), checksum)


@functools.lru_cache(maxsize=128)
def _with_state(text: str, state: bytes, checksum: int) -> tuple[str, int]:
    part = b'%b"%b"' % (text.encode(), base64.b64encode(state))
    return part.decode(), zlib.crc32(part, checksum)


def read(state: Any) -> Position:
    if not isinstance(state, Mapping) or not isinstance(state.get("position"), tuple | list):
        raise StateError(
            f"Expected what dataloader2.DataLoader.state_dict() returns, but got {state!r:.80}. "
            "The state of another kind of loader cannot be converted: begin a new epoch without it."
        )
    try:
        text, checksum, *own_states = state["position"]
        if len(text) > _MAX_LENGTH or zlib.crc32(text.encode()) != checksum:
            raise ValueError("its checksum does not match")
        fields = json.loads(text)
        if (version := fields.pop("version")) != VERSION:
            raise StateError(
                f"The state has version {version!r:.20}, but this dataloader2 reads up to {VERSION}: upgrade."
            )
        return _position(fields, *own_states)
    except StateError:
        raise
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError) as error:
        raise StateError(f"The state is damaged: {error!r:.200}. Use another checkpoint.") from None


def _position(fields: dict[str, Any], of_sampler: Any, *of_places: Any) -> Position:
    position = Position(**fields)
    position.earlier = tuple(Segment(size, tuple(samples)) for size, samples in fields["earlier"])
    position.openings = [_states(each) for each in fields["openings"]]
    position.generators = _states(fields["generators"])
    position.sampler = _snapshot(fields["sampler"], of_sampler)
    position.places = [_place(*both) for both in zip(fields["places"], of_places, strict=True)]
    return position


def _place(fields: dict[str, Any], own: Any) -> Place:
    place = Place(**fields)
    place.snapshot = _snapshot(fields["snapshot"], own)
    place.opening, place.generators = _states(place.opening), _states(place.generators)
    place.shared = tuple((int(batch), _states(states)) for batch, states in place.shared)
    place.digest = place.digest and (place.digest[0], Digest.from_json(place.digest[1]))
    return place


def _states(texts: States) -> States:
    return {name: base64.b64decode(each) if isinstance(each, str) else each for name, each in texts.items()}


def _counts(snapshot: Snapshot) -> tuple[int, bool]:
    return snapshot.batches, snapshot.ended


def _snapshot(counts: Any, own: Any) -> Snapshot:
    return Snapshot(counts[0], None if own is None else pickled(own), counts[1])


def _opened(snapshot: Snapshot) -> Any:
    """The user's own objects, so that loading a checkpoint unpickles nothing behind `torch.load`'s back."""
    if isinstance(snapshot.state, Failure):
        raise snapshot.state.exception()
    return None if snapshot.state is None else pickle.loads(snapshot.state)
