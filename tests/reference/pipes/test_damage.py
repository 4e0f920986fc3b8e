"""Damage raises with the file and the place, and never passes for the end of the data."""

import io
import random
import tarfile
import zipfile

import pytest

from dataloader2.error import DamagedFileError
from tests.reference.helpers import epoch_of
from tests.reference.pipes.samples import COMPRESS, OneWay, contents, file_of, items, tar_of, zip_of

BLOCK = tarfile.BLOCKSIZE
NOISE = random.Random(0).randbytes(3 << 20)
MEMBERS = {"a": NOISE[:700], "long" * 40: NOISE[700:1212], "empty": b"", "z": b"last"}
TAR = tar_of(MEMBERS)
HEADERS = [member.offset for member in tarfile.open(fileobj=io.BytesIO(TAR))]  # noqa: SIM115
END = len(TAR.rstrip(b"\0")) // BLOCK * BLOCK + 3 * BLOCK  # with the end marker
COMPRESSIONS = [kind for kind in COMPRESS if kind]
NAMED = r"Cannot read bad\S* at .*(\d|member|directory)"


def assert_refused(pipe, match=NAMED):
    with pytest.raises(DamagedFileError, match=match):
        contents(pipe)


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x55]) + data[position + 1 :]


@pytest.mark.parametrize("stream", [io.BytesIO, OneWay])
@pytest.mark.parametrize("kind", COMPRESS)
@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_a_tar_cut_at_or_between_blocks(form, kind, stream):
    whole = tar_of(MEMBERS, format=form)
    for cut in range(0, END, BLOCK // 2):
        assert_refused(file_of(COMPRESS[kind](whole[:cut]), "bad", stream).load_from_tar())
    read = contents(file_of(COMPRESS[kind](whole[:END]), "good", stream).load_from_tar())
    assert [data for _, data in read] == list(MEMBERS.values())


@pytest.mark.parametrize("header", HEADERS)
def test_a_tar_with_a_bad_or_wiped_header(header):
    for data in flipped(TAR, header + 1), TAR[:header] + bytes(BLOCK) + TAR[header + BLOCK :]:
        assert_refused(file_of(data, "bad").load_from_tar(), f"bad at byte {header} of")


def test_a_tar_that_is_joined_to_another_or_ends_in_megabytes_of_zeros():
    assert_refused(file_of(TAR + TAR, "bad").load_from_tar(), "after member z: .* joined")
    assert_refused(file_of(TAR[: HEADERS[1]] + bytes(5 << 20), "bad").load_from_tar(), "did not finish")


def test_the_tarfile_from_decompress_is_as_strict():
    ((_, archive),) = file_of(TAR[: HEADERS[2]], "bad.tar").decompress()
    with pytest.raises(DamagedFileError, match=NAMED):
        archive.getnames()


def test_a_cut_tar_gives_no_half_of_a_sample():
    data = tar_of({"0.cls": b"0", "0.jpg": b"0", "1.cls": b"1", "1.jpg": b"1"})
    samples = iter(file_of(data[: 6 * BLOCK], "bad").load_from_tar().webdataset())
    assert set(next(samples)) == {"__key__", ".cls", ".jpg"}
    with pytest.raises(DamagedFileError, match=r"after member 1\.cls"):
        next(samples)


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_a_compressed_tar_cut_anywhere_up_to_its_last_byte(kind):
    data = COMPRESS[kind](TAR)
    for cut in [*range(0, len(data), 53), *range(len(data) - 12, len(data))]:
        for mode in "r:*", f"r|{kind}":
            assert_refused(file_of(data[:cut], "bad").load_from_tar(mode))


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_compressed_streams_in_a_row_cut_or_changed_at_any_byte(kind):
    first, second = COMPRESS[kind](b"one\n" * 9), COMPRESS[kind](b"two\n" * 9)
    data, name, plain = first + second, f"bad.{kind}", b"one\n" * 9 + b"two\n" * 9
    assert contents(file_of(first + bytes(4) + second + bytes(4), name).decompress()) == [(name, plain)]
    for position in range(len(data)):
        if position != len(first):  # there it is a whole file
            assert_refused(file_of(data[:position], name).decompress())
        try:
            read = contents(file_of(flipped(data, position), name).decompress())
        except DamagedFileError:
            continue
        assert read == [(name, plain)]  # the byte was a time stamp or the like


@pytest.mark.parametrize("kind", COMPRESSIONS)
def test_a_long_stream_reads_whole_seeks_and_keeps_failing_once_cut(kind):
    plain = NOISE[:100_000] + bytes(1 << 19)
    data = COMPRESS[kind](plain)
    ((_, stream),) = file_of(data, f"f.{kind}").decompress()
    assert (stream.read(), stream.seek(5), stream.read(3)) == (plain, 5, plain[5:8])
    assert stream.seek(0, io.SEEK_END) == len(plain)
    ((_, stream),) = file_of(data[:-1], f"bad.{kind}").decompress()
    for _ in range(2):
        with pytest.raises(DamagedFileError, match=f"byte {len(data) - 1}"):
            stream.read()


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_a_zip_cut_or_changed_at_any_byte(method):
    members = {"a": b"one" * 9, "b": b"two" * 9}
    data = zip_of(members, method)
    for position in range(len(data)):
        assert_refused(file_of(data[:position], "bad").load_from_zip())
        try:
            read = contents(file_of(flipped(data, position), "bad").load_from_zip())
        except DamagedFileError:
            continue
        assert read == [(f"bad/{name}", content) for name, content in members.items()], position


def test_a_cut_zip_does_not_pass_for_a_zip_inside_it():
    data = zip_of({"inner.zip": zip_of({"a": b"1"}), "more": NOISE[:500]}, zipfile.ZIP_STORED)
    assert_refused(file_of(data[:-400], "bad").load_from_zip(), "cut short")


def test_damage_in_a_large_member_is_raised_by_its_reader():
    assert_refused(file_of(tar_of({"big": NOISE})[: 2 << 20], "bad").load_from_tar(), "bad at .* member big")
    data = flipped(zip_of({"big": NOISE}, zipfile.ZIP_STORED), 2 << 20)
    assert_refused(file_of(data, "bad").load_from_zip(), "bad at .* member big")


def test_a_failing_disk_is_no_damage_but_is_named():
    class Failing(OneWay):
        def readinto(self, buffer):
            raise TimeoutError("slow")

    source = file_of(b"", "far", Failing)
    for pipe in source.load_from_tar(), source.readlines(), source.parse_json_files():
        with pytest.raises(TimeoutError, match="While reading far"):
            list(pipe)


def test_a_file_that_was_read_and_closed_already_is_no_damage():
    closed = io.BytesIO(TAR)
    closed.close()
    source = items(("spent", closed))
    for pipe in source.load_from_tar(), source.readlines(), source.parse_csv(), source.parse_json_files():
        with pytest.raises(ValueError, match="While reading spent") as caught:
            list(pipe)
        assert caught.type is ValueError


def test_damage_crosses_from_a_worker(tmp_path):
    (tmp_path / "bad.tar").write_bytes(TAR[: HEADERS[1]])
    graph = (
        items(str(tmp_path / "bad.tar")).sharding_filter().open_files("b").load_from_tar().read_from_stream()
    )
    with pytest.raises(DamagedFileError, match=rf"bad\.tar at byte {HEADERS[1]} "):
        epoch_of(graph, 2)
