"""The stream depends on the number of workers, and a state does not resume on more ranks."""

import tempfile
from itertools import islice
from pathlib import Path

import webdataset as wds
from megatron.energon import TaskEncoder, WorkerConfig, get_savable_loader, get_train_dataset, stateless
from megatron.energon.flavors import BaseWebdatasetFactory

folder, names = Path(tempfile.mkdtemp()), [f"{shard}.tar" for shard in range(12)]
for shard, name in enumerate(names):
    with wds.TarWriter(str(folder / name)) as writer:
        for number in range(8 * shard, 8 * shard + 8):
            writer.write({"__key__": str(number), "txt": str(number)})
BaseWebdatasetFactory.prepare_dataset(folder, names, split_parts_ratio=[("train", 1)], workers=1)
(folder / ".nv-meta" / "dataset.yaml").write_text(
    "sample_type: {__module__: megatron.energon, __class__: TextSample}\nfield_map: {text: txt}"
)


class Numbers(TaskEncoder):
    @stateless
    def batch(self, samples):
        return [int(sample.text) for sample in samples]


def build(workers=0, rank=0, ranks=1):
    config = WorkerConfig(rank=rank, world_size=ranks, num_workers=workers)
    options = {"worker_config": config, "batch_size": 4, "task_encoder": Numbers(), "repeat": False}
    return get_savable_loader(
        get_train_dataset(folder, shuffle_buffer_size=4, max_samples_per_sequence=100, **options)
    )


if (one := next(iter(build(1)))) != (three := next(iter(build(3)))):
    print(f"FAULT: the first batch begins with {int(one[0])} for one worker and {int(three[0])} for three")
old, new = build(rank=1, ranks=2), build(rank=1, ranks=3)
batches = iter(old)
list(islice(batches, 2))
try:
    new.restore_state_rank(old.save_state_rank())
    list(new)
except IndexError as error:
    print(f"FAULT: resumed on 3 ranks instead of 2, it raised {error!r}")
