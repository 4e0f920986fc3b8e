"""A Zephon pipeline over JSON Lines files, iterated directly as its docs recommend.

Zephon has passes over the data but no epochs, so each epoch is a pipeline with a seed of its own.
It does not fork. Asked for fork, the workers are its threads; otherwise they are its processes.
Spawned workers import this module, so it leaves torch alone.
"""

import json
import math
import os
import random
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from zephon import Dataset, Pipeline, StaticMixtureWorkSource

from loaderproof._adapters.corpora import write_json_lines
from loaderproof._adapters.files import contents, file_sizes
from loaderproof._adapters.states import RESIZING, RESUMING
from loaderproof._adapters.zephon_packing import packed_pipeline, stack_rows
from loaderproof._contract import Adapter, Promises, Setup, Unsupported

DOCS = "https://datologyai.github.io/zephon"
_CHECKPOINTS = f"{DOCS}/pipelines/checkpointing_and_resuming.html"
_DISTRIBUTED = f"{DOCS}/pipelines/distributed_training.html"
_LANES = 6  # Planned for elasticity, as its docs advise: any world size that divides this.


def lanes_of(setup: Setup) -> int:
    """One rank that reads in order has one lane, since lanes take turns by whole batches."""
    ranks = setup.world_size or 1
    return _LANES if _LANES % ranks == 0 and (ranks > 1 or setup.shuffle or setup.any_layout) else ranks


def chunk_size(samples: int) -> int:
    """Ranks get whole chunks, and the default of 16,384 samples is meant for far more data."""
    return math.gcd(16_384, samples // 8) if samples % 8 == 0 else 1


class Load:
    """A transform that returns None drops the sample, which is how Zephon filters."""

    def __init__(self, setup: Setup) -> None:
        self.transform, self.filter = setup.transform, setup.filter

    def __call__(self, sample: Any) -> Any:
        return self.transform(sample) if self.filter is None or self.filter(sample) else None


class ZephonReader:
    def __init__(self, setup: Setup, state: Any) -> None:
        self.setup, self.pending = setup, state
        self.lanes = state["world"]["canonical_replicas"] if state else lanes_of(setup)
        self.pipeline: Any = None
        self.items: Any = None

    def samples(self, number: int) -> Any:
        setup = self.setup
        work = StaticMixtureWorkSource(
            [Dataset.from_path("samples", str(setup.workdir / "samples"))],
            {"samples": 1.0},
            chunk_size=chunk_size(len(setup.source)),
            seed=random.Random(f"{setup.seed or 0} {number}").getrandbits(31),
            shuffle_shards=setup.shuffle,
            shuffle_block_size="auto" if setup.shuffle else None,
            exhausted_policy="repeat" if setup.endless else "redistribute",
            lane_assignment="modulo",
        )
        # Each operator has workers of its own, and four processes that only fetch take long to start.
        pipeline = Pipeline(work).fetch_parallelism(1) if in_processes(setup) else Pipeline(work)
        pipeline = pipeline.map_transform(Load(setup), parallelism=max(setup.workers, 1))
        if setup.batch_size and not setup.any_layout:
            pipeline = pipeline.batch(setup.batch_size, drop_last=setup.drop_last)
        return pipeline

    def build(self, number: int) -> Any:
        setup = self.setup
        pipeline = packed_pipeline(setup) if setup.packing else self.samples(number)
        return pipeline.options(
            runner="inline" if not setup.workers else "process" if in_processes(setup) else "threads",
            mp_context=get_context(setup.start_method if in_processes(setup) else "spawn"),
            world_size=int(os.environ.get("WORLD_SIZE", "1")),
            global_rank=int(os.environ.get("RANK", "0")),
            dp_degree=setup.world_size,
            dp_group_id=setup.rank,
            canonical_replicas=self.lanes,
            mapping_strategy="interleaved",
            aggregate_dir=str(setup.workdir / "checkpoints"),
            run_id=f"{_job_name()}-{number}",
        )

    def epoch(self, number: int) -> Iterator[Any]:
        self.close()
        if self.pipeline is None or self.items is not None:
            self.pipeline = self.build(number)
        if self.pending is not None:
            self.pipeline.restore(self.pending)
            self.pending = None
        self.items = items = iter(self.pipeline)
        if self.setup.packing:
            return map(stack_rows, items)
        if not (size := self.setup.batch_size):
            return (record.payload for record in items)
        if self.setup.any_layout:
            # Its rule for equal global batches: a step accumulates microbatches, here of one sample.
            return iter(lambda: [record.payload for record in islice(items, size)], [])
        return ([record.payload for record in batch.records] for batch in items)

    def state(self) -> Any:
        if self.pending is not None:
            return self.pending
        self.pipeline = self.pipeline or self.build(0)
        return self.pipeline.checkpoint()

    def close(self) -> None:
        if self.items is not None:
            self.items.close()


def in_processes(setup: Setup) -> bool:
    return setup.start_method != "fork"


def _job_name() -> str:
    """The same on all ranks, and another in each start of a job."""
    return "-".join(os.environ.get(name, "0") for name in ("MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"))


class Zephon(Adapter):
    name = "zephon"
    version = version("zephon")
    concurrent_runs = True

    def promises(self, setup: Setup) -> Promises:
        if not len(setup.source):
            raise Unsupported("there is no dataset without a file of samples")
        return Promises(
            features={"filter", "drop_last", "evaluation", "endless", "any_layout", "file_sizes", "mesh"}
            | {"packing", "token_shares"},
            shuffle_buffer=8 * max(file_sizes(setup)),  # the block size "auto"
            short_batches=lanes_of(setup),
            worker_kind="process" if in_processes(setup) else "thread",
            resume_after_end="nothing",
            collective_state=True,
            # Once its retries are used up, it was seen to wait up to 31 s for its workers before it raises.
            idle_seconds=35 if in_processes(setup) else 0,
            guarantees={
                **dict.fromkeys((*RESUMING, *RESIZING, "ELASTIC-07", "PACK-04", "PACK-06"), _CHECKPOINTS),
                **dict.fromkeys(
                    ("SEED-01", "SEED-09", "PACK-08"), f"{DOCS}/pipelines/how_pipelines_run.html"
                ),
                "SHARD-01": _DISTRIBUTED,
            },
            limits={
                # A transform must be deterministic, and the data the same; ranks may run out unequally.
                **dict.fromkeys(
                    ("SEED-04", "SEED-10", "SEED-12", "SEED-13", "MESH-03", "MESH-04"), _CHECKPOINTS
                ),
                **dict.fromkeys(("CKPT-06", "CKPT-07"), _CHECKPOINTS),
                **dict.fromkeys(("SHARD-03", "SHARD-04", "MESH-02"), _DISTRIBUTED),
            },
        )

    def prepare(self, setup: Setup) -> None:
        if setup.packing:
            write_json_lines(setup)
            return
        (folder := setup.workdir / "samples").mkdir()
        for path, samples in contents(setup):
            (folder / f"{Path(path).name}.jsonl").write_text("".join(f"{json.dumps(s)}\n" for s in samples))

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> ZephonReader:
        return ZephonReader(setup, None if states is None else states[0])
