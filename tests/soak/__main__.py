"""`python -m tests.soak`: random sequences of use and abuse, each checked against a plain model."""

import argparse
import gc
import multiprocessing
import os
import pkgutil
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

# Before torch and NumPy are imported: a thread pool does not survive a fork. Ranks talk on loopback only.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"

from tests.soak.plan import generate
from tests.soak.run import play
from tests.soak.shrink import shrink

# Shrinking a hang waits out the patience each time that it succeeds.
_SHRINK_SECONDS = 300


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse():
    parser = argparse.ArgumentParser(
        "python -m tests.soak", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--sequences", type=positive, default=1000, help="how many to play")
    parser.add_argument("--seed", type=int, default=0, help="of the first sequence; the next has one more")
    parser.add_argument("--jobs", type=positive, default=2, help="how many to play at once")
    parser.add_argument("--patience", type=positive, default=60, help="seconds after which a step has hung")
    parser.add_argument("--loader", default="dataloader2:DataLoader2", help="the class on trial")
    options = parser.parse_args()
    try:
        return options, pkgutil.resolve_name(options.loader)
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"--loader must be an importable module:Class ({error})")


def report(seed, failure, player, loader):
    print(f"FAILED, seed {seed} ({failure.kind}): {failure.message}")
    print(f"Rerun: python -m tests.soak --sequences 1 --seed {seed} --loader {loader}", flush=True)
    whole, failures, deadline = generate(seed), {}, time.monotonic() + _SHRINK_SECONDS

    def still_fails(sequence):
        if time.monotonic() > deadline:
            return False
        found = failures[sequence] = player(sequence)[0]
        return found is not None and found.kind == failure.kind

    shortest = shrink(whole, still_fails)
    print(f"Shortest sequence found, {len(shortest.steps)} of {len(whole.steps)} steps:\n  {shortest}")
    print(f"  {failures.get(shortest, failure).message}")


def main():
    options, loader_class = parse()
    player = partial(play, loader_class, patience=options.patience)
    seeds, tally, started = range(options.seed, options.seed + options.sequences), Counter(), time.monotonic()
    gc.freeze()  # or each forked process copies torch's pages at its first collection
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("fork")) as pool:
        for done, (failure, counts) in enumerate(pool.map(player, map(generate, seeds)), 1):
            if failure is not None:
                pool.shutdown(cancel_futures=True)
                report(seeds[done - 1], failure, player, options.loader)
                return 1
            tally += counts
            if done % 100 == 0:
                print(f"{done} of {len(seeds)}", flush=True)
    print(f"{len(seeds):,} sequences passed in {time.monotonic() - started:.0f} s.")
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(tally.items())))
    return 0


if __name__ == "__main__":
    sys.exit(main())
