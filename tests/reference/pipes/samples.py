"""Small files for the tests of the pipes."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

from dataloader2.datapipes.iter import IterableWrapper

COMPRESS = {"": bytes, "gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
FILES = 4
ROWS = 6


def tar_of(members, **options):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", **options) as archive:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return file.getvalue()


def zip_of(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def write_corpus(folder):
    """Files of each kind, which between them hold each number below FILES * ROWS once."""
    for part in range(FILES):
        numbers = range(part * ROWS, (part + 1) * ROWS)
        members = {f"{n:02}.{kind}": b"%d" % n for n in numbers for kind in ("cls", "txt")}
        lines = "".join(f"{n}\n" for n in numbers).encode()
        contents = {
            "tar": tar_of(members),
            "zip": zip_of(members),
            "txt": lines,
            "csv": ("n,word\n" + "".join(f'{n},"a, b"\n' for n in numbers)).encode(),
            "json": json.dumps(list(numbers)).encode(),
            **{kind: COMPRESS[kind](lines) for kind in ("gz", "bz2", "xz")},
        }
        for kind, data in contents.items():
            (folder / f"{part}.{kind}").write_bytes(data)
    return folder


class OneWay(io.RawIOBase):
    """Like a socket: it cannot seek, and gives a few bytes at a time."""

    def __init__(self, data, at_most=4096):
        self.file, self.at_most = io.BytesIO(data), at_most

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.file.readinto(memoryview(buffer)[: self.at_most])


def items(*values):
    return IterableWrapper(values, deepcopy=False)


def file_of(data, name="f", kind=io.BytesIO):
    """A pipe of one open file, which is opened anew on each pass."""
    return items(name).map(lambda name: (name, kind(data)))


def contents(pipe):
    return [(name, stream.read()) for name, stream in pipe]
