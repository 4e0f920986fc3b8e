"""Time examples/pretrain.py with the GPT-2 tokeniser, beside the tokeniser alone and Zephon.

    pip install transformers zephon==0.2.0
    python benchmarks/pretraining.py scratch/ 'docs/*.parquet=0.5' 'code/*.jsonl.gz=0.3' 'books/*.tar=0.2'

The first run prepares the folder: it tokenises the corpora, copies them to plain JSON Lines for Zephon,
saves states at 10 and 100 million tokens, and measures the shares of the sources. Each timing runs in a new
process, and rounds are interleaved.
"""

import argparse
import functools
import itertools
import json
import logging
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

LENGTH, BATCH_SIZE, CORES = 1024, 8, 2
POSITIONS = 10_000_000, 100_000_000
SAMPLE_TOKENS = 2_000_000
WORLD_SIZES, WINDOW_TOKENS, WINDOWS = (1, 2, 3), 1_000_000, 20
# Zephon reads over a million tokens ahead before its first batch, which must not count as speed.
WARM_UP_SECONDS, ZEPHON_WARM_UP_SECONDS = 1.0, 3.0
# Zephon's runner, its tokenising operator, and its chunk size. The fastest of them is timed.
ZEPHON_TUNINGS = [
    ("threads", "map_transform", 64),
    ("threads", "tokenize", 64),
    ("threads", "tokenize", 256),
    ("process", "tokenize", 64),
    ("process", "map_transform", 64),
    ("process", "map_transform", 256),
]


@functools.cache
def tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2")


def tokenize(row: dict[str, Any]) -> list[int]:
    return [*tokenizer().encode_batch_fast([row["text"]])[0].ids, 50256]


def as_input_ids(row: dict[str, Any]) -> dict[str, list[int]]:
    return {"input_ids": tokenize(row)}


def loader_of(weights: dict[str, float], function: Any = tokenize, workers: int = CORES) -> Any:
    from pretrain import make_loader

    return make_loader(weights, function, length=LENGTH, batch_size=BATCH_SIZE, num_workers=workers, seed=0)


def prepare(folder: Path, weights: dict[str, float]) -> None:
    import random

    import numpy as np
    from pretrain import decode

    from dataloader2.datapipes.iter import RowReader

    known, sample, documents = {}, [], []
    for number, (files, weight) in enumerate(weights.items()):
        texts = [decode(row)["text"] for row in RowReader(files, shuffle=True).set_seed(0)]
        known |= {text: np.array(tokenize({"text": text})) for text in texts}
        (folder / str(number)).mkdir(parents=True, exist_ok=True)
        for part in range(4):
            lines = (json.dumps({"text": text}) + "\n" for text in texts[part::4])
            (folder / str(number) / f"{part}.jsonl").write_text("".join(lines))
        documents.append(weight * len(texts) / sum(len(known[text]) for text in texts))
        sample += texts[: round(documents[-1] * SAMPLE_TOKENS / sum(weights.values()))]
    random.Random(0).shuffle(sample)
    states = []
    with loader_of(weights, lambda row: known[row["text"]], 0) as loader:
        batches = enumerate(loader, 1)
        for position in POSITIONS:
            next(step for step, _ in batches if step * LENGTH * BATCH_SIZE >= position)
            states.append(loader.state_dict())
    errors = {ranks: share_error(weights, lambda row: known[row["text"]], ranks) for ranks in WORLD_SIZES}
    (folder / "prepared.json").write_text(
        json.dumps({"sample": sample, "documents": documents, "states": states, "share_errors": errors})
    )


def share_error(weights: dict[str, float], function: Any, ranks: int) -> float:
    """The furthest that a source is from its weight, relative to it, in any steps of a million tokens."""
    import numpy as np
    import torch.distributed as dist
    from torch.multiprocessing import start_processes

    def rank_main(rank: int, folder: Path) -> None:
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=ranks)
        with loader_of(weights, function, 0) as loader:
            steps = itertools.islice(loader, WINDOWS * window)
            reports = (loader.progress() for _ in steps)
            np.save(folder / str(rank), [[report[name].tokens for name in weights] for report in reports])
        dist.barrier()

    window = round(WINDOW_TOKENS / (ranks * BATCH_SIZE * LENGTH))
    with tempfile.TemporaryDirectory() as folder:
        start_processes(rank_main, (Path(folder),), ranks, start_method="fork")
        totals = np.load(Path(folder, "0.npy"))
    counts, due = totals[window:] - totals[:-window], np.array([*weights.values()]) / sum(weights.values())
    return float(abs(counts / counts.sum(1, keepdims=True) / due - 1).max())


def rate(counts: Iterator[int], seconds: float, warm_up: float = WARM_UP_SECONDS) -> float:
    """Tokens a second, once what was read ahead during the start is used up."""
    next(counts)
    for span in warm_up, seconds:
        began, tokens = time.perf_counter(), 0
        while time.perf_counter() - began < span:
            tokens += next(counts)
    return tokens / (time.perf_counter() - began)


