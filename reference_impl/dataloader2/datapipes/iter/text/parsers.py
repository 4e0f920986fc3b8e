"""CSV and JSON."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterator
from typing import Any

from dataloader2.datapipes._base import SameLengthPipe, functional
from dataloader2.datapipes.iter.files.damage import damaged
from dataloader2.datapipes.iter.files.streams import opened
from dataloader2.datapipes.iter.text.lines import BOM, LinePipe, undecodable

_QUOTE_FIX = "A quote is out of place. Check delimiter; if quotes are plain text, pass quoting=csv.QUOTE_NONE"
_DELIMITERS = ";\t|"
_CSV_FIXES = {
    "field limit": "A quote may be unclosed; if fields are that long, raise csv.field_size_limit()",
    "not bytes": "Leave decode=True for a file that is open as bytes",
    "new-line": "Open the file as bytes, or as text with universal newlines",
}


class _RowPipe(LinePipe):
    def _rows(self, name: str, stream: Any, fmtparams: dict[str, Any]) -> Iterator[tuple[int, list[str]]]:
        """Each row, after the number of its first line."""
        text = ""

        def lines() -> Iterator[Any]:
            nonlocal text
            for text in self._lines(name, stream, ""):  # noqa: UP028, since the row below needs the line
                yield text

        # Unless it is strict, the reader takes all that follows an unclosed quote for one field.
        reader = csv.reader(lines(), **{"strict": True, **fmtparams})
        line = self.skip_lines + 1
        try:
            for row in reader:
                # Only the line itself tells mere spaces from a quoted field of spaces.
                yield line, [] if len(row) == 1 and text.isspace() else row
                line = self.skip_lines + reader.line_num + 1
        except csv.Error as error:
            fix = next((fix for sign, fix in _CSV_FIXES.items() if sign in str(error)), _QUOTE_FIX)
            raise damaged(name, f"line {line}", f"{error}. {fix}") from error
        except ValueError as error:
            if type(error) is not ValueError or hasattr(error, "__notes__"):  # from reading, and named there
                raise
            raise damaged(name, f"line {line}", error) from error  # QUOTE_NONNUMERIC met no number


@functional("parse_csv")
class CSVParser(_RowPipe):
    """Each row of each file, as a list. `fmtparams` are those of `csv.reader`."""

    state_options = ("skip_lines",)

    def __init__(
        self,
        source_datapipe: Any,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        **fmtparams: Any,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, decode, encoding, errors, return_path)
        self.as_tuple = as_tuple
        self.fmtparams = fmtparams

    def __iter__(self) -> Iterator[Any]:
        for item in self.source_datapipe:
            with opened(item, "parse_csv", binary=False) as (name, stream):
                for _, fields in self._rows(name, stream, self.fmtparams):
                    row = tuple(fields) if self.as_tuple else fields
                    yield (name, row) if self.return_path else row


@functional("parse_csv_as_dict")
class CSVDictParser(_RowPipe):
    """Each row of each file, as a dict by that file's header. `fmtparams` are those of `csv.DictReader`.

    A row that is too short is damage unless `restval` is given, and one too long unless `restkey` is.
    """

    state_options = ("skip_lines",)

    def __init__(
        self,
        source_datapipe: Any,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        **fmtparams: Any,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, decode, encoding, errors, return_path)
        self.fieldnames = fmtparams.pop("fieldnames", None)
        self.rest = {key: fmtparams.pop(key) for key in ("restkey", "restval") if key in fmtparams}
        self.fmtparams = fmtparams

    def __iter__(self) -> Iterator[Any]:
        for item in self.source_datapipe:
            with opened(item, "parse_csv_as_dict", binary=False) as (name, stream):
                header = self.fieldnames
                for line, fields in self._rows(name, stream, self.fmtparams):
                    if fields and header is None:
                        header = fields
                        self._refuse_other_delimiter(name, line, header)
                    elif fields:
                        row = dict(zip(header, fields, strict=False))
                        if len(row) < min(len(header), len(fields)) and self.fieldnames is None:
                            _refuse_loss(name, line, header, fields, row)
                        if len(fields) != len(header):
                            row.update(self._filling(name, line, header, fields))
                        yield (name, row) if self.return_path else row

    def _refuse_other_delimiter(self, name: str, line: int, header: list[str]) -> None:
        if len(header) == 1 and not self.fmtparams.keys() & {"delimiter", "dialect"}:
            likely = max(_DELIMITERS, key=header[0].count)
            if likely in header[0]:
                fix = f"Pass delimiter={likely!r}, or delimiter=',' if the file has one column"
                raise damaged(name, f"line {line}", f"the header {header[0]!r:.60} has no comma. {fix}")

    def _filling(self, name: str, line: int, header: list[str], fields: list[str]) -> dict[Any, Any]:
        option = "restval" if len(fields) < len(header) else "restkey"
        if option not in self.rest:
            cause = f"the row has {len(fields)} fields, but the header has {len(header)}"
            fix = f"Check delimiter and skip_lines, or pass {option}=None to accept such rows"
            raise damaged(name, f"line {line}", f"{cause}. {fix}")
        if option == "restval":
            return dict.fromkeys(header[len(fields) :], self.rest[option])
        return {self.rest[option]: fields[len(header) :]}


def _refuse_loss(name: str, line: int, header: list[str], fields: list[str], row: dict[str, str]) -> None:
    """Spreadsheets repeat the empty name over empty columns, which does no harm."""
    for column, field in zip(header, fields, strict=False):
        if field and row[column] != field:
            cause = f"the header names {column!r} twice, so {field!r:.40} would be lost"
            raise damaged(name, f"line {line}", f"{cause}. Check skip_lines, or pass fieldnames")


@functional("parse_json_files")
class JsonParser(SameLengthPipe):
    """A pair of path and document for each file. `kwargs` are those of `json.loads`."""

    inputs_per_output = 1

    def __init__(self, source_datapipe: Any, **kwargs: Any) -> None:
        super().__init__(source_datapipe)
        self.kwargs = kwargs

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        for item in self.source_datapipe:
            with opened(item, "parse_json_files", binary=False) as (name, stream):
                document = self._document(name, stream)
            yield name, document

    def _document(self, name: str, stream: Any) -> Any:
        try:
            data = stream.read()
            return json.loads(data.removeprefix(BOM) if isinstance(data, str) else data, **self.kwargs)
        except UnicodeDecodeError as error:
            raise undecodable(name, error, "Save it as UTF-8, or open it as text in its encoding") from error
        except json.JSONDecodeError as error:
            fix = ". For JSON Lines, use .readlines() and json.loads" if error.msg == "Extra data" else ""
            raise damaged(name, f"line {error.lineno}, column {error.colno}", error.msg + fix) from error
        except Exception as error:
            error.add_note(f"While reading {name}.")
            raise
