"""One rank's process: it holds a loader and does to it what the soak says."""

import gc
import json
import os
import traceback
import warnings
from collections import deque
from pathlib import Path

import psutil
import torch
import torch.distributed as dist

from dataloader2 import (
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2.error import StateError
from loaderproof._probes.touches import wait_until
from loaderproof._remote.stacks import enable_stack_dumps
from tests.soak import pipes

LEAK_SECONDS = 10.0


def serve(connection, loader_class, sequence, ranks, index, store):
    os.setpgid(0, 0)
    enable_stack_dumps()
    warnings.simplefilter("ignore")
    torch.default_generator.manual_seed(os.getpid())  # ranks must agree on an order without this help
    if ranks > 1:
        dist.init_process_group("gloo", store.as_uri(), world_size=ranks, rank=index)
    rank = Rank(loader_class, sequence)
    while True:
        method, arguments = connection.recv()
        try:
            connection.send((getattr(rank, method)(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


def _holdings():
    process, maps = psutil.Process(), Path("/proc/self/maps")
    return {
        "processes": len(process.children()),
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "shared memory mappings": maps.read_text().count("/memfd:") if maps.exists() else 0,
    }


class Rank:
    def __init__(self, loader_class, sequence):
        self.loader_class, self.sequence = loader_class, sequence
        self.loader = self.iterator = None
        # Checked once more when they are let go, by when their memory may have been recycled.
        self.held = deque()
        self.before = _holdings()

    def service(self, layout):
        workers, count = layout.workers, layout.prefetch
        local = InProcessReadingService(count or 0)
        local = MultiProcessingReadingService(workers, "fork", count, count) if workers else local
        if layout.ranks == 1:
            return local
        return SequentialReadingService(DistributedReadingService(uneven=self.sequence.uneven), local)

    def build(self, layout):
        self.loader = self.loader_class(
            pipes.build(self.sequence.graph), reading_service=self.service(layout)
        )
        if self.sequence.seed is not None:
            self.loader.seed(self.sequence.seed)

    def restore(self, layout, states, with_graph):
        """Why the states were refused, if they were."""
        try:
            if with_graph:
                self.loader = self.loader_class.from_state(states, self.service(layout))
            else:
                self.build(layout)
                self.loader.load_state_dict(states)
        except StateError as refusal:
            return str(refusal)

    def save(self, with_graph):
        state = self.loader.state_dict(include_graph=with_graph)
        return state if with_graph else json.loads(json.dumps(state))

    def begin(self):
        self.iterator = iter(self.loader)

    def read(self, count):
        """The steps as (padded, [(id, draw)]), and what cut them short: "stop", a traceback, or None."""
        steps = []
        for _ in range(count):
            try:
                samples = pipes.samples(next(self.iterator))
            except StopIteration:
                return steps, "stop"
            except Exception:
                return steps, traceback.format_exc()
            steps.append((self.iterator.padded, [(int(each["id"]), int(each["draw"])) for each in samples]))
            self.held.append(samples)
            self.release(keeping=5)
        return steps, None

    def release(self, keeping):
        while len(self.held) > keeping:
            for sample in self.held.popleft():
                assert pipes.intact(sample, self.sequence.graph.array), f"sample {sample['id']} is corrupt"

    def seed(self, seed):
        self.loader.seed(seed)

    def limit(self, count):
        self.iterator.limit(count)

    def pause(self):
        self.loader._pause()

    def resume(self):
        self.iterator.resume()

    def shutdown(self):
        """What the process holds beyond what it had before its first loader, which is still referred to."""
        if self.loader is not None:
            self.loader.shutdown()
        self.release(keeping=0)
        leaks = {}

        def clean():
            leaks.clear()
            leaks.update(
                {name: more for name, n in _holdings().items() if (more := n - self.before[name]) > 0}
            )
            if leaks:
                gc.collect()
            return not leaks

        wait_until(clean, LEAK_SECONDS)
        return leaks
