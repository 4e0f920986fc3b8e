"""Train a classifier with DDP on images from tar shards.

    torchrun --standalone --nproc-per-node 2 examples/tar_images_ddp.py
    torchrun --standalone --nproc-per-node 2 examples/tar_images_ddp.py --shards data/ --classes 1000

A shard holds a NAME.jpg and a NAME.cls, the number of its class, for each sample. Without --shards, a few
are made up. Have several shards for each worker: ranks stop together when the first runs out.
"""

import argparse
import io
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2.datapipes.iter import FileLister

SIDE = 32


def decode(sample: dict) -> tuple[torch.Tensor, int]:
    image = Image.open(sample[".jpg"]).convert("RGB").resize((SIDE, SIDE))
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
    return pixels.flip(2) if torch.rand(()) < 0.5 else pixels, int(sample[".cls"].read())


def build_loader(shards: Path, workers: int) -> DataLoader2:
    # The names are shuffled alike everywhere and then split, so each shard is opened by one worker.
    names = FileLister(str(shards), "*.tar").shuffle().sharding_filter()
    samples = names.open_files("b").load_from_tar().webdataset().shuffle(buffer_size=1000)
    service = SequentialReadingService(DistributedReadingService(), MultiProcessingReadingService(workers))
    loader = DataLoader2(samples.map(decode).batch(16).collate(), reading_service=service)
    loader.seed(0)
    return loader


def train(loader: DataLoader2, classes: int, epochs: int) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(nn.Sequential(nn.AvgPool2d(8), nn.Flatten(), nn.Linear(48, classes)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(epochs):
        totals = torch.zeros(2, dtype=torch.float64)
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            totals += torch.tensor([len(labels), loss.item() * len(labels)])
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {totals[0]:.0f} images, loss {totals[1] / totals[0]:.3f}", flush=True)


def make_shards(folder: Path) -> Path:
    """8 shards of 32 noisy images, whose class is their brightest colour."""
    noise = np.random.default_rng(0)
    for shard in range(8):
        with tarfile.open(folder / f"{shard:04}.tar", "w") as archive:
            for number in range(32):
                pixels, jpeg = noise.integers(0, 128, (SIDE, SIDE, 3), np.uint8), io.BytesIO()
                pixels[..., number % 3] += 127
                Image.fromarray(pixels).save(jpeg, "JPEG")
                for kind, data in ("jpg", jpeg.getvalue()), ("cls", b"%d" % (number % 3)):
                    header = tarfile.TarInfo(f"{number:04}.{kind}")
                    header.size = len(data)
                    archive.addfile(header, io.BytesIO(data))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shards", type=Path, metavar="FOLDER", help="where the .tar files are")
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2, help="for each rank")
    arguments = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this script with torchrun; --help gives the command")

    dist.init_process_group("gloo")
    with tempfile.TemporaryDirectory() as scratch:
        shards = arguments.shards or make_shards(Path(scratch))  # each rank makes the same
        if len(list(shards.glob("*.tar"))) < dist.get_world_size():
            parser.error(f"{shards} must hold at least one .tar file for each rank")
        with build_loader(shards, arguments.workers) as loader:
            train(loader, arguments.classes, arguments.epochs)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
