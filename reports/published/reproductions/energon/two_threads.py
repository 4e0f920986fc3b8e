"""Without workers, two loaders cannot run on two threads, since the active worker is a global."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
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


def encode_sample(self, sample):
    time.sleep(0.05)
    return sample


Numbers.encode_sample = stateless(encode_sample)
with ThreadPoolExecutor(2) as pool:
    errors = [future.exception() for future in [pool.submit(list, build(0)) for _ in range(2)]]
if any(errors):
    print(f"FAULT: two loaders on two threads raised {errors}")
