"""How what came after a resume fits what came before it, for factories and for records alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from loaderproof._audit.checkers.deliveries import counts
from loaderproof._audit.checkers.samples import CERTAIN, Samples, surprise
from loaderproof._audit.data import Epoch
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import count, listing

RESTORE_POSITION = (
    "save the loader's position with the checkpoint and restore it, as with state_dict and load_state_dict, "
    "or skip the batches that were done; see that set_epoch or a new iterator does not reset it"
)
RESTORE_ORDER = (
    "the position is restored, but into another order. Make the order a function of a fixed seed and the "
    "epoch, and restore both before the loader shuffles; or save the state that its generator had when the "
    "epoch began"
)
RESTORE_EPOCH = (
    "restore the epoch, or the state of the shuffle's generator, with the checkpoint; set_epoch must be "
    "given the number of the epoch in the whole job, and not in this start"
)
EVERY_RANK = (
    "save the state of every rank and give each rank its own back, with the seed; the state of rank 0 is "
    "not that of the others"
)
SKIP_ONCE = (
    "the batches that a resume skips are skipped in later epochs too; reset the position once the resumed "
    "epoch has begun"
)
SPENT_STATE = (
    "a state that was saved at an epoch's end resumes into the empty rest of that epoch. Make it resume at "
    "the start of the next epoch, or have the loop go on in the epoch that was saved"
)
RESIZED = (
    "a position that counts one rank's or worker's steps means other samples in another layout. Save the "
    "samples done by all ranks and deal out the rest anew, or refuse a state from another world size or "
    "worker count"
)
_HEAD = 64
_MOST_CANDIDATES = 256


@dataclass(frozen=True)
class Mismatch:
    lost: int = 0
    repeated: int = 0
    lost_keys: Keys | None = None
    repeated_keys: Keys | None = None
    unit: str = "sample"
    at_least: bool = False
    """Nothing says what the epoch should hold, so more may be lost."""

    def __bool__(self) -> bool:
        return bool(self.lost or self.repeated)

    def described(self, samples: Samples) -> str:
        parts = [
            f"{verb} {count(number, self.unit)}"
            + (f" ({named[2:]})" if keys is not None and (named := samples.examples(keys)) else "")
            for verb, number, keys in (
                ("loses" + " at least" * self.at_least, self.lost, self.lost_keys),
                ("repeats", self.repeated, self.repeated_keys),
            )
            if number
        ]
        return listing(parts)

    def evidence(self, samples: Samples, after: Epoch, title: str = "") -> dict[str, Any]:
        keys = self.repeated_keys
        found = counts(after, lost=self.lost, repeated=self.repeated, keys=keys, unit=self.unit, title=title)
        return samples.picture(after, repeated=keys, lost=self.lost_keys) | found


def amount(epoch: Epoch) -> int:
    return epoch.tokens or epoch.size


def unit(epoch: Epoch) -> str:
    return "token" if epoch.tokens else "sample"


def remainder(*epochs: Epoch) -> int:
    """A loss below this may be a last batch that is dropped."""
    return max(epoch.batch * epoch.world_size * len(epoch.ranks[0].streams()) for epoch in epochs)


def positions(after: Epoch, earlier: Epoch) -> list[int]:
    """The steps of `earlier` from which every rank delivered what it delivers first in `after`."""
    theirs = {each.rank: each for each in earlier.ranks}
    pairs = [
        (each.keys[:_HEAD], theirs[each.rank])
        for each in after.ranks
        if each.rank in theirs and len(each.keys)
    ]
    if after.world_size != earlier.world_size or not pairs:
        return []
    starts = [np.cumsum(other.sizes) - other.sizes for _, other in pairs]
    head, first = pairs[0]
    begun = np.flatnonzero(first.sizes)
    found = []
    for step in begun[first.keys[starts[0][begun]] == head[0]][:_MOST_CANDIDATES].tolist():
        parts = [
            (mine, other.keys[at[step] :][: len(mine)])
            for (mine, other), at in zip(pairs, starts, strict=True)
            if step < len(at)
        ]
        matched = np.concatenate([old for _, old in parts]).tolist()
        # Where samples recur, a short match may be chance.
        telling = earlier.repeats < earlier.world_size * earlier.batch or surprise(matched) >= CERTAIN
        if telling and all(np.array_equal(mine[: len(old)], old) for mine, old in parts):
            found.append(step)
    return found


def _unlike_ranks(after: Epoch, epoch: Epoch, step: int) -> str:
    """How the ranks differ in their resume, if they do."""
    if (
        after.world_size < 2
        or after.world_size != epoch.world_size
        or after.tokens
        or epoch.repeats >= epoch.batch * epoch.world_size
    ):
        return ""
    before = epoch.between(0, step).keys
    again = {each.rank: int(np.isin(each.keys, before).sum()) for each in after.ranks}
    right, wrong = (
        [rank for rank, n in again.items() if not n],
        [rank for rank, n in again.items() if n >= 2 * after.batch],
    )
    if right and wrong:
        return f"rank {right[0]} goes on with new samples, but rank {wrong[0]} does not"
    one, other = (
        (each.keys[:_HEAD] for each in after.ranks[:2]) if len(after.ranks) > 1 else (before, before[:0])
    )
    return "the ranks go on with the same samples" * (len(one) > 0 and np.array_equal(one, other))


def diagnose(
    found: Mismatch, after: Epoch, epoch: Epoch, step: int, older: Sequence[Epoch], since: int = 0
) -> tuple[str, str]:
    """What a resume at `step` of `epoch` did instead, and the fix. `since` is an earlier resume's step."""
    at = next(iter(positions(after, epoch)), None)
    if not after.size:
        return (
            "it delivers nothing more of the epoch",
            (
                "the restored position lies at or past the epoch's end: it must count the batches of this "
                "rank and this epoch alone"
            ),
        )
    if since and at in (0, since) and at != step - since:
        fix = (
            "once a state has been loaded, state_dict no longer follows the loader: it must report the "
            "live position"
        )
        return "it begins the epoch again" if at == 0 else "it goes back to the first resume", fix
    if at == 0:
        return "it begins the epoch again", RESTORE_POSITION
    if at is not None and at < step:
        fix = (
            "the restored position is too early: take the state at the step that is saved, and count every "
            "batch of this epoch"
        )
        if since and at == step - since:
            fix = (
                "the position counts only the batches since the last resume; add those that the resume "
                "skipped"
            )
        elif step % at == 0 and step > at + 1:
            fix = (
                f"it skips 1 batch in {step // at}: the position is counted in one unit and skipped in "
                "another, as with optimizer steps under gradient accumulation, batches for samples, or one "
                "rank's samples for those of all"
            )
        return f"it goes back {count(step - at, 'batch')}, to step {at:,}", fix
    if how := _unlike_ranks(after, epoch, step):
        return how, EVERY_RANK
    if any(positions(after, each) for each in older if not positions(epoch, each)):
        return "it goes on in the order of an earlier epoch", RESTORE_EPOCH
    if found.lost and not found.repeated:
        fix = (
            "the saved position is ahead of the loop: it counts samples that were only prefetched, or that "
            "wait in a shuffle or packing buffer. Count what the loop has received, or save the buffer too"
        )
        skipped = found.lost / max(amount(epoch.between(0, step)), 1)
        if skipped >= 0.95 and abs(skipped - round(skipped)) < 0.05:
            fix = (
                f"either it skips {round(skipped) + 1} times too much, as when it skips twice, skips on "
                f"each rank or worker what all did together, or counts samples as batches; or {fix}"
            )
        return ("it skips ahead" if at is None else f"it skips ahead to step {at:,}"), fix
    if not found.lost:
        fix = (
            "the restored position is too early, at least on some rank or worker: save each one's own "
            "position, also within a file or a buffer, and count in the unit that is skipped"
        )
        if after.whole and epoch.length and after.steps >= epoch.length:
            return "it begins the epoch again, in another order", RESTORE_POSITION
        return "it goes back", fix
    streams = (
        ""
        if after.ranks[0].traits.indexed
        else ". In a stream, also save the shuffle buffer, and each rank's and worker's own position"
    )
    return "it goes on in another order", RESTORE_ORDER + streams
