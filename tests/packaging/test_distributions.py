"""The whole project and the loader alone, as pip installs them into one environment."""

import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
WHOLE, LOADER = "loaderproof", "loaderproof-dataloader2"
BUNDLED, OWN = "loaderproof_bundled/dataloader2", "site-packages/dataloader2"


def build(project, folder, kind="standard"):
    return next(WheelBuilder(str(project)).build(directory=str(folder), versions=[kind]))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """The real build files around a loader that imports at once, since it has no torch."""
    folder = tmp_path_factory.mktemp("project")
    shutil.copytree(ROOT / "reference_impl/bundled", folder / "reference_impl/bundled")
    for name in ("pyproject.toml", "README.md", "reference_impl/pyproject.toml", "reference_impl/README.md"):
        shutil.copy(ROOT / name, folder / name)
    (package := folder / "reference_impl/dataloader2").mkdir()
    (package / "__init__.py").write_text("from dataloader2.part import home\n")
    (package / "part.py").write_text("import os\nhome = os.path.dirname(__file__)\n")
    return folder


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"

    def pip(self, *arguments):
        subprocess.run([sys.executable, "-m", "pip", "--python", self.python, "-q", *arguments], check=True)

    def install(self, *arguments):
        self.pip("install", "--no-deps", "--no-index", *arguments)

    def loader(self):
        """The folder from which the loader imports."""
        script = "import dataloader2 as d; assert d.__spec__.origin == d.home + '/__init__.py'; print(d.home)"
        return subprocess.check_output([self.python, "-I", "-c", script], text=True).strip()


def test_removing_either_distribution_leaves_a_loader(project, tmp_path):
    whole, loader = build(project, tmp_path), build(project / "reference_impl", tmp_path)
    environment = Environment(tmp_path / "env")

    environment.install(whole, loader)
    assert environment.loader().endswith(OWN)
    environment.pip("uninstall", "-y", WHOLE)
    assert environment.loader().endswith(OWN)
    environment.install(whole)
    environment.pip("uninstall", "-y", LOADER)
    assert environment.loader().endswith(BUNDLED)


def test_an_editable_loader_goes_before_the_bundled_copy(project, tmp_path):
    environment = Environment(tmp_path / "env")
    environment.install(build(project, tmp_path), build(project / "reference_impl", tmp_path, "editable"))
    assert environment.loader() == str(project / "reference_impl/dataloader2")


def test_both_wheels_hold_the_whole_loader_and_no_file_in_common(tmp_path):
    whole, loader = (
        set(zipfile.ZipFile(build(folder, tmp_path)).namelist()) for folder in (ROOT, ROOT / "reference_impl")
    )
    assert whole.isdisjoint(loader)
    files = {name for name in loader if ".dist-info/" not in name}
    assert {"dataloader2/__init__.py", "dataloader2/py.typed"} <= files
    assert {f"loaderproof_bundled/{name}" for name in files} <= whole


def test_the_loader_has_the_projects_version_and_a_few_of_its_dependencies():
    whole, loader = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "reference_impl")
    )
    assert (loader["version"], loader["requires-python"]) == (whole["version"], whole["requires-python"])
    assert {Requirement(each).name for each in loader["dependencies"]} == {"cloudpickle", "numpy", "torch"}
    assert set(loader["dependencies"]) <= set(whole["dependencies"])
    assert loader["optional-dependencies"].items() <= whole["optional-dependencies"].items()
