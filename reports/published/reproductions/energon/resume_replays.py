"""With workers, a resume encodes every sample again since their last checkpoint, made once a minute."""

import multiprocessing
import tempfile
import time
from itertools import islice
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
    def encode_sample(self, sample):
        encoded.value += 1
        return sample

    @stateless
    def batch(self, samples):
        return [int(sample.text) for sample in samples]


def build(folder):
    config = WorkerConfig(rank=0, world_size=1, num_workers=1)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": True}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


folder, encoded = write(400), multiprocessing.Value("i")
loader = build(folder)
batches = iter(loader)
list(islice(batches, 90))
resumed = build(folder)
resumed.restore_state_rank(loader.save_state_rank())
time.sleep(1)  # until the first loader has filled its queue
encoded.value = 0
next(iter(resumed))
if encoded.value > 180:
    print(f"FAULT: to skip 360 samples and deliver 4, the resume encoded {encoded.value}")
