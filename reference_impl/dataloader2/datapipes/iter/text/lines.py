"""Files as lines."""

from __future__ import annotations

import codecs
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2.datapipes._base import Pipe, functional
from dataloader2.datapipes.iter.files.damage import damaged, reading
from dataloader2.datapipes.iter.files.streams import Sequential, chunks_of, opened
from dataloader2.error import DamagedFileError

BOM = "\ufeff"


def undecodable(name: str, error: UnicodeDecodeError, fix: str, lines_before: int = 0) -> DamagedFileError:
    """Text is decoded by the chunk, so the line lies further on than the reader stands."""
    line = lines_before + 1 + error.object.count(b"\n", 0, error.start)
    cause = f"{error.object[error.start : error.end]!r} is not {error.encoding}"
    return damaged(name, f"line {line}", f"{cause}. {fix}")


class LinePipe(Pipe):
    """What the readers of lines and of rows have in common."""

    restartable = True

    def __init__(
        self, source: Any, skip_lines: int, decode: bool, encoding: str, errors: str, return_path: bool
    ) -> None:
        if skip_lines < 0:
            raise ValueError(f"skip_lines must not be negative, but got {skip_lines}.")
        super().__init__(source)
        self.skip_lines = skip_lines
        self.decode = decode
        self.encoding = encoding
        self.errors = errors
        self.return_path = return_path

    def _lines(self, name: str, stream: Any, newline: str) -> Iterator[Any]:
        """The lines after those to skip, as if the file had no BOM, and LF for CRLF."""
        with reading(name, "line 1"):
            is_text = isinstance(stream.read(0), str)
        if not is_text:
            stream = Sequential(name, chunks_of(name, stream)).buffered()
            if self.decode:
                stream = io.TextIOWrapper(stream, self.encoding, self.errors, newline)
        marks = (BOM, "\r\n", "\n") if is_text or self.decode else (codecs.BOM_UTF8, b"\r\n", b"\n")
        return itertools.islice(_cleaned(name, stream, *marks), self.skip_lines, None)


def _cleaned(name: str, stream: Any, bom: Any, crlf: Any, lf: Any) -> Iterator[Any]:
    number = 0
    try:
        for number, line in enumerate(stream, 1):
            if number == 1 and not (line := line.removeprefix(bom)):
                return
            yield line[:-2] + lf if line.endswith(crlf) else line
    except UnicodeDecodeError as error:
        fix = "Open the file as bytes and pass its encoding, or errors='ignore' to drop such bytes"
        raise undecodable(name, error, fix, number) from error
    except Exception:
        with reading(name, f"line {number + 1}"):
            raise


@functional("readlines")
class LineReader(LinePipe):
    """A pair of path and line for each line of each file. Lines of bytes stay bytes unless `decode`."""

    state_options = ("skip_lines",)

    def __init__(
        self,
        source_datapipe: Any,
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
    ) -> None:
        super().__init__(source_datapipe, skip_lines, decode, encoding, errors, return_path)
        self.strip_newline = strip_newline

    def __iter__(self) -> Iterator[Any]:
        for item in self.source_datapipe:
            with opened(item, "readlines", binary=False) as (name, stream):
                for line in self._lines(name, stream, "\n"):
                    if self.strip_newline:
                        line = line.strip("\r\n" if isinstance(line, str) else b"\r\n")
                    yield (name, line) if self.return_path else line


@functional("lines_to_paragraphs")
class ParagraphAggregator(Pipe):
    """From pairs of path and line, a pair of path and joined lines for each run between empty lines."""

    restartable = True

    def __init__(self, source_datapipe: Any, joiner: Callable[[list[str]], Any] = "\n".join) -> None:
        super().__init__(source_datapipe)
        self.joiner = joiner

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        runs = itertools.groupby(self.source_datapipe, lambda pair: (pair[0], bool(pair[1].strip())))
        for (name, has_text), pairs in runs:
            if has_text:
                yield name, self.joiner([line for _, line in pairs])
