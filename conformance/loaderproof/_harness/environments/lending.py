"""Let another interpreter import this project's packages, and none of those installed beside them."""

import contextlib
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from loaderproof._harness.environments.cache import cache_folder, digest, unusable_cache
from loaderproof_reports.files import write_atomically

_PACKAGES = ("dataloader2", "loaderproof", "loaderproof_bench", "loaderproof_reports")


def lent_folder() -> Path:
    """A folder of links, for PYTHONPATH. Every step may be repeated, so it needs no lock."""
    homes = {
        name: Path(spec.origin).parent for name in _PACKAGES if (spec := find_spec(name)) and spec.origin
    }
    ours = version("loaderproof")
    folder = cache_folder() / "lent" / digest(homes, ours)
    metadata = folder / f"loaderproof-{ours}.dist-info" / "METADATA"
    try:
        metadata.parent.mkdir(parents=True, exist_ok=True)
        for name, home in homes.items():
            with contextlib.suppress(FileExistsError):
                (folder / name).symlink_to(home, target_is_directory=True)
    except OSError as error:
        raise unusable_cache(error) from None
    if not metadata.exists():
        write_atomically(metadata, f"Metadata-Version: 2.1\nName: loaderproof\nVersion: {ours}\n")
    return folder
