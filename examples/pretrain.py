"""Pre-train a tiny GPT-2 on a mixture of corpora that are tokenised and packed on the fly.

    export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # or gloo may dial a dead rank's port after a restart
    torchrun --standalone --nproc-per-node 2 --max-restarts 3 examples/pretrain.py run/ \\
        'web/*.parquet=0.6' 'code/*.jsonl.gz=0.3' 'books/*.tar=0.1' --steps 200 --crash-at 27

Each row needs a field `text`, and each sample of a tar shard a .txt file. To go on, run the command again
with more --steps, on any number of ranks and with any weights. The main program needs transformers.
"""

import argparse
import json
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    ReadingServiceInterface,
    SequentialReadingService,
)
from dataloader2.datapipes.iter import Mixture, RowReader
from dataloader2.datapipes.utils import collate_packed

LENGTH = 128
SAVE_EVERY = 5


def make_loader(
    weights: Mapping[str, float],
    tokenize: Callable[[dict[str, Any]], Sequence[int]],
    *,
    length: int,
    batch_size: int,
    num_workers: int,
    seed: int,
    endless: bool = True,
    process_group: Any = None,
    worker_service: Callable[[int], ReadingServiceInterface] = MultiProcessingReadingService,
) -> DataLoader2[dict[str, Any]]:
    """`weights` maps a glob of files to its share of the tokens. Unless `endless`, each token comes once.

    With `worker_service=RayReadingService`, the workers run on Ray.
    """
    mixture = Mixture(
        {str(files): RowReader(files, shuffle=True).map(decode).map(tokenize) for files in weights},
        {str(files): weight for files, weight in weights.items()},
        by="tokens",
        on_exhausted="repeat" if endless else "continue",
    )
    batches = mixture.pack(length).batch(batch_size, drop_last=True).collate(collate_packed)
    service: ReadingServiceInterface = (
        worker_service(num_workers) if num_workers else InProcessReadingService()
    )
    if process_group is not None or dist.is_initialized():
        service = SequentialReadingService(DistributedReadingService(process_group=process_group), service)
    loader: DataLoader2[dict[str, Any]] = DataLoader2(batches, reading_service=service, include_graph=False)
    loader.seed(seed)
    return loader


def decode(row: dict[str, Any]) -> dict[str, Any]:
    """Give a sample of a tar shard the fields of its .json file, and its .txt file as `text`."""
    if ".json" in row:
        row = {**row, **json.loads(row[".json"])}
    return {**row, "text": row[".txt"].decode()} if ".txt" in row else row


class Tokenize:
    def __init__(self, name: str) -> None:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(name)
        self.backend, self.eos, self.size = (
            tokenizer.backend_tokenizer,
            tokenizer.eos_token_id,
            len(tokenizer),
        )

    def __call__(self, row: dict[str, Any]) -> list[int]:
        (encoding,) = self.backend.encode_batch_fast([row["text"]])  # which computes no offsets
        return [*encoding.ids, self.eos]


def train(options: argparse.Namespace) -> None:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    tokenize = Tokenize(options.tokenizer)
    # With a cache, transformers would let a document attend to the one before it in the row.
    config = GPT2Config(n_positions=LENGTH, n_embd=32, n_layer=2, n_head=2, use_cache=False)
    config.update({"vocab_size": tokenize.size, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0})
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    checkpoint, done = options.folder / "checkpoint.pt", 0

    weights = dict(options.corpora)
    with make_loader(weights, tokenize, length=LENGTH, batch_size=2, num_workers=1, seed=0) as loader:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        if checkpoint.exists():
            saved = torch.load(checkpoint, weights_only=True)
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            done = saved["step"]
            report(f"resuming after step {done} on {dist.get_world_size()} ranks")

        parallel = DistributedDataParallel(model)
        for step, batch in zip(range(done + 1, options.steps + 1), loader, strict=False):
            optimizer.zero_grad()
            (loss := parallel(**batch).loss).backward()
            optimizer.step()
            # Rank 0's state holds the position of every rank, and taking it waits for none of them.
            if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save({**states, "step": step}, options.folder / "checkpoint.part")
                (options.folder / "checkpoint.part").replace(checkpoint)
                report(f"step {step}: loss {loss.item():.6f}")
            if step == options.crash_at and not done and dist.get_rank() == dist.get_world_size() - 1:
                os.kill(os.getpid(), signal.SIGKILL)
        for name, source in loader.progress().items():
            report(f"{name}: {source.tokens} tokens, {source.passes:.2f} passes")


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def corpus(text: str) -> tuple[str, float]:
    files, _, weight = text.rpartition("=")
    return files, float(weight)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("corpora", type=corpus, nargs="+", metavar="GLOB=WEIGHT")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name on the Hub, or a folder")
    parser.add_argument("--crash-at", type=int, metavar="STEP", help="kill a rank here, unless resuming")
    options = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this script with torchrun; --help gives the command")
    options.folder.mkdir(parents=True, exist_ok=True)

    dist.init_process_group("gloo")
    train(options)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
