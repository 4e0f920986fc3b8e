"""The data is divided among all workers of the job, so samples that divide over the ranks may not."""

import tempfile
from pathlib import Path

import webdataset as wds
from megatron.energon import TaskEncoder, WorkerConfig, get_savable_loader, get_train_dataset, stateless
from megatron.energon.flavors import BaseWebdatasetFactory


def write(size):
    folder, names = Path(tempfile.mkdtemp()), [f"{shard}.tar" for shard in range(size // 4)]
    for shard, name in enumerate(names):
        with wds.TarWriter(str(folder / name)) as writer:
            for number in range(4 * shard, 4 * shard + 4):
                writer.write({"__key__": str(number), "txt": str(number)})
    BaseWebdatasetFactory.prepare_dataset(folder, names, split_parts_ratio=[("train", 1)], workers=1)
    (folder / ".nv-meta" / "dataset.yaml").write_text(
        "sample_type: {__module__: megatron.energon, __class__: TextSample}\nfield_map: {text: txt}"
    )
    return folder


class Numbers(TaskEncoder):
    @stateless
    def batch(self, samples):
        return [int(sample.text) for sample in samples]


def build(folder, rank):
    config = WorkerConfig(rank=rank, world_size=3, num_workers=3)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": False}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


folder = write(24)
if len(set(sizes := [sum(map(len, build(folder, rank))) for rank in range(3)])) > 1:
    print(f"FAULT: of 24 samples, three ranks with three workers each got {sizes}")
