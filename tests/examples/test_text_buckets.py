import re
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "text_buckets.py"


def test_buckets_keep_every_line_and_save_most_of_the_padding(tmp_path):
    command = [sys.executable, shutil.copy(EXAMPLE, tmp_path)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    padding = dict(re.findall(r"(\w+): 2000 lines in \d+ batches, (\d+)% padding", done.stdout))
    assert list(padding) == ["batch", "bucketbatch", "max_token_bucketize"], done.stdout
    plain, *bucketed = map(int, padding.values())
    assert max(bucketed) < plain / 4
