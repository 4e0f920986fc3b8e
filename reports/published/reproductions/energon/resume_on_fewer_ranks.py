"""The states of three ranks are accepted by two, which then repeat samples of an endless stream too soon."""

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


def build(folder, rank, ranks):
    config = WorkerConfig(rank=rank, world_size=ranks, num_workers=0)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": True}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


def repeats_on(then):
    """A quarter of the data on three ranks, and most of the rest after the resume."""
    seen = []
    for rank in range(3):
        loader = build(folder, rank, 3)
        batches = iter(loader)
        seen += [number for batch in islice(batches, 4) for number in batch]
        if rank < then:
            resumed = build(folder, rank, then)
            resumed.restore_state_rank(loader.save_state_rank())
            seen += [number for batch in islice(resumed, 30 // then) for number in batch]
    return len(seen) - len(set(seen))


folder = write(192)
if (repeats := repeats_on(2)) > repeats_on(3):
    print(f"FAULT: resumed on 2 ranks instead of 3, {repeats} of the first 168 samples of 192 were repeats")