def reference(weights: dict[str, float], seconds: float) -> float:
    with loader_of(weights) as loader:
        return rate((batch["input_ids"].numel() for batch in loader), seconds)


def one_core(texts: list[str], seconds: float) -> float:
    return rate((len(tokenize({"text": text})) for text in itertools.cycle(texts)), seconds)


def tokenizer_alone(texts: list[str], seconds: float) -> float:
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        return sum(pool.starmap(one_core, [(texts[core::CORES], seconds) for core in range(CORES)], 1))


def zephon(folder: Path, documents: list[float], tuning: tuple[str, str, int], seconds: float) -> float:
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    logging.disable(logging.WARNING)  # of every incomplete row that it drops
    runner, operator, chunk_size = tuning
    shares = {str(number): share / sum(documents) for number, share in enumerate(documents)}
    datasets = [Dataset.from_path(name, str(folder / name)) for name in shares]
    source = StaticMixtureWorkSource(
        datasets, shares, chunk_size, shuffle_within_shard=True, exhausted_policy="repeat"
    )
    pipeline, parallelism = Pipeline(source), CORES
    if operator == "tokenize":
        options = {"add_attention_mask": False, "special_tokens": "eos", "parallelism": parallelism}
        pipeline = pipeline.tokenize(tokenizer_id="openai-community/gpt2", field="text", **options)
    else:
        pipeline = pipeline.map_transform(as_input_ids, parallelism=parallelism)
    pipeline = pipeline.pack_flat(LENGTH, algorithm="wrap").batch(BATCH_SIZE)
    pipeline = pipeline.options(runner=runner, mp_context=multiprocessing.get_context("fork"))
    return rate(
        (batch.to_training()["input_ids"].numel() for batch in pipeline), seconds, ZEPHON_WARM_UP_SECONDS
    )


def first_batch(weights: dict[str, float], state: Any) -> float:
    began = time.perf_counter()
    with loader_of(weights) as loader:
        loader.load_state_dict(state)
        next(iter(loader))
        return time.perf_counter() - began


def apart(function: Callable[..., Any], *arguments: Any, patience: float | None = 30) -> Any:
    """The result from a new process, which then ends with all that it started. NaN if it hangs or dies."""
    ours, theirs = multiprocessing.Pipe()

    def child() -> None:
        os.setpgid(0, 0)
        theirs.send(function(*arguments))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(patience) else float("nan")
    except EOFError:
        return float("nan")
    finally:
        os.killpg(process.pid or 0, signal.SIGKILL)
        process.join()


def main() -> None:
    import pretrain
    import pyarrow.parquet  # noqa: F401, since imports are not timed
    from transformers import AutoTokenizer  # noqa: F401

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("corpora", type=pretrain.corpus, nargs="+", metavar="GLOB=WEIGHT")
    parser.add_argument("--rounds", type=int, default=3, help="0 only prepares the folder")
    parser.add_argument("--seconds", type=float, default=6, help="of each timing")
    options = parser.parse_args()
    weights, folder, seconds = dict(options.corpora), options.folder, options.seconds
    tokenizer()
    if not (folder / "prepared.json").exists():
        apart(prepare, folder, weights, patience=None)
    prepared = json.loads((folder / "prepared.json").read_text())
    for ranks, error in prepared["share_errors"].items():
        print(f"The worst share over a million tokens, at the world size {ranks}: {error:.2%} off its weight")
    if not options.rounds:
        return

    tried = {}
    for tuning in ZEPHON_TUNINGS:
        tried[tuning] = apart(zephon, folder, prepared["documents"], tuning, seconds / 2)
        print(f"Zephon with {tuning}: {tried[tuning]:,.0f} tokens/s", flush=True)
    best = max((tuning for tuning in tried if tried[tuning] > 0), key=tried.__getitem__)
    measurements: dict[str, tuple[Any, ...]] = {
        "the tokeniser alone, tokens/s": (tokenizer_alone, prepared["sample"], seconds),
        "the reference, tokens/s": (reference, weights, seconds),
        "Zephon, tokens/s": (zephon, folder, prepared["documents"], best, seconds),
    }
    for position, state in zip(POSITIONS, prepared["states"], strict=True):
        measurements[f"the first batch after {position:,} tokens, s"] = first_batch, weights, state
    results: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(options.rounds):
        for name, measurement in measurements.items():
            results[name].append(apart(*measurement))
            print(f"  {name}: {results[name][-1]:,.2f}", flush=True)
    for name, values in results.items():
        print(
            f"{name}: median {statistics.median(values):,.2f}, from {min(values):,.2f} to {max(values):,.2f}"
        )
    alone, ours, peer = map(statistics.median, list(results.values())[:3])
    print(f"The reference's speed: {ours / alone:.0%} of the tokeniser's, {ours / peer:.2f} times Zephon's.")


if __name__ == "__main__":
    main()
