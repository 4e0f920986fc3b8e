"""What the recipes for `Setup.packing` share."""

import json
from dataclasses import replace
from pathlib import Path

from loaderproof._adapters.files import contents
from loaderproof._contract import Packing, Setup


def packing_of(setup: Setup) -> Packing:
    assert setup.packing is not None
    return setup.packing


def corpus_setups(setup: Setup) -> dict[str, Setup]:
    """By name, each corpus as the source of a setup with a folder of its own."""
    folders = {f"corpus{number}": corpus for number, corpus in enumerate(packing_of(setup).corpora)}
    return {
        name: replace(setup, source=corpus, workdir=setup.workdir / name, packing=None)
        for name, corpus in folders.items()
    }


def weights_by_name(setup: Setup) -> dict[str, float]:
    return dict(zip(corpus_setups(setup), packing_of(setup).weights, strict=True))


def write_json_lines(setup: Setup) -> None:
    for corpus in corpus_setups(setup).values():
        corpus.workdir.mkdir()
        for path, samples in contents(corpus):
            Path(f"{path}.jsonl").write_text("".join(f"{json.dumps(sample)}\n" for sample in samples))


def padded(tokens: list[int], length: int) -> list[int]:
    return tokens + [0] * (length - len(tokens))
