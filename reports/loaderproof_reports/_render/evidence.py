"""A finding's evidence, made fit to show. It is free-form, so any part may be missing or misshapen."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from loaderproof_reports._render.templating import WEB_ADDRESS
from loaderproof_reports._text import clip

MAX_ROWS = 12
MAX_SAMPLES = 40
MAX_TEXT = 5000


@dataclass(frozen=True)
class Chip:
    text: str
    kind: str
    """`sample`, `repeated`, `lost`, or `gap` for a stretch that is left out."""


@dataclass(frozen=True)
class Picture:
    """Who got which sample: a label and chips for each shard, then for those that nobody got."""

    rows: list[tuple[str, list[Chip]]]
    hidden_rows: int
    lost: bool
    repeated: bool


def picture(evidence: dict[str, Any]) -> Picture | None:
    shards = evidence.get("shares")
    if not isinstance(shards, dict) or not shards or not all(isinstance(s, list) for s in shards.values()):
        return None
    lost, repeated = _ids(evidence.get("lost")), set(_ids(evidence.get("repeated")))
    rows = [
        (_label(label, shard), _chips(_ids(shard), repeated, "sample"))
        for label, shard in list(shards.items())[:MAX_ROWS]
    ]
    if lost:
        rows.append((_label("nobody", lost), _chips(lost, set(), "lost")))
    return Picture(rows, max(0, len(shards) - MAX_ROWS), bool(lost), bool(repeated))


def _label(label: str, shard: list[Any]) -> str:
    """A long shard may have been cut before it was recorded, so only a short one is counted."""
    return clip(label, 60) + (f" ({len(shard)})" if len(shard) <= MAX_SAMPLES else "")


def _ids(value: object) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else []


def _chips(ids: list[str], repeated: set[str], kind: str) -> list[Chip]:
    """A long shard keeps its repeated samples before its first ones."""
    kept = sorted(sorted(range(len(ids)), key=lambda at: ids[at] not in repeated)[:MAX_SAMPLES])
    chips, expected = [], 0
    for at in [*kept, len(ids)]:
        if at > expected:
            chips.append(Chip("…", "gap"))
        if at < len(ids):
            chips.append(Chip(clip(ids[at], 20), "repeated" if ids[at] in repeated else kind))
        expected = at + 1
    return chips


def listings(evidence: dict[str, Any]) -> list[tuple[str, str]]:
    """The evidence that the picture does not show, as titled blocks of text."""
    rest = {key: value for key, value in evidence.items() if key != "setup" or not isinstance(value, dict)}
    if picture(evidence):
        rest = {key: value for key, value in rest.items() if key not in ("shares", "lost", "repeated")}
    titles = {"traceback": "Traceback", "stacks": "Stacks at the deadline"}
    blocks = [(title, str(text)) for key, title in titles.items() if (text := rest.pop(key, None))]
    if rest:
        lines = (f"{key}: {clip(json.dumps(value, ensure_ascii=False), 600)}" for key, value in rest.items())
        blocks.append(("Evidence", "\n".join(lines)))
    return [(title, clip(text, MAX_TEXT)) for title, text in blocks]


def link(reference: str, result_file: Path, out_dir: Path) -> str:
    """A web address, or a relative link to a file that exists. Anything else is not to be linked."""
    if re.fullmatch(WEB_ADDRESS, reference):
        return reference
    for base in (out_dir, result_file.parent, out_dir.parent, Path()):
        if os.path.isfile(base / reference):
            return quote(os.path.relpath(base / reference, out_dir), errors="replace")
    return ""
