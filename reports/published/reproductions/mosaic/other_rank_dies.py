"""When one rank is killed, the others wait for it in the next epoch instead of raising."""

import multiprocessing
import os
import signal
import tempfile

import torch.distributed as dist
from streaming import MDSWriter, StreamingDataLoader, StreamingDataset


def hung(*_):
    print("FAULT: 40 s after rank 1 was killed, rank 0 had neither ended nor raised", flush=True)
    os._exit(1)


def rank_main(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    dist.init_process_group("gloo", f"file://{store}/store", rank=rank, world_size=2)
    loader = StreamingDataLoader(StreamingDataset(local=folder, batch_size=1))
    signal.signal(signal.SIGALRM, hung)
    for _ in range(2):
        for step, _ in enumerate(loader):
            if step == 2:
                signal.alarm(40)
                if rank == 1:
                    os.kill(os.getpid(), signal.SIGKILL)


folder, store = tempfile.mkdtemp(), tempfile.mkdtemp()
with MDSWriter(out=folder, columns={"id": "int"}) as writer:
    for number in range(24):
        writer.write({"id": number})
ranks = [multiprocessing.get_context("fork").Process(target=rank_main, args=(rank,)) for rank in range(2)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
