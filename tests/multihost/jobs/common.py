"""A job's first argument is the folder that all hosts see."""

import json
import sys
import time
from pathlib import Path

SHARED = Path(sys.argv[1])


def publish(name, value):
    (SHARED / f"{name}.part").write_text(json.dumps(value))
    (SHARED / f"{name}.part").rename(SHARED / name)


def wait_for(name):
    while not (SHARED / name).exists():
        time.sleep(0.05)
    return json.loads((SHARED / name).read_text())
