"""The format of nightly.toml; docs/nightly.md explains it."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from loaderproof._adapters import BUILT_IN
from loaderproof._util.toml_files import parse_toml, read_toml_text
from loaderproof_reports._compare.comparison import THRESHOLD
from loaderproof_reports._formats.files import InputError
from loaderproof_reports._text import nearest


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keys_exist(cls, table: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in keys:
                raise ValueError(f"there is no key {key!r}{nearest(key, keys).rstrip('.')}")
        return table


class Implementation(_Table):
    name: str
    versions: list[str] = []
    extras: list[str] = Field([], alias="with")
    known_failures: str = ""
    check: bool = True
    bench: bool = True
    explore: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _has_versions(self) -> Self:
        built_in = BUILT_IN.get(self.name)
        if self.versions and (built_in is None or built_in.distribution == "loaderproof"):
            raise ValueError(f'{self.name} has no versions to choose from; write with = ["package==1.2"]')
        return self

    def installs(self) -> list[list[str]]:
        """For each version, what `--with` is given."""
        pins = [[f"{BUILT_IN[self.name].distribution}=={version}"] for version in self.versions]
        return [[*pin, *self.extras] for pin in pins or [[]]]


class Check(_Table):
    quick: bool = False
    only: list[str] = []
    profiles: list[str] = []

    def arguments(self) -> list[str]:
        return [*["--quick"] * self.quick, *flags("only", self.only), *flags("profile", self.profiles)]


class Bench(_Table):
    quick: bool = False
    workloads: list[str] = []
    world_sizes: list[Annotated[int, Field(ge=1)]] = []
    workers: list[Annotated[int, Field(ge=0)]] = []
    max_minutes: float | None = Field(default=None, gt=0)
    extra_minutes: float | None = Field(default=None, ge=0)

    def arguments(self) -> list[str]:
        return [
            *["--quick"] * self.quick,
            *flags("workload", self.workloads),
            *flags("world-size", self.world_sizes),
            *flags("workers", self.workers),
            *flags("max-minutes", [self.max_minutes] if self.max_minutes else []),
            *flags("extra-minutes", [] if self.extra_minutes is None else [self.extra_minutes]),
        ]


class Plan(_Table):
    threshold: float = Field(THRESHOLD, gt=1)
    timeout_scale: float = Field(1.0, gt=0, le=1000)
    check: Check = Check()
    bench: Bench = Bench()
    implementation: list[Implementation] = Field(min_length=1)


def flags(name: str, values: Iterable[object]) -> Iterator[str]:
    return (f"--{name}={value}" for value in values)


def read_plan(path: Path) -> Plan:
    try:
        return Plan.model_validate(parse_toml(read_toml_text(path), path))
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1) if isinstance(part, int) else part for part in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(path, f"{place}: {cause}.".removeprefix(": ")) from None
