"""Put a folder of records together: which files are one loader, one start of the job, and one epoch."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from loaderproof._audit.data import AuditData, Epoch, Names, RecordedEpoch, ShowProgress, field_digests
from loaderproof._audit.options import RECORDED, Options
from loaderproof._audit.records.indices import Catalogs, IndexKeys
from loaderproof._audit.records.loaders import by_loader
from loaderproof._audit.records.reading import RecordFile, read_record
from loaderproof._remote.audit.recording.log import PATTERN
from loaderproof._util.errors import UsageError

_DIGESTED = 4
_MOST_BEHIND = 2
READING_SHARE = 0.8
"""Of an audit's time, roughly."""


class NoRecords(UsageError):
    pass


def read_folder(folder: Path, options: Options, progress: ShowProgress) -> list[AuditData]:
    """The audit data of each loader. Raises UsageError or InputError."""
    names, problems = Names(), list[str]()
    files = _files(folder, names, problems, progress)
    options = _with_recorded(options, files)
    catalogs = Catalogs(sorted({file.path.parent for file in files}))
    loaders_data = []
    for name, own in by_loader(files).items():
        starts, keys = _starts(own), IndexKeys(catalogs)
        for start in starts:
            if (size := start[0].header.world_size) % options.replicas:
                raise UsageError(f"--replicas {options.replicas} does not divide the job's {size} ranks.")
        runs = [
            [keys.resolve(epoch) for epoch in _epochs(start, at, len(starts))]
            for at, start in enumerate(starts)
        ]
        problems += _ends_early(runs[-1], starts[-1])
        data = AuditData(options=options, names=names, recorded=name, runs=list(filter(None, runs)))
        data.identified, data.watched, data.problems = data.by != "content", own[0].header.watched, problems
        if data.by in ("id", "guess") and data.watched:
            data.digests = [
                seen for at, epoch in enumerate(data.runs[0][:_DIGESTED]) for seen in field_digests(epoch, at)
            ]
        if data.traits.replacement and not options.evaluation:
            data.options = replace(options, with_replacement=True)
        loaders_data.append(data)
    return _beside_each_other(loaders_data) if len(loaders_data) > 1 else loaders_data


def _files(folder: Path, names: Names, problems: list[str], progress: ShowProgress) -> list[RecordFile]:
    """Those in the folder, or else those that `watch` wrote below it, as in a folder for each node."""
    paths = sorted(folder.glob(PATTERN)) or sorted(folder.rglob(PATTERN))
    sizes = {path: path.stat().st_size for path in paths if path.is_file() and not path.name.startswith(".")}
    files, done, total = [], 0, max(sum(sizes.values()), 1)
    for at, (path, size) in enumerate(sizes.items(), 1):
        progress(f"reading file {at:,} of {len(sizes):,}", READING_SHARE * done / total)
        done += size
        if (file := read_record(path, names, problems)) and file.epochs:
            files.append(file)
    files = _without_ends(files, sizes, problems)
    if usable := [file for file in files if file.header.watched or file.path.parent == folder]:
        return usable
    fix = (
        f"try {files[0].path.parent}" if files else "write some with loaderproof watch or loaderproof.record"
    )
    raise NoRecords(f"{folder} holds no recorded batch; {problems[0] if problems else fix}.")


def _without_ends(files: list[RecordFile], sizes: dict[Path, int], problems: list[str]) -> list[RecordFile]:
    """A file that is cut at the end of a line looks whole. But the next start has noted its size."""
    cut = set()
    for file in files:
        number = file.header.restart
        earlier = file.path.with_name(file.path.name.replace(f".restart{number}.", f".restart{number - 1}."))
        if earlier != file.path and sizes.get(earlier, math.inf) < file.header.follows:
            cut |= {earlier, file.path}  # the earlier one may have no batch left to mark
            if not any(problem.startswith(f"{earlier} is ") for problem in problems):
                found = (
                    f"it has {sizes[earlier]:,} of the {file.header.follows:,} bytes that the next start saw"
                )
                problems.append(f"{earlier} is cut short, since {found}; the rest is not judged")
    return [
        replace(file, epochs=[replace(each, damaged=True) for each in file.epochs])
        if file.path in cut
        else file
        for file in files
    ]


def _ends_early(run: Sequence[Epoch], start: Sequence[RecordFile]) -> list[str]:
    """Ranks keep step, so a record that is far behind the others lacks its end."""
    behind = dict.fromkeys((file.header.rank for file in start), 0)
    for epoch in run:
        steps, present = epoch.steps, {each.rank: each for each in epoch.ranks}
        for rank, lacking in behind.items():
            each = present.get(rank)
            behind[rank] = lacking + steps if each is None else 0 if each.whole else steps - each.steps
    return [
        f"{file.path} ends {behind[file.header.rank]:,} steps before another rank's record, as when it is "
        "cut short, its rank has died or the job still runs; those steps are not judged"
        for file in start
        if behind[file.header.rank] > _MOST_BEHIND and not any(each.damaged for each in file.epochs)
    ][:1]


def _with_recorded(options: Options, files: Sequence[RecordFile]) -> Options:
    """What the last `watch` was told holds unless the audit is told otherwise."""
    stored, usual = max(files, key=lambda file: file.header.started).header.options, Options()
    kinds = {"samples": int, "tokens": str}
    adopted = {
        name: stored[name]
        for name in RECORDED
        if type(stored.get(name)) is kinds.get(name, type(getattr(usual, name)))
        and getattr(options, name) == getattr(usual, name)
    }
    return replace(options, **adopted)


