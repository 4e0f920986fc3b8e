"""Let another interpreter import this project's packages, and none of those installed beside them."""

import contextlib
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from loaderproof._adapters import reference_version
from loaderproof._harness.environments.cache import cache_folder, digest, unusable_cache
from loaderproof_reports._formats.files import write_atomically

# In the project's wheel, dataloader2 is a single file that stands for the copy in loaderproof_bundled.
_MODULES = ("dataloader2", "loaderproof", "loaderproof_bench", "loaderproof_bundled", "loaderproof_reports")


def lent_folder() -> Path:
    """A folder of links, for PYTHONPATH. Every step may be repeated, so it needs no lock."""
    specs = filter(None, map(find_spec, _MODULES))
    homes = [Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))) for spec in specs]
    versions = {"loaderproof": version("loaderproof"), "loaderproof_dataloader2": reference_version()}
    folder = cache_folder() / "lent" / digest(homes, versions)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for home in homes:
            with contextlib.suppress(FileExistsError):
                (folder / home.name).symlink_to(home)
    except OSError as error:
        raise unusable_cache(error) from None
    for name, number in versions.items():
        if not (metadata := folder / f"{name}-{number}.dist-info" / "METADATA").exists():
            write_atomically(metadata, f"Metadata-Version: 2.1\nName: {name}\nVersion: {number}\n")
    return folder
