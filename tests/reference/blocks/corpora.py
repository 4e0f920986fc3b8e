"""Files of rows in every format, and jobs that read block pipelines."""

import importlib
import io
import json
import random
import tarfile

from tests.reference.helpers import loader_of, on_ranks, take

FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "tar", "tar.gz", "tar.zst", "parquet"]
PER_DOCUMENT = 10_000  # token k of document n is n * PER_DOCUMENT + k, so every token is unique


def documents(first, count, longest=60):
    generator = random.Random(first)
    sizes = [generator.randrange(longest * (8 if n % 23 == 7 else 1)) for n in range(count)]
    return [{"id": first + n, "text": generator.randbytes(size).hex()} for n, size in enumerate(sizes)]


def tar_of(members, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", **options) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        import pyarrow.parquet  # here, since the stored states are checked without the extras

        schema = pyarrow.schema({"id": pyarrow.int64(), "text": pyarrow.string()})
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), path, row_group_size=17)
        return path
    if ".tar" in path.name:
        files = ((f"{row['id']}", row) for row in rows)
        data = tar_of(
            member
            for key, row in files
            for member in [(f"{key}.json", b'{"id": %d}' % row["id"]), (f"{key}.txt", row["text"].encode())]
        )
    else:
        data = "".join(json.dumps(row) + "\n" for row in rows).encode()
    library = {".gz": "gzip", ".zst": "zstandard"}.get(path.suffix)
    path.write_bytes(importlib.import_module(library).compress(data) if library else data)
    return path


def as_document(row):
    return {"id": int(row["__key__"]), "text": row[".txt"].decode()} if "__key__" in row else row


def tokenize(row):
    row = as_document(row)
    return [row["id"] * PER_DOCUMENT + k for k in range(len(row["text"]) // 2)]


def run(make_graph, world_size, workers=0, *, state=None, steps=None, uneven="drop"):
    """Each rank's steps, the state of the last rank alone, and the progress that it reports."""

    def job(rank):
        with loader_of(make_graph(), workers, uneven if world_size > 1 else None, state=state) as loader:
            iterator = iter(loader)
            seen = [plain(step) for step in take(iterator, steps)]
            saved = json.dumps(loader.state_dict(include_graph=False)) if rank == world_size - 1 else "null"
            return seen[: len(seen) - iterator.padded_steps], json.loads(saved), loader.progress()

    results = on_ranks(world_size, job) if world_size > 1 else [job(0)]
    assert all(progress == results[0][2] for *_, progress in results)
    return [seen for seen, *_ in results], *results[-1][1:]


def plain(step):
    if isinstance(step, dict):
        return step["input_ids"].tolist()
    return [plain(each) for each in step] if isinstance(step, list) else step


def flat(nested):
    return [n for each in nested for n in flat(each)] if isinstance(nested, list) else [nested]
