"""How `loaderproof` starts the benchmarks: `list`, or `run` with a plan as one line of JSON on stdin."""

import json
import os
import signal
import sys
import threading
import traceback


def _interrupt_when_stdin_closes() -> None:
    """The command holds stdin open, so this sees its Ctrl-C and its death alike."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def main(verb: str) -> int:
    if verb == "list":
        from loaderproof_bench._workloads.lookup import BUILT_IN

        print(json.dumps({name: workload.description for name, workload in BUILT_IN.items()}))
        return 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
    try:
        line = sys.stdin.readline()
        threading.Thread(target=_interrupt_when_stdin_closes, daemon=True).start()
        from loaderproof_bench._command import run
        from loaderproof_bench._measure.plan import Plan

        return run(Plan.model_validate_json(line))
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        print(f"The benchmarks cannot go on: {error}.", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    return 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
