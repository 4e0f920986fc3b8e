"""Workers outlive a main process that is terminated."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import grain

if __name__ == "__main__" and sys.argv[1:]:
    samples = iter(
        grain.MapDataset.range(1000).to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(2))
    )
    next(samples), next(samples)
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    os.kill(os.getpid(), signal.SIGTERM)
elif __name__ == "__main__":
    trainer = subprocess.Popen([sys.executable, __file__, "train"], stdout=subprocess.PIPE)
    workers = [int(pid) for pid in trainer.stdout.readline().split()]
    trainer.wait()
    time.sleep(20)
    states = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, workers))], stdout=subprocess.PIPE)
    if alive := [state for state in states.stdout.split() if not state.startswith(b"Z")]:
        print(f"FAULT: {len(alive)} workers were alive 20 s after their main process had ended")
        for pid in workers:
            os.kill(pid, signal.SIGKILL)
