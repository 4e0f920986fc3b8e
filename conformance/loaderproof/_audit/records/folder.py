"""Put a folder of records together: which files are one loader, one start of the job, and one epoch."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from loaderproof._audit.data import AuditData, Epoch, Names, RecordedEpoch
from loaderproof._audit.options import Options
from loaderproof._audit.records.reading import RecordFile, read_record
from loaderproof._remote.audit.recording.log import PATTERN
from loaderproof._util.errors import UsageError


def read_folder(folder: Path, options: Options, progress: Callable[[str], None]) -> list[AuditData]:
    """The audit data of each loader. Raises UsageError or InputError."""
    loaders: dict[tuple[str, str | None], list[RecordFile]] = defaultdict(list)
    names = Names()
    paths = sorted(path for path in folder.glob(PATTERN) if not path.name.startswith("."))
    for at, path in enumerate(paths, 1):
        progress(f"reading file {at} of {len(paths)}")
        if (file := read_record(path, names)) and file.epochs:
            loaders[file.header.loader, file.header.id].append(file)
    if not loaders:
        below = sorted({str(path.parent) for path in folder.glob(f"*/{PATTERN}")})
        fix = f"try {below[0]}" if below else "iterate what loaderproof.record(loader, folder) returns"
        raise UsageError(f"{folder} holds no recorded batch; {fix}.")
    twins = Counter(loader for loader, _ in loaders)
    loaders_data = []
    for (loader, id), files in loaders.items():
        starts = _starts(files)
        for start in starts:
            if (size := start[0].header.world_size) % options.replicas:
                raise UsageError(f"--replicas {options.replicas} does not divide the job's {size} ranks.")
        runs = [
            _epochs(start, f"start {at}, " if len(starts) > 1 else "") for at, start in enumerate(starts, 1)
        ]
        name = loader if twins[loader] == 1 else f"{loader} by {id or 'content'}"
        loaders_data.append(
            AuditData(options=options, names=names, identified=id is not None, recorded=name, runs=runs)
        )
    return _beside_each_other(loaders_data) if len(loaders_data) > 1 else loaders_data


def _beside_each_other(loaders_data: list[AuditData]) -> list[AuditData]:
    """What is true of the training loader must not be held against the one for validation."""
    trains = any(data.traits.order in ("shuffled", "flagged") for data in loaders_data)

    def misfit(data: AuditData) -> float:
        most = max(len(epoch.keys) for epoch in data.epochs) // data.options.replicas
        return abs(math.log(max(most, 1) / (data.options.samples or 1)))

    candidates = [data for data in loaders_data if any(epoch.whole for epoch in data.epochs)]
    # A loader that has not yet ended an epoch may be the one that is meant, so then only a close fit counts.
    meant = min(candidates, key=misfit, default=None)
    if meant is not None and len(candidates) < len(loaders_data) and misfit(meant) > math.log(1.1):
        meant = None
    for data in loaders_data:
        data.evaluation = trains and data.traits.order == "sequential"
        if data.options.samples and data is not meant:
            data.options = replace(data.options, samples=None)
            data.no_baseline = "--samples is taken to count another loader of this folder"
    return loaders_data


def _starts(files: Sequence[RecordFile]) -> list[list[RecordFile]]:
    """The files of each start of the job. A rank that died early, or joined late, lacks some."""
    launches: dict[tuple[str, int], dict[int, list[RecordFile]]] = defaultdict(lambda: defaultdict(list))
    for file in sorted(files, key=lambda file: (file.header.rank, file.header.started)):
        launches[file.header.launch, file.header.world_size][file.header.rank].append(file)
    starts: list[list[RecordFile]] = []
    for ranks in launches.values():
        times = [file.header.started for file in max(ranks.values(), key=len)]
        groups: list[dict[int, RecordFile]] = [{} for _ in times]
        for rank, own in ranks.items():
            for at, file in enumerate(own):
                gaps = [abs(time - file.header.started) for time in times]
                group = groups[at if len(own) == len(times) else gaps.index(min(gaps))]
                if group.setdefault(rank, file) is not file:
                    starts.append([file])
        starts += [list(group.values()) for group in groups]
    return sorted(starts, key=lambda start: min(file.header.started for file in start))


def _epochs(start: Sequence[RecordFile], prefix: str) -> list[Epoch]:
    """Ranks meet by the epoch that their sampler was told, since one may have made an extra iteration."""
    met: dict[tuple[int | None, int], list[RecordedEpoch]] = defaultdict(list)
    for file in start:
        seen: Counter[int | None] = Counter()
        for each in _in_earnest(file):
            met[each.label, seen[each.label]].append(each)
            seen[each.label] += 1
    told = all(label is not None and not again for label, again in met)
    return [
        Epoch(f"{prefix}epoch {label if told else at}", recorded, start[0].header.world_size)
        for at, ((label, _), recorded) in enumerate(met.items())
    ]


def _in_earnest(file: RecordFile) -> list[RecordedEpoch]:
    """Without the peeks at a batch or two, which repeat an epoch's order by right."""
    longest = max(each.steps for each in file.epochs)
    recorded = [each for each in file.epochs if each.whole or each.steps > 2 or each.steps == longest]
    if len(recorded) > 1 and not recorded[0].whole and recorded[0].steps < recorded[1].steps:
        del recorded[0]  # a longer look before the training, or the rest of an epoch that was cut short
    first = recorded[0]
    shorter = any(later.steps > first.steps for later in recorded[1:])
    if file.header.restart or first.traits.stateful or shorter:
        recorded[0] = replace(first, resumed=True)
    return recorded
