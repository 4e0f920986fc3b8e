"""Batch lines of text by length, so that little of a batch is padding.

    python examples/text_buckets.py
    python examples/text_buckets.py corpus/*.txt

Each line of the files is a sample, and each word a token. Without files, a few are made up. The script
prints how much padding plain batches need, and how much two kinds of bucket do.
"""

import argparse
import random
import tempfile
import zlib
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence

from dataloader2 import DataLoader2, MultiProcessingReadingService
from dataloader2.datapipes.iter import IterableWrapper, IterDataPipe

PAD = 0
VOCABULARY = 30_000
MAX_LENGTH = 128


def tokenize(line: str) -> list[int]:
    return [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in line.split()[:MAX_LENGTH]]


def by_length(bucket: list[list[int]]) -> list[list[int]]:
    return sorted(bucket, key=len)


def pad(batch: list[list[int]]) -> torch.Tensor:
    return pad_sequence([torch.tensor(tokens) for tokens in batch], batch_first=True, padding_value=PAD)


def batchings(files: list[Path]) -> dict[str, IterDataPipe]:
    names = IterableWrapper([str(file) for file in files]).shuffle().sharding_filter()
    lines = names.open_files("b").readlines(decode=True, return_path=False)
    # `shuffle` after the split mixes a worker's lines, and the last one mixes short batches with long ones.
    samples = lines.map(tokenize).filter(bool).shuffle()
    return {
        "batch": samples.batch(16),
        "bucketbatch": samples.bucketbatch(16, batch_num=20, sort_key=by_length).shuffle(buffer_size=100),
        "max_token_bucketize": samples.max_token_bucketize(512, include_padding=True).shuffle(
            buffer_size=100
        ),
    }


def report(name: str, batches: IterDataPipe, workers: int) -> None:
    steps = lines = tokens = cells = 0
    with DataLoader2(batches.map(pad), reading_service=MultiProcessingReadingService(workers)) as loader:
        loader.seed(0)
        for batch in loader:
            steps, lines = steps + 1, lines + len(batch)
            tokens, cells = tokens + int((batch != PAD).sum()), cells + batch.numel()
    print(f"{name}: {lines} lines in {steps} batches, {(cells - tokens) / max(cells, 1):.0%} padding")


def make_files(folder: Path) -> list[Path]:
    """4 files of 500 lines of 1 to 60 words."""
    dice, words = random.Random(0), ["load", "shard", "shuffle", "batch", "resume"]
    files = [folder / f"{number}.txt" for number in range(4)]
    for file in files:
        file.write_text(
            "".join(" ".join(dice.choices(words, k=dice.randint(1, 60))) + "\n" for _ in range(500))
        )
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*", help="text in UTF-8")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    if missing := [str(file) for file in arguments.files if not file.is_file()]:
        parser.error(f"no such file: {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, batches in batchings(arguments.files or make_files(Path(scratch))).items():
            report(name, batches, arguments.workers)


if __name__ == "__main__":
    main()
