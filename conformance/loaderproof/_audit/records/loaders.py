"""Decide which files hold one loader. The processes of a watched job may meet their loaders in any order."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from loaderproof._audit.records.reading import RecordFile


def by_loader(files: Sequence[RecordFile]) -> dict[str, list[RecordFile]]:
    named: dict[tuple[str, str | None], list[RecordFile]] = defaultdict(list)
    for file in files:
        if not file.header.watched:
            named[file.header.loader, file.header.id].append(file)
    twins = Counter(loader for loader, _ in named)
    found = {
        loader if twins[loader] == 1 else f"{loader} by {id or 'content'}": group
        for (loader, id), group in named.items()
    }
    groups = _matched([file for file in files if file.header.watched])
    trains = any(_trained(file) for group in groups for file in group)
    for group in sorted(groups, key=lambda group: not any(map(_trained, group))):
        stem = _kind(group[0]) if not trains else "train" if any(map(_trained, group)) else "eval"
        names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(files) + 2))
        found[next(name for name in names if name not in found)] = group
    return found


def _matched(files: Sequence[RecordFile]) -> list[list[RecordFile]]:
    processes: dict[Hashable, list[RecordFile]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.header.started):
        processes[file.header.rank, file.header.process].append(file)
    groups: list[list[RecordFile]] = []
    for own in processes.values():
        pairs = [
            (_likeness(file, group[-1]), -at, -to)
            for at, file in enumerate(own)
            for to, group in enumerate(groups)
        ]
        chosen: dict[int, int] = {}
        for likeness, at, to in sorted(pairs, reverse=True):
            if likeness and -at not in chosen and -to not in chosen.values():
                chosen[-at] = -to
        for at, file in enumerate(own):
            if at in chosen:
                groups[chosen[at]].append(file)
            else:
                groups.append([file])
    return groups


def _likeness(one: RecordFile, other: RecordFile) -> int:
    """0 for two different loaders."""
    mine, theirs = one.epochs[0], other.epochs[0]
    orders = {mine.traits.order, theirs.traits.order}
    both_trained = _trained(one) and _trained(other)
    if _kind(one) != _kind(other) or (orders == {"shuffled", "sequential"} and not both_trained):
        return 0
    same_name, same_size = one.header.loader == other.header.loader, mine.traits.size == theirs.traits.size
    if not (both_trained or same_size or (same_name and _trained(one) == _trained(other))):
        return 0
    signs = [
        _trained(one) == _trained(other),
        mine.dataset == theirs.dataset,
        same_size,
        len(orders) == 1,
        same_name,
    ]
    return 1 + sum(sign << weight for weight, sign in enumerate(reversed(signs)))


def _kind(file: RecordFile) -> str:
    return re.sub(r"-\d+$", "", file.header.loader)


def _trained(file: RecordFile) -> bool:
    return any(each.trained_at is not None for each in file.epochs)
