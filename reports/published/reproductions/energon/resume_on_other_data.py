"""A state is accepted after the data has grown by a file, and the resume then repeats or loses samples."""

import tempfile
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
    def batch(self, samples):
        return [int(sample.text) for sample in samples]


def build(folder):
    config = WorkerConfig(rank=0, world_size=1, num_workers=2)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": False}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


def epoch(then):
    loader, resumed = build(small), build(then)
    batches = iter(loader)
    seen = [number for batch in islice(batches, 3) for number in batch]
    resumed.restore_state_rank(loader.save_state_rank())
    return sorted(seen + [number for batch in resumed for number in batch])


small, large = write(48), write(52)
unchanged, changed = epoch(small), epoch(large)
if changed not in (unchanged, list(range(48)), list(range(52))):
    print(f"FAULT: with no error, {len(changed)} samples came, of which {len(set(changed))} were distinct")
