"""Train with DDP, lose a rank in mid-epoch, restart, and end with the weights of an uninterrupted run.

    export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # or gloo may dial the dead rank's port after the restart
    torchrun --standalone --nproc-per-node 2 examples/elastic_ddp.py calm/
    torchrun --standalone --nproc-per-node 2 --max-restarts 3 examples/elastic_ddp.py rough/ --crash-at 27

Both print the same digest of the weights.
"""

import argparse
import hashlib
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2.datapipes.iter import IterableWrapper

EPOCHS = 3
SAMPLES = 512
SAVE_EVERY = 5


def load_sample(index: int) -> tuple[torch.Tensor, torch.Tensor]:
    point = torch.tensor([index / SAMPLES, index % 7 / 7])
    # A random augmentation: the loader seeds it, and repeats it after a resume.
    return point + 0.01 * torch.randn(2), point.sum().sin().reshape(1)


def build_loader() -> DataLoader2[list[torch.Tensor]]:
    pipe = IterableWrapper(range(SAMPLES)).shuffle().sharding_filter().map(load_sample).batch(16).collate()
    service = SequentialReadingService(DistributedReadingService(), MultiProcessingReadingService(2))
    loader: DataLoader2[list[torch.Tensor]] = DataLoader2(pipe, reading_service=service, include_graph=False)
    loader.seed(0)
    return loader


def train(folder: Path, crash_at: int | None) -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    checkpoint, first_epoch, step = folder / "checkpoint.pt", 0, 0

    with build_loader() as loader:
        parts = {"model": model, "optimizer": optimizer, "loader": loader}
        if checkpoint.exists():
            saved = torch.load(checkpoint, weights_only=True)
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            first_epoch, step = saved["epoch"], saved["step"]
            report(f"resuming after step {step}, in epoch {first_epoch}")

        parallel = DistributedDataParallel(model)
        for epoch in range(first_epoch, EPOCHS):
            for points, targets in loader:  # after a resume, the first pass is the rest of that epoch
                optimizer.zero_grad()
                nn.functional.mse_loss(parallel(points), targets).backward()
                optimizer.step()
                step += 1
                # The ranks keep step, so rank 0's state serves them all.
                if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
                    states = {name: part.state_dict() for name, part in parts.items()}
                    torch.save({**states, "epoch": epoch, "step": step}, folder / "checkpoint.part")
                    (folder / "checkpoint.part").replace(checkpoint)
                if step == crash_at and dist.get_rank() == 1:
                    crash_once(folder)
    return model


def crash_once(folder: Path) -> None:
    if not (folder / "crashed").exists():
        (folder / "crashed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
    parser.add_argument("--crash-at", type=int, metavar="STEP", help="kill rank 1 after this step, once")
    arguments = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this script with torchrun; --help gives the command")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    dist.init_process_group("gloo")
    weights = nn.utils.parameters_to_vector(train(arguments.folder, arguments.crash_at).parameters())
    report(f"weights: {hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest()}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
