"""Text as people save it, and text that is damaged."""

import codecs
import csv
import gzip

import pytest

from dataloader2.error import DamagedFileError
from tests.reference.pipes.samples import file_of, items

CSV = 'name,note\nZoë,"two\nlines"\nAl,\n'
JSON = '{\n"name": "Zoë"\n}\n'
READERS = {
    "lines": (CSV, lambda files: files.readlines()),
    "whole lines": (CSV, lambda files: files.readlines(decode=True, strip_newline=False)),
    "rows": (CSV, lambda files: files.parse_csv()),
    "dicts": (CSV, lambda files: files.parse_csv_as_dict()),
    "documents": (JSON, lambda files: files.parse_json_files()),
}
OPENERS = {
    "bytes": lambda names: names.open_files("b"),
    "text": lambda names: names.open_files(encoding="utf-8"),
    "fsspec": lambda names: names.open_files_by_fsspec(kwargs_for_open={"encoding": "utf-8", "newline": ""}),
}


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("reader", READERS)
def test_a_bom_and_crlf_read_as_the_clean_file(tmp_path, reader, opener):
    text, read = READERS[reader]
    clean, path = text.encode(), tmp_path / "file"
    results = []
    for data in clean, codecs.BOM_UTF8 + clean, codecs.BOM_UTF8 + clean.replace(b"\n", b"\r\n"):
        path.write_bytes(data)
        results.append(list(read(OPENERS[opener](items(str(path))))))
    assert results[0]
    assert results == [results[0]] * 3


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_another_encoding_reads_once_it_is_named(encoding):
    rows = file_of(CSV.replace("\n", "\r\n").encode(encoding)).parse_csv_as_dict(encoding=encoding)
    assert list(rows) == [{"name": "Zoë", "note": "two\nlines"}, {"name": "Al", "note": ""}]


def test_empty_columns_and_lines_from_a_spreadsheet_do_no_harm():
    assert list(file_of(b"\r\na,,\r\n1,,\r\n\r\n").parse_csv_as_dict()) == [{"a": "1", "": ""}]


def test_a_bom_alone_is_an_empty_file():
    assert list(file_of(codecs.BOM_UTF8).readlines()) == []


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("reader", ["whole lines", "rows", "dicts", "documents"])
def test_a_bad_byte_is_named_by_its_line(tmp_path, reader, opener):
    (tmp_path / "bad").write_bytes((b"a" * 97 + b",b\n") * 1000 + b"Zo\xeb,c\nd,e\n")
    with pytest.raises(DamagedFileError, match=r"bad at line 1001: b'\\xeb' is not utf-8"):
        list(READERS[reader][1](OPENERS[opener](items(str(tmp_path / "bad")))))


@pytest.mark.parametrize(
    ("data", "read", "message"),
    [
        (b'#\na\n"open\nb\nc\n', lambda f: f.parse_csv(skip_lines=1), "line 3: unexpected end of data"),
        (b'a\n"open\n"b"\n', lambda f: f.parse_csv(), "line 2: .* quoting=csv.QUOTE_NONE"),
        (b"a\n" + b"x" * 200_000, lambda f: f.parse_csv(), "line 2: .* csv.field_size_limit"),
        (b"1\nx\n", lambda f: f.parse_csv(quoting=csv.QUOTE_NONNUMERIC), "line 2: could not convert"),
        (b'a,b\n"1\n",2\n3', lambda f: f.parse_csv_as_dict(), "line 4: the row has 1 fields.* restval=None"),
        (b"Title\na,b\n", lambda f: f.parse_csv_as_dict(), "line 2: .* skip_lines.* restkey=None"),
        (b'{\n"a": [1,', lambda f: f.parse_json_files(), "line 2, column 9"),
        (b"Title,,\na,b,c\n", lambda f: f.parse_csv_as_dict(), "line 2: the header names '' twice, so 'b'"),
        (b"", lambda f: f.parse_json_files(), "line 1, column 1"),
        (b"{}\n{}\n", lambda f: f.parse_json_files(), "line 2, .* JSON Lines"),
        (b"Zo\xc3", lambda f: f.readlines(decode=True), "line 1"),
        (gzip.compress(b"a\nb")[:-1], lambda f: f.decompress("gzip").readlines(), "byte 22"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_line_is_named(data, read, message):
    with pytest.raises(DamagedFileError, match=f"Cannot read bad at {message}"):
        list(read(file_of(data, "bad")))


def test_the_options_that_the_errors_name_accept_such_lines():
    assert list(file_of(b"Zo\xeb\n").parse_csv(errors="ignore")) == [["Zo"]]
    assert list(file_of(b'"a" b\n').parse_csv(quoting=csv.QUOTE_NONE)) == [['"a" b']]
    assert list(file_of(b'"a" b\n').parse_csv(strict=False)) == [["a b"]]
    rows = file_of(b"a,b\n1\n1,2,3\n").parse_csv_as_dict(restkey=None, restval=None)
    assert list(rows) == [{"a": "1", "b": None}, {"a": "1", "b": "2", None: ["3"]}]


def opened(tmp_path, text):
    (path := tmp_path / "file").write_text(text)
    return items(str(path)).open_files("b")


@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize("quote", ["", '"'])
def test_another_delimiter_is_named_and_not_read_as_one_column(tmp_path, delimiter, quote):
    files = opened(tmp_path, "'a';'b'\n1;2\n".replace(";", delimiter).replace("'", quote))
    with pytest.raises(DamagedFileError, match="delimiter"):
        list(files.parse_csv_as_dict())
    assert list(files.parse_csv_as_dict(delimiter=delimiter)) == [{"a": "1", "b": "2"}]


def test_one_column_with_a_semicolon_in_its_name_can_be_read(tmp_path):
    assert list(opened(tmp_path, "a;b\n1\n").parse_csv_as_dict(delimiter=",")) == [{"a;b": "1"}]


def test_a_line_of_spaces_is_an_empty_line(tmp_path):
    assert list(opened(tmp_path, "  \na,b\n \t\n1,2\n  ").parse_csv_as_dict()) == [{"a": "1", "b": "2"}]
    assert list(opened(tmp_path, 'a\n \n" "\n').parse_csv()) == [["a"], [], [" "]]
    paragraphs = opened(tmp_path, "a\n  \nb\n").readlines(decode=True).lines_to_paragraphs()
    assert [text for _, text in paragraphs] == ["a", "b"]
