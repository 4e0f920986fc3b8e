"""Each guide is followed from top to bottom in an empty folder, and its commands print what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.manual import GUIDES, fenced

# What this prints depends on the machine, so only its words are compared.
TIMED = "loaderproof bench"
LOOPBACK = {
    "PET_RDZV_BACKEND": "c10d",
    "PET_RDZV_ENDPOINT": "127.0.0.1:0",
    "PET_LOCAL_ADDR": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


def apply_diff(diff, folder):
    header, _, hunks = diff.partition("\n")
    path = folder / header.removeprefix("--- ")
    for hunk in hunks.split("@@\n"):
        lines = hunk.splitlines()
        old, new = ("".join(f"{line[1:]}\n" for line in lines if line[:1] != sign) for sign in "+-")
        assert path.read_text().count(old) == 1, hunk
        path.write_text(path.read_text().replace(old, new))


def commands(guide, folder):
    """Each command with the lines shown for it, once the files before it have been written."""
    for language, text in fenced(guide):
        if language == "python":
            (folder / text.partition("\n")[0].removeprefix("# ")).write_text(text)
        elif language == "diff":
            apply_diff(text, folder)
        elif language == "console":
            for session in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, *shown = session.splitlines()
                yield command, shown


def run(command, folder, last_code):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env |= {**LOOPBACK, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}", "COLUMNS": "120"}
    script = f"(exit {last_code}); {command}"
    return subprocess.run(
        script, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=1800
    )


def missing_lines(command, shown, printed):
    """Those that are not printed in this order. "..." stands for any lines, or for a part of one."""

    def plain(line):
        return " ".join(re.findall("[a-z]{3,}|[.]{3}", line) if command.startswith(TIMED) else line.split())

    rest = map(plain, printed.splitlines())
    patterns = [(line, ".*".join(map(re.escape, plain(line).split("...")))) for line in shown]
    return [
        line
        for line, pattern in patterns
        if pattern not in ("", ".*") and not any(re.fullmatch(pattern, each) for each in rest)
    ]


@pytest.mark.parametrize("guide", GUIDES)
def test_edits_apply_and_files_compile(guide, tmp_path):
    assert list(commands(guide, tmp_path))
    for path in tmp_path.glob("*.py"):
        compile(path.read_text(), path, "exec")


@pytest.mark.exhaustive
@pytest.mark.parametrize("guide", GUIDES)
def test_commands_print_what_the_guide_shows(guide, tmp_path):
    code = 0
    for command, shown in commands(guide, tmp_path):
        assert code == 0 or command == "echo $?", f"the guide hides exit code {code} before {command}"
        done = run(command, tmp_path, code)
        assert missing_lines(command, shown, done.stdout) == [], done.stdout + done.stderr
        code = done.returncode
    assert code == 0
