"""What the TOML files that people write have in common: a size limit, a version, and clear refusals."""

import tomllib
from pathlib import Path
from typing import Any

from loaderproof_reports._formats.files import InputError, read_text

SCHEMA = 1
MAX_BYTES = 2 * 2**20  # A known failure for every case of the suite takes about a tenth of this.


def read_toml_text(path: Path) -> str:
    return read_text(path, max_bytes=MAX_BYTES)


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    """The document without its `schema`, which is 1 where it was left out."""
    try:
        document = tomllib.loads(text)
    except ValueError as error:
        raise InputError(path, f"is not valid TOML: {error}.") from None
    except RecursionError:
        raise InputError(path, "is nested hundreds of levels deep, and this format has four.") from None
    schema = document.pop("schema", SCHEMA)
    if str(schema) != str(SCHEMA):
        newer = type(schema) is int and schema > SCHEMA
        fix = "Upgrade loaderproof to read it" if newer else f"Write schema = {SCHEMA}"
        raise InputError(path, f"has schema {schema!r:.60}, and this loaderproof reads {SCHEMA}. {fix}.")
    return document
