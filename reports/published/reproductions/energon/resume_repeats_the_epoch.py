"""With repeat=False, a resumed loader runs on into the next epoch, which also shifts the later ones."""

import tempfile
from pathlib import Path

import webdataset as wds
from megatron.energon import TaskEncoder, WorkerConfig, get_savable_loader, get_train_dataset, stateless
from megatron.energon.flavors import BaseWebdatasetFactory

folder = Path(tempfile.mkdtemp())
with wds.TarWriter(str(folder / "0.tar")) as writer:
    for number in range(24):
        writer.write({"__key__": str(number), "txt": str(number)})
BaseWebdatasetFactory.prepare_dataset(folder, ["0.tar"], split_parts_ratio=[("train", 1)], workers=1)
(folder / ".nv-meta" / "dataset.yaml").write_text(
    "sample_type: {__module__: megatron.energon, __class__: TextSample}\nfield_map: {text: txt}"
)


class Numbers(TaskEncoder):
    @stateless
    def batch(self, samples):
        return [int(sample.text) for sample in samples]


def build(workers, rank=0, ranks=1, seed=0):
    config = WorkerConfig(rank=rank, world_size=ranks, num_workers=workers, seed_offset=seed)
    shuffling = {"shuffle_buffer_size": 100, "max_samples_per_sequence": 100}
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": False}
    return get_savable_loader(get_train_dataset(folder, **shuffling, **options))


for workers in (0, 2):
    for earlier_epochs in (0, 1):
        loader = build(workers)
        for _ in range(earlier_epochs):
            list(loader)
        batches = iter(loader)
        seen = [number for _ in range(3) for number in next(batches)]
        resumed = build(workers)
        resumed.restore_state_rank(loader.save_state_rank())
        if len(rest := [number for batch in resumed for number in batch]) != 24 - len(seen):
            where = f"in epoch {earlier_epochs} with {workers} workers"
            print(f"FAULT: resumed {where}, {len(rest)} samples came where {24 - len(seen)} were left")
