"""What the stored formats share: a version, a start time, and clear refusals of bad files."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from loaderproof_reports._formats.files import InputError, read_text, write_atomically

CONFORMANCE_SCHEMA, BENCHMARK_SCHEMA = 2, 1
MAX_DEPTH = 100  # Results nest about six deep.


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year < 2200:
        raise ValueError("the year must be between 1970 and 2199")
    return moment.replace(tzinfo=UTC) if moment.tzinfo is None else moment.astimezone(UTC)


def schema_field(version: int) -> Any:
    return Field(default=version, validation_alias="schema", serialization_alias="schema", strict=True)


class StoredResult(BaseModel):
    """One run, as a versioned JSON file. Readers ignore the fields that they do not know."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
    description: ClassVar[str]
    newest_schema: ClassVar[int]

    schema_version: int = schema_field(1)
    started: Annotated[datetime, AfterValidator(_in_utc)] = Field(default_factory=lambda: datetime.now(UTC))
    complete: bool = True

    @classmethod
    def read(cls, path: str | Path) -> Self:
        text = read_text(path)
        # pydantic's parser is several times as fast; the json module's tells better what is wrong.
        with suppress(ValueError):
            result = cls.model_validate_json(text)
            if (
                "schema_version" in result.model_fields_set
                and 1 <= result.schema_version <= cls.newest_schema
            ):
                return result
        return cls.from_document(parse_document(text, path), path)

    @classmethod
    def from_document(cls, document: dict[str, Any], path: str | Path) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            problem = f"{where}: {cause}" if where else cause
            raise InputError(path, f"is not a valid {cls.description} ({problem}).") from None

    def write(self, path: str | Path) -> Path:
        # The json module escapes the lone surrogates of undecodable output, which pydantic refuses.
        return write_atomically(path, json.dumps(self.model_dump(), indent=1, default=_plain) + "\n")


def _plain(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, set | frozenset | range):
        return sorted(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def parse_document(text: str, path: str | Path) -> dict[str, Any]:
    """The JSON object in a result file, once its version is known to be one that we read."""
    if not text.strip():
        raise InputError(path, "is empty. Run the command that wrote it again.")
    if not text.lstrip().startswith("{"):
        raise InputError(path, "is not a loaderproof result. Give a *.conformance.json or a benchmarks.json.")
    try:
        document: dict[str, Any] = json.loads(text)
    except RecursionError:
        raise InputError(path, f"is nested deeper than the limit of {MAX_DEPTH} levels.") from None
    except ValueError as error:
        raise InputError(path, f"is cut short or damaged ({error}). Copy or write it again.") from None
    version = document.get("schema")
    if type(version) is not int or version < 1:
        raise InputError(path, 'is not a loaderproof result: it has no "schema" number.')
    if version > (newest := BENCHMARK_SCHEMA if "measurements" in document else CONFORMANCE_SCHEMA):
        raise InputError(path, f"has schema {version}, newer than {newest}. Upgrade loaderproof to read it.")
    return document


def _shallow(mapping: dict[str, Any]) -> dict[str, Any]:
    level: list[Any] = [mapping]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return mapping
    raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")


FreeForm = Annotated[dict[str, Any], AfterValidator(_shallow)]
