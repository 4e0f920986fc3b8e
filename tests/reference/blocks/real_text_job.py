"""One start of the job in test_real_text.py: real_text_job.py START [STEPS], under torchrun."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch.distributed as dist
from tokenizers import Tokenizer

from examples.pretrain import make_loader

WEIGHTS = {"code/*.jsonl.gz": 0.5, "reference/*.parquet": 0.3, "manual/*.tar": 0.2}
TOKENIZER = Tokenizer.from_pretrained("openai-community/gpt2")


def tokenize(row):
    return [*TOKENIZER.encode(row["text"]).ids, 50256]


def main(start, steps=None):
    dist.init_process_group("gloo")
    rank, state, pieces = dist.get_rank(), Path(f"state-{start - 1}.json"), []
    with make_loader(
        WEIGHTS, tokenize, length=1024, batch_size=4, num_workers=1, seed=0, endless=False
    ) as loader:
        if start:
            loader.load_state_dict(json.loads(state.read_text()))
        for batch in islice(loader, steps):
            bounds = batch["cu_seq_lens_q"][1:-1].tolist()
            pieces += [piece.tolist() for piece in batch["input_ids"].ravel().tensor_split(bounds)]
        if rank == 0:
            Path(f"state-{start}.json").write_text(json.dumps(loader.state_dict()))
            Path("dropped.json").write_text(str(sum(s.dropped_tokens for s in loader.progress().values())))
    Path(f"pieces-{start}-{rank}.json").write_text(json.dumps(pieces))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
