"""Build a recipe's virtual environment. It counts only once the link `ready` points at it."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout

from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.environments.cache import cache_folder, unusable_cache
from loaderproof._harness.environments.recipe import Recipe, site_folders

_REASON_LINES = 15


class InstallError(AdapterError):
    """A sentence, and below it pip's own words."""


class Environment:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        label = re.match(r"[\w-]{0,40}", os.path.basename(recipe.everything[0]))
        self.folder = cache_folder() / "environments" / f"{label[0] if label else ''}-{recipe.key}"

    @property
    def home(self) -> Path | None:
        """Where it lies, if it is ready."""
        home = self.folder / "ready"
        return home.resolve() if os.path.exists(python_of(home)) else None

    def build(self, say: Callable[[str], None]) -> Path:
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            lock = FileLock(f"{self.folder}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                say("Waiting for another run that is installing the same.")
                lock.acquire()
            try:
                return self.home or self._build_afresh()
            finally:
                lock.release()
        except OSError as error:
            raise unusable_cache(error) from None

    def _build_afresh(self) -> Path:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(exist_ok=True)
        # A new name each time, since the pip of a run that was killed may still be writing to the old one.
        home = Path(tempfile.mkdtemp(prefix="venv-", dir=self.folder))
        try:
            self._install(home)
            (self.folder / "ready").symlink_to(home.name)
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise
        return home

    def _install(self, home: Path) -> None:
        recipe = self.recipe
        borrows_pip = not recipe.own_torch and find_spec("pip") is not None
        self._run([sys.executable, "-P", "-m", "venv", *["--without-pip"] * borrows_pip, str(home)])
        if not recipe.own_torch:
            # Behind the environment's own packages on the path; pip sees them, and leaves them alone.
            lines = [f"import site; site.addsitedir({folder!a})\n" for folder in site_folders()]
            (packages_of(home) / "zz_borrowed.pth").write_text("".join(lines))
        pip = [
            str(python_of(home)),
            "-P",
            "-m",
            "pip",
            "install",
            "--no-input",
            "--disable-pip-version-check",
        ]
        if torch := recipe.borrowed_torch:
            (home / "constraints.txt").write_text(f"torch=={torch}\n")
            pip += ["--constraint", str(home / "constraints.txt")]
        if recipe.requires:
            self._run([*pip, *_arguments(recipe.requires)])
        if recipe.no_deps:
            self._run([*pip, "--no-deps", *_arguments(recipe.no_deps)])

    def _run(self, command: list[str]) -> None:
        # These would have pip install elsewhere, or count on packages that a later run lacks.
        misleading = {"PYTHONPATH", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON"}
        env = {name: value for name, value in os.environ.items() if name not in misleading}
        with (
            tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as scratch,
            subprocess.Popen(
                command,
                env={**env, "PIP_USER": "0", "TMPDIR": scratch},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                process_group=0,
            ) as process,
        ):
            try:
                output = process.communicate()[0]
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
        if process.returncode:
            raise InstallError(f"Cannot install {' '.join(self.recipe.everything)}:\n{_reason(output)}")


def python_of(home: Path) -> Path:
    return home / "bin" / "python"


def packages_of(home: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))


def _arguments(requirements: Sequence[str]) -> list[str]:
    local = {each for each in requirements if os.path.isabs(each) and os.path.isdir(each)}
    return [f"--editable={each}" if each in local else each for each in requirements]


def _reason(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip()]
    first = next((at for at, line in enumerate(lines) if line.strip().lower().startswith("error")), 0)
    return "\n".join(f"    {line[:400]}" for line in lines[first:][-_REASON_LINES:])