def _beside_each_other(loaders_data: list[AuditData]) -> list[AuditData]:
    """What is true of the training loader must not be held against the one for validation."""
    trained = [data for data in loaders_data if any(each.trained_at is not None for each in data.rank_epochs)]
    shuffles = any(data.traits.order != "sequential" for data in loaders_data)
    busiest = max(loaders_data, key=lambda data: sum(epoch.steps for epoch in data.epochs))
    for data in loaders_data:
        data.evaluation = data not in trained if trained else shuffles and data.traits.order == "sequential"
        data.busiest = data is busiest
    training = [data for data in loaders_data if not data.evaluation]
    for data in loaders_data:
        if data.evaluation:
            data.options = replace(
                data.options, with_replacement=data.traits.replacement and not data.options.evaluation
            )
            _pair(data, training)
        elif len(training) < len(loaders_data):
            data.options = replace(data.options, evaluation=False)

    def misfit(data: AuditData) -> float:
        most = max(epoch.tokens or epoch.size for epoch in data.epochs) // data.options.replicas
        return abs(math.log(max(most, 1) / (data.options.samples or 1)))

    candidates = [data for data in loaders_data if any(epoch.whole for epoch in data.epochs)]
    # A loader that has not yet ended an epoch may be the one that is meant, so then only a close fit counts.
    meant = min(candidates, key=misfit, default=None)
    if meant is not None and len(candidates) < len(loaders_data) and misfit(meant) > math.log(1.1):
        meant = None
    for data in loaders_data:
        if data.options.samples and data is not meant:
            data.options = replace(data.options, samples=None)
            data.no_baseline = "--samples is taken to count another loader of this folder"
    return loaders_data


def _pair(held_out: AuditData, training: Sequence[AuditData]) -> None:
    """With the loader that was last trained on, since each fold of a cross-validation has its own."""
    end = max(each.time for each in held_out.rank_epochs)

    def latest(data: AuditData) -> float:
        return max((each.time for each in data.rank_epochs if each.time <= end), default=-math.inf)

    partner = max(training, key=latest)
    if partner.by == held_out.by and partner.by != "guess" and partner.watched:
        partner.held_out[str(held_out.recorded)] = held_out.epochs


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


def _epochs(start: Sequence[RecordFile], number: int, starts: int) -> list[Epoch]:
    """Ranks meet by the epoch that their sampler was told, since one may have made an extra iteration."""
    prefix = f"start {number + 1}, " if starts > 1 else ""
    passes = [_in_earnest(file, number > 0 or file.header.follows > 0) for file in start]
    # Ranks that are told different epochs throughout, as with `set_epoch(epoch + rank)`, meet in order.
    by_label = len({own[0].label for own in passes if own}) < 2
    met: dict[tuple[int | None, int], list[RecordedEpoch]] = defaultdict(list)
    for own in passes:
        seen: Counter[int | None] = Counter()
        for each in own:
            met[label := each.label if by_label else None, seen[label]].append(each)
            seen[label] += 1
    # A restart that tells no epoch is counted from 0, though the job did not go back there.
    numbers: list[int | None] = list(range(len(met)))
    own_count = "its " * (number > 0)
    for counter in ("label", "loop"):
        counts = [getattr(ranks[0], counter) for ranks in met.values()]
        if None not in counts and len(set(counts)) == len(counts):
            numbers, own_count = counts, ""
    prefix += own_count
    return [
        Epoch(f"{prefix}epoch {at}", sorted(ranks, key=lambda each: each.rank), start[0].header.world_size)
        for at, ranks in zip(numbers, met.values(), strict=True)
    ]


def _in_earnest(file: RecordFile, restarted: bool) -> list[RecordedEpoch]:
    """Without the looks at the data that train nothing, which repeat an epoch's order by right."""
    longest = max(each.steps for each in file.epochs)
    loaded = next((each for each in file.epochs if any(load.by == "loader" for load in each.loads)), None)
    *earlier, end = file.epochs
    # A job that was killed early in an epoch has begun a new order, or has saved there.
    begun = all(not np.array_equal(end.keys, each.keys[: len(end.keys)]) for each in earlier)
    last = end if begun or any(step for step, _ in end.saves) else None
    if any(each.trained_at is not None for each in file.epochs):
        recorded = [each for each in file.epochs if each.trained_at is not None or not each.steps]
    else:
        recorded = [
            each
            for each in file.epochs
            if each.whole or each.steps > 2 or each.steps == longest or each is loaded or each is last
        ]
        first, later = recorded[0], recorded[1:]
        goes_on = first is loaded or (restarted and later and (first.saves or first.loop != later[0].loop))
        if later and not first.whole and first.steps < later[0].steps and not goes_on:
            del recorded[0]  # a longer look before the training
    first = recorded[0]
    loads = frozenset(load for each in file.epochs[: file.epochs.index(first) + 1] for load in each.loads)
    shorter = any(later.steps > first.steps for later in recorded[1:])
    unseen_load = first.traits.stateful and file.header.version == 1
    resumed = restarted or shorter or unseen_load or any(load.by != "file" for load in loads)
    later = [replace(each, resumed=True) if each.loads else each for each in recorded[1:]]
    return [replace(first, resumed=resumed, loads=loads), *later]
