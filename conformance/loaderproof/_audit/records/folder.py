"""Put a folder of records together: which files are one loader, one start of the job, and one epoch."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from loaderproof._audit.options import Options
from loaderproof._audit.records.log import PATTERN
from loaderproof._audit.records.reading import RecordFile, read_record
from loaderproof._audit.study import Epoch, Names, Pass, Study
from loaderproof._util.errors import UsageError


def study_folder(folder: Path, options: Options, progress: Callable[[str], None]) -> list[Study]:
    """One study for each loader. Raises UsageError or InputError."""
    loaders: dict[tuple[str, str | None], list[RecordFile]] = defaultdict(list)
    names = Names()
    paths = sorted(path for path in folder.glob(PATTERN) if not path.name.startswith("."))
    for at, path in enumerate(paths, 1):
        progress(f"reading file {at} of {len(paths)}")
        if (file := read_record(path, names)) and file.passes:
            loaders[file.header.loader, file.header.id].append(file)
    if not loaders:
        below = sorted({str(path.parent) for path in folder.glob(f"*/{PATTERN}")})
        fix = f"try {below[0]}" if below else "iterate what loaderproof.record(loader, folder) returns"
        raise UsageError(f"{folder} holds no recorded batch; {fix}.")
    twins = Counter(loader for loader, _ in loaders)
    studies = []
    for (loader, id), files in loaders.items():
        starts = _starts(files)
        for start in starts:
            if (size := start[0].header.world_size) % options.replicas:
                raise UsageError(f"--replicas {options.replicas} does not divide the job's {size} ranks.")
        runs = [
            _epochs(start, f"start {at}, " if len(starts) > 1 else "") for at, start in enumerate(starts, 1)
        ]
        name = loader if twins[loader] == 1 else f"{loader} by {id or 'content'}"
        studies.append(
            Study(options=options, names=names, identified=id is not None, recorded=name, runs=runs)
        )
    return _beside_each_other(studies) if len(studies) > 1 else studies


def _beside_each_other(studies: list[Study]) -> list[Study]:
    """What is true of the training loader must not be held against the one for validation."""
    trains = any(study.traits.order in ("shuffled", "flagged") for study in studies)

    def misfit(study: Study) -> float:
        most = max(len(epoch.keys) for epoch in study.epochs) // study.options.replicas
        return abs(math.log(max(most, 1) / (study.options.samples or 1)))

    candidates = [study for study in studies if any(epoch.whole for epoch in study.epochs)]
    # A loader that has not yet ended an epoch may be the one that is meant, so then only a close fit counts.
    meant = min(candidates, key=misfit, default=None)
    if meant is not None and len(candidates) < len(studies) and misfit(meant) > math.log(1.1):
        meant = None
    for study in studies:
        study.evaluation = trains and study.traits.order == "sequential"
        if study.options.samples and study is not meant:
            study.options = replace(study.options, samples=None)
            study.no_baseline = "--samples is taken to count another loader of this folder"
    return studies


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
    """Passes meet by the epoch that their sampler was told, so that one rank may have made an extra pass."""
    met: dict[tuple[int | None, int], list[Pass]] = defaultdict(list)
    for file in start:
        seen: Counter[int | None] = Counter()
        for each in _in_earnest(file):
            met[each.label, seen[each.label]].append(each)
            seen[each.label] += 1
    told = all(label is not None and not again for label, again in met)
    return [
        Epoch(f"{prefix}epoch {label if told else at}", passes, start[0].header.world_size)
        for at, ((label, _), passes) in enumerate(met.items())
    ]


def _in_earnest(file: RecordFile) -> list[Pass]:
    """Without the peeks at a batch or two, which repeat an epoch's order by right."""
    longest = max(each.steps for each in file.passes)
    passes = [each for each in file.passes if each.whole or each.steps > 2 or each.steps == longest]
    if len(passes) > 1 and not passes[0].whole and passes[0].steps < passes[1].steps:
        del passes[0]  # a longer look before the training, or the rest of an epoch that was cut short
    first = passes[0]
    shorter = any(later.steps > first.steps for later in passes[1:])
    if file.header.restart or first.traits.stateful or shorter:
        passes[0] = replace(first, resumed=True)
    return passes
