"""Real environments and the real pip, on wheels that the tests make."""

import os
import signal
import subprocess
import sys
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import psutil
import pytest

from loaderproof._adapters import BUILT_IN, BuiltIn
from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.environments import Availability, availability, resolve_target
from loaderproof._harness.environments.naming import split_name
from loaderproof._harness.environments.recipe import Recipe


@pytest.fixture
def wheel(user, monkeypatch):
    index = user.folder / "wheels"
    index.mkdir()
    for name, value in (("PIP_NO_INDEX", "1"), ("PIP_FIND_LINKS", str(index))):
        user.env[name] = value
    for name in ("PIP_NO_INDEX", "PIP_FIND_LINKS", "LOADERPROOF_CACHE"):
        monkeypatch.setenv(name, user.env[name])

    def make(name, release, *needs):
        info = f"{name}-{release}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {release}"]
        with zipfile.ZipFile(path := index / f"{name}-{release}-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{name}.py", f"RELEASE = {release!r}")
            archive.writestr(f"{info}/METADATA", "\n".join([*lines, *(f"Requires-Dist: {n}" for n in needs)]))
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any")
            archive.writestr(f"{info}/RECORD", "")
        return str(path)

    return make


def ask(target, script):
    command = [target.python, "-P", "-c", f"from importlib.metadata import *\nimport os\n{script}"]
    return subprocess.run(
        command, env=target.environ(), text=True, capture_output=True, check=True
    ).stdout.split()


def environments(user):
    return [path for path in (user.folder / "cache/environments").iterdir() if path.is_dir()]


def test_a_built_in_is_installed_on_request_once_and_beside_our_torch(user, wheel, monkeypatch):
    wheel("toylib", "1.0", "torch")
    wheel("toyextra", "2.0", "no-such-package")
    wheel("torch", "1.0")
    built_in = BuiltIn("toys:Right", "toylib", ("toylib==1.0",), {"TOY": "on"}, ("toyextra",), size="2 kB")
    monkeypatch.setitem(BUILT_IN, "toy", built_in)
    assert availability("toy") == Availability(ready=False, version="1.0")
    with pytest.raises(AdapterError, match="`loaderproof check --impl toy --install`"):
        resolve_target("toy")
    assert not (user.folder / "cache").exists()

    said = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: resolve_target("toy", install=True, say=said.append), range(2))

    assert first == second == resolve_target("toy")
    assert "about 2 kB" in said[0]
    assert len(list(environments(user)[0].glob("venv-*"))) == 1
    assert availability("toy") == Availability(ready=True, version="1.0")
    script = "import toylib, toyextra; print(toylib.RELEASE, version('torch'), os.environ['TOY'])"
    assert ask(first, script) == ["1.0", version("torch"), "on"]


def test_what_needs_another_torch_fails_with_pips_reason_and_leaves_nothing(user, wheel):
    wheel("toylib", "1.0", "torch==1.0")
    wheel("torch", "1.0")
    with pytest.raises(AdapterError, match=r"(?s)Cannot install toylib:.*toylib 1.0 depends on torch==1.0"):
        resolve_target("reference", extras=["toylib"], say=print)
    assert environments(user) == []


def test_an_environment_with_its_own_torch_borrows_nothing(wheel, monkeypatch):
    wheel("torch", "1.0")
    monkeypatch.setitem(BUILT_IN, "toy", BuiltIn("toys:Right", "torch", ("torch==1.0",), own_torch=True))
    found = ask(resolve_target("toy", install=True), "print(*(each.name for each in distributions()))")
    assert set(found) - {"pip", "setuptools"} == {"loaderproof", "loaderproof_dataloader2", "torch"}


def test_an_adapter_gets_the_dependency_that_with_gives(user, wheel):
    user.write("mine.py", "import toylib, toys\nclass Mine(toys.Right):\n    version = toylib.RELEASE")
    path = os.path.relpath(wheel("toylib", "3.1"), user.folder)

    done = user.call("check", "--impl", "mine.py:Mine", "--with", path, "--only", "CORE-02[]")

    assert done.returncode == 0, done.stderr
    assert user.result()["implementation"]["version"] == "3.1"
    assert path in user.result()["cases"][0]["rerun"]


def test_an_interrupted_install_leaves_nothing(user, wheel):
    user.write(
        "slow/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "slow"\nbackend-path = ["."]'
    )
    user.write("slow/slow.py", "import time\nopen('building', 'w').close()\ntime.sleep(600)")
    process = user.start("check", "--impl", "toys:Right", "--with", "./slow")
    user.wait_for("slow/building", process)
    family = psutil.Process(process.pid).children(recursive=True)

    process.send_signal(signal.SIGINT)

    assert user.finish(process).returncode == 130
    assert environments(user) == []
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_an_interpreter_of_the_users_is_lent_our_packages_alone(user, wheel):
    venv.create(home := user.folder / "python@3", symlinks=True)
    before = sorted(home.rglob("*"))

    target = resolve_target(f"grain@{home}/bin/python", install=True)

    script = "import importlib.util as u, loaderproof; print(version('loaderproof'), u.find_spec('pytest'))"
    assert ask(target, script) == [version("loaderproof"), "None"]
    assert sorted(home.rglob("*")) == before


def test_a_file_may_have_an_at_sign_in_its_path():
    assert split_name("a@b/mine.py:Mine") == ("a@b/mine.py:Mine", None)
    assert split_name(f"a@b/mine.py:Mine@{sys.executable}") == ("a@b/mine.py:Mine", sys.executable)


def test_with_replaces_a_pin_of_the_same_name():
    built_in = BuiltIn("", "a", ("A_b==1", "c"), no_deps=("d==1",))
    assert Recipe.of(built_in, ["a-b==2", "d==2", "e"]) == Recipe(("a-b==2", "c", "e"), ("d==2",))


def test_a_rebuilt_wheel_gets_a_new_environment(wheel):
    recipe = Recipe.of(None, [wheel("toylib", "1.0")])
    before = recipe.key
    wheel("toylib", "1.0", "more")
    assert recipe.key != before


@pytest.mark.parametrize("extra", ["--index-url=http://localhost", "", "./missing", "a b"])
def test_with_takes_only_requirements(extra):
    with pytest.raises(AdapterError, match="neither a requirement"):
        Recipe.of(None, [extra])
