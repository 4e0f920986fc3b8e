"""Without workers, each loader that is dropped in mid-epoch leaves a thread behind."""

import gc
import tempfile
import threading
import time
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


def build(folder):
    config = WorkerConfig(rank=0, world_size=1, num_workers=0)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": False}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


folder = write(48)
before = threading.active_count()
for _ in range(3):
    next(iter(build(folder)))
    gc.collect()
time.sleep(3)
if (left := threading.active_count() - before) >= 3:
    print(f"FAULT: three loaders left {left} threads, such as {threading.enumerate()[-1].name}")
