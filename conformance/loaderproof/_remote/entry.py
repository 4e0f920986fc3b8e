"""`serve FD SPEC [MODULE...]` starts the server; `rank FOLDER` is what torchrun starts."""

import os
import sys
from pathlib import Path

from loaderproof._remote.stacks import enable_stack_dumps

if __name__ == "__main__":
    if sys.argv[1] == "serve":
        from loaderproof._adapters import BUILT_IN
        from loaderproof._remote.cluster.network import isolate

        on_ray = sys.argv[3] in BUILT_IN and BUILT_IN[sys.argv[3]].on_ray
        refusal = isolate() if on_ray else None  # before any import starts a thread

        from loaderproof._remote.server import serve

        serve(int(sys.argv[2]), sys.argv[3], sys.argv[4:], on_ray, refusal)
    else:
        enable_stack_dumps()
        from loaderproof._remote.launchers import run_fresh_rank

        run_fresh_rank(int(os.environ["RANK"]), Path(sys.argv[2]))
else:
    # A spawned worker imports its parent's main module.
    enable_stack_dumps()
    if "LOADERPROOF_SAMPLES" in os.environ:
        from loaderproof._remote.profile.sampler import sample_spawned_worker

        sample_spawned_worker()
