"""One rank's process: it holds a loader and does to it what the soak says."""

import contextlib
import gc
import json
import os
import sys
import traceback
import warnings
from collections import deque
from pathlib import Path

import numpy as np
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
from tests.reference.ctrl_c import Interrupter
from tests.soak import blocks, pipes
from tests.soak.plan import BlockGraph

LEAK_SECONDS = 10.0


def serve(connection, loader_class, sequence, layout, index, store):
    os.setpgid(0, 0)
    enable_stack_dumps()
    warnings.simplefilter("ignore")
    torch.default_generator.manual_seed(os.getpid())  # ranks must agree on an order without this help
    group, size, replicas = None, layout.processes, layout.replicas
    if size > 1:
        dist.init_process_group("gloo", store.as_uri(), world_size=size, rank=index)
    if replicas > 1:
        groups = [dist.new_group(list(range(first, size, replicas))) for first in range(replicas)]
        group = groups[index % replicas]
    if isinstance(sequence.graph, BlockGraph):
        blocks.write_file(sequence.graph)
    rank = Rank(loader_class, sequence, group)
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
    def __init__(self, loader_class, sequence, group):
        self.loader_class, self.sequence, self.group = loader_class, sequence, group
        self.loader = self.iterator = self.interrupter = None
        self.kept, self.children, self.interrupts = [], [], 0
        # Checked once more when they are let go, by when their memory may have been recycled.
        self.held = deque()
        self.before = _holdings()

    def service(self, layout):
        workers, count = layout.workers, layout.prefetch
        local = InProcessReadingService(count or 0)
        local = MultiProcessingReadingService(workers, "fork", count, count) if workers else local
        if layout.processes == 1:
            return local
        ranks = DistributedReadingService(uneven=self.sequence.uneven, process_group=self.group)
        return SequentialReadingService(ranks, local)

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
                samples = pipes.samples(self.next())
            except StopIteration:
                return steps, "stop"
            except Exception:
                return steps, traceback.format_exc()
            steps.append((self.iterator.padded, [(int(each["id"]), int(each["draw"])) for each in samples]))
            self.held.append(samples)
            self.release(keeping=5)
        return steps, None

    def next(self):
        """After Ctrl-C, the loop asks again."""
        if self.interrupter is not None:
            try:
                sys.settrace(self.interrupter)
                return next(self.iterator)
            except KeyboardInterrupt:
                self.interrupter, self.interrupts = None, self.interrupts + 1
            finally:
                sys.settrace(None)
        return next(self.iterator)

    def plan_interrupt(self, *where):
        """Returns how many have come since the last call."""
        self.interrupter = Interrupter(*where) if where else None
        count, self.interrupts = self.interrupts, 0
        return count

    def keep(self, share):
        """Until the loader is gone, keep mere views of the latest batches."""
        for sample in (sample for samples in self.held for sample in samples if "array" in sample):
            self.kept.append({"id": int(sample["id"]), "array": np.asarray(sample["array"])[:]})
            if share:
                torch.as_tensor(sample["array"]).share_memory_()

    def fork(self):
        """Leave the latest batches to a child, which looks at them only after the loader is gone."""
        told, tell = os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(tell)
                os.read(told, 1)
                self.release(keeping=0)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(told)
        self.children.append((pid, tell))
        self.release(keeping=0)

    def end_children(self):
        while self.children:
            pid, tell = self.children.pop()
            with contextlib.suppress(BrokenPipeError):  # the soak has killed it
                os.write(tell, b"!")
            os.close(tell)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) <= 0, "a child's batch is corrupt"

    def set_epoch(self, epoch):
        self.loader.set_epoch(epoch)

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
        self.end_children()
        self.held.append(self.kept)
        self.kept = []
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
