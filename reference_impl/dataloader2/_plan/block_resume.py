"""Fitting the saved position of a block pipeline to today's sources, weights and ranks."""

from __future__ import annotations

import warnings
import zlib
from dataclasses import replace

from dataloader2._plan.blocks import BlockPlan
from dataloader2._state.blocks import BlockState, Cursor, Identity, Rule, SourceState
from dataloader2.error import StateError

_UNUSED = Rule(weight=0.0)
_AFRESH = "To start it afresh, give it the weight 0 and add it to the Mixture again under another name."


def fitted(plan: BlockPlan, saved: BlockState | None, world_size: int) -> BlockState:
    """The plan's active sources in its order, then those that rest, whose positions are kept."""
    old = {each.name: each for each in saved or ()}
    gone = sorted(old.keys() - {each.name for each in plan.sources})
    states, added = [], []
    for source in plan.active:
        identity = plan.identity(source)
        moved = next((name for name in gone if old[name].identity[:2] == identity[:2]), None)
        if source.name not in old and moved is not None and identity.stamps:  # as when names are paths
            gone.remove(moved)
            old[source.name] = replace(old.pop(moved), name=source.name)
        if (state := old.pop(source.name, None)) is None:
            added.append(source.name)
            key = zlib.crc32(ascii(source.name).encode())
            state = SourceState(source.name, key, identity, source.rule, (Cursor(),) * world_size)
        _check(state, identity, source.source._check_mtime)
        if identity.blocks < world_size and (len(plan.active) > 1 or source.rule.on_exhausted == "repeat"):
            warnings.warn(
                f"{source.name!r} has {identity.blocks} blocks for {world_size} ranks, so ranks repeat it at "
                "the same time, or go on without it and miss its share. Give it smaller blocks.",
                stacklevel=2,
            )
        states.append((replace(state, identity=identity), source.rule))
    if added and (lost := [name for name in gone if old[name].rule.weight]):
        raise StateError(
            f"The state has the sources {lost}, and this loader has {added} with other data in their place. "
            "Restore the files, or keep the old sources in the Mixture with the weight 0."
        )
    states += [(state, _UNUSED) for state in old.values()]
    if added or any(len(state.cursors) != world_size or state.rule != rule for state, rule in states):
        return tuple(state.dealt_again(world_size, rule) for state, rule in states)
    return tuple(state for state, _ in states)


def _check(saved: SourceState, now: Identity, check_mtime: bool) -> None:
    then = saved.identity
    compared = bool(then.contents and now.contents)
    if then.data != now.data or (compared and then.contents != now.contents):
        raise StateError(
            f"The data of {saved.name!r} has changed since the state was saved: a file was added, removed or "
            f"rewritten. A resume would lose or repeat samples, so restore the files. {_AFRESH}"
        )
    if (then.pipes, then.blocks) != (now.pipes, now.blocks):
        raise StateError(
            f"The state is of another graph: {saved.name!r} had other pipes, options or blocks. {_AFRESH}"
        )
    if then.stamps != now.stamps and check_mtime and not compared:
        message = (
            f"Files of {saved.name!r} were modified since the state was saved, and only their names, sizes "
            "and ends can be compared. If their contents changed, a resume would lose or repeat samples. "
            "For a copy, keep the times with cp -p or rsync -t, or give RowReader check_mtime=False."
        )
        if then.contents is not None:
            raise StateError(message)
        warnings.warn(message, stacklevel=4)  # such a state has always been accepted
