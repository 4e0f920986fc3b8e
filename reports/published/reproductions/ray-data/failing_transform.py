"""A transform's exception loses its type, and a sample that kills its worker is retried without end."""

import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import ray

DEATHS = 6  # twice the default of Ray's other tasks; Ray Data sets max_retries=-1


def read(transform):
    (split,) = ray.data.range(1).map(transform).streaming_split(1)
    return list(split.iter_rows())


def corrupt(row):
    raise KeyError("a corrupt sample")


if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    found = []
    try:
        read(corrupt)
    except KeyError:
        pass
    except Exception as error:
        found.append(f"a transform raised KeyError, and the consumer got {type(error).__name__}")

    log = Path(tempfile.mkdtemp()) / "deaths"
    log.touch()

    def die(row):
        with log.open("a") as file:
            file.write(".")
        os.kill(os.getpid(), signal.SIGKILL)

    (consumer := threading.Thread(target=read, args=(die,), daemon=True)).start()
    while consumer.is_alive() and log.stat().st_size < DEATHS:
        time.sleep(0.1)
    if consumer.is_alive():
        found.append(f"one sample has killed {DEATHS} workers, and the consumer still waits")
    if found:
        print("FAULT:", "; ".join(found), flush=True)
    os._exit(0)
