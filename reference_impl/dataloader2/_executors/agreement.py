"""Holding what each process reports against the other workers, the other ranks and a loaded state."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable

from dataloader2._core.collectives.ranks import Ranks
from dataloader2._runtime.monitor import Claim, Report
from dataloader2._state.digest import Digest, compare
from dataloader2._state.position import Digests
from dataloader2.error import ShardingError, StateError

_SAVED_SLOTS = 4
_FIX = (
    "If the data is divided among ranks or workers already, do not divide it again: leave out "
    "sharding_filter, or tell from_dataset with divides_itself (or distributed=False, for a dataset that is "
    "read by index). If its order comes from a set, a folder or a generator of its own, sort it, or shuffle "
    "with .shuffle() or with the global generators on the calling thread. Put random transforms after the "
    "split."
)


class Agreement:
    """The first report under a key stands, and each later one is compared with it."""

    def __init__(self) -> None:
        self.digests: Digests = ()  # for a state to keep
        self.replicas: Callable[[str, str], str] | None = None  # gives what the first replica said
        self._ranks: Ranks | None = None
        self._first: dict[str, Digest] = {}
        self._saved: dict[str, Digest] = {}
        self._slots: dict[str, tuple[str, Digest]] = {}
        self._claimed: set[Claim] = set()
        self._warned: set[str] = set()

    def begin(self, saved: Digests, ranks: Ranks | None) -> None:
        self.digests, self._ranks = saved, ranks
        self._first, self._saved, self._slots = {}, dict(saved), {}
        self._claimed = {claim for claim in self._claimed if claim.of_generator}

    def receive(self, report: Report | Claim) -> None:
        if isinstance(report, Claim):
            self._claim(report)
            return
        if report.key in self._first:
            self._check_shards(report, self._first[report.key], "workers")
            return
        self._first[report.key] = report.digest
        if report.key in self._saved:
            self._check_resume(report, self._saved[report.key])
        if report.across_ranks and self._ranks is not None:
            first = self._ranks.first_to_say(report.key, json.dumps(report.digest))
            self._check_shards(report, Digest.from_json(json.loads(first)), "ranks")
        if self.replicas is not None:
            first = self.replicas(report.key, json.dumps(report.digest))
            self._check_replicas(report, Digest.from_json(json.loads(first)))
        if report.slot is not None:
            slot = report.slot + " files" * report.key.endswith("files")
            self._slots[slot] = report.key, report.digest
            # Listings first: they cover a whole folder.
            slots = sorted(self._slots, key=lambda each: (not each.endswith("files"), each))[:_SAVED_SLOTS]
            self.digests = (self._saved and self.digests) or tuple(self._slots[each] for each in slots)

    def _check_shards(self, report: Report, other: Digest, between: str) -> None:
        difference = compare(report.digest, other)
        if difference is None:
            return
        found = f"Two {between} see different streams from {report.source} at the split: {difference.what}."
        if difference.certain:
            raise ShardingError(
                f"{found} Each keeps every nth item, so samples would be lost or repeated. {_FIX}"
            )
        self._warn(
            f"{found} Unless those are the same samples, some are lost or repeated. {_FIX}", report.source
        )

    def _check_replicas(self, report: Report, other: Digest) -> None:
        difference = compare(report.digest, other)
        if difference is None or difference.only_folders:
            return
        text = (
            f"Two ranks with the same data-parallel rank get different data from {report.source}: "
            f"{difference.what}. The parts of one model need the same batches. Build the dataset alike on "
            "all ranks, for example by giving random_split a generator with a fixed seed."
        )
        if difference.certain:
            raise ShardingError(text)
        self._warn(text, f"replicas {report.source}")

    def _check_resume(self, report: Report, saved: Digest) -> None:
        difference = compare(report.digest, saved)
        if difference is None or difference.only_folders:
            return
        if report.key.endswith("files"):
            raise StateError(
                f"The folder that {report.source} lists has changed since the state was saved, from "
                f"{saved.length} files to {report.digest.length} files with other names, so a resume would "
                "lose or repeat samples. Restore the files, or go on with the next epoch by calling "
                "set_epoch."
            )
        found = f"{report.source} gives other data than when the state was saved: {difference.what}."
        fix = (
            "Restore the data, or go on with the next epoch by calling set_epoch. If the source orders its "
            "samples by a generator or counter of its own, use the global generators and call loader.seed."
        )
        if difference.certain:
            raise StateError(f"{found} A resume would lose or repeat samples. {fix}")
        self._warn(f"{found} Unless those are the same samples, some are lost or repeated. {fix}", report.key)

    def _claim(self, claim: Claim) -> None:
        taken = claim in self._claimed
        self._claimed.add(claim)
        if not taken and self._ranks is not None and claim.of_generator:
            taken = self._ranks.first_to_say(claim.key, str(self._ranks.rank)) != str(self._ranks.rank)
        if taken:
            self._warn(claim.warning, claim.warning)

    def _warn(self, text: str, subject: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warnings.warn(text, stacklevel=2)
