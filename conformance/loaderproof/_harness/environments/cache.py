"""The folder in which environments are kept between runs."""

import hashlib
import json
import os
from pathlib import Path

from platformdirs import user_cache_path

from loaderproof._adapters.loading import AdapterError


def cache_folder() -> Path:
    return Path(os.environ.get("LOADERPROOF_CACHE") or user_cache_path("loaderproof")).expanduser().absolute()


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:12]


def unusable_cache(error: OSError) -> AdapterError:
    cause = error.strerror or error
    return AdapterError(
        f"Cannot write to {cache_folder()} ({cause}); set LOADERPROOF_CACHE to another folder."
    )
