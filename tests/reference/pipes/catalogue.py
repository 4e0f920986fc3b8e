"""A sharded graph for each pipe. Each gives every number below SIZE once, alone or in lists."""

import random

from dataloader2.datapipes.iter import FileLister, IterableWrapper, SampleMultiplexer
from dataloader2.datapipes.map import SequenceWrapper
from tests.reference.pipes.samples import FILES, ROWS

SIZE = FILES * ROWS


def numbers(*bounds):
    return IterableWrapper(range(*bounds or [SIZE]))


def shard():
    return numbers().shuffle().sharding_filter()


def pairs():
    return shard().map(lambda n: (n, -n))


def files(folder, kind, mode="b"):
    return FileLister(str(folder), f"*.{kind}").shuffle().sharding_filter().open_files(mode=mode)


def lines(pipe):
    return pipe.readlines(return_path=False).map(int)


def samples(members):
    return members.webdataset().map(lambda sample: int(sample[".cls"].read()))


def first(row):
    return row[0]


def agreed(pair):
    assert pair[0] == -pair[1]
    return pair[0]


def noisy(n):
    return n, random.random()


def sorting(pipe, **options):
    return pipe.bucketbatch(2, batch_num=2, bucket_num=2, sort_key=sorted, **options)


def mixed(*sources):
    return SampleMultiplexer(dict(zip(sources, (1, 2), strict=True)), seed=0)


def split():
    train, valid = numbers().random_split({"train": 3, "valid": 1}, seed=0)
    return train.concat(valid).shuffle().sharding_filter()


def unzipped():
    left, right = pairs().unzip(2)
    return left.zip(right).map(agreed)


def table_unzipped():
    left, right = SequenceWrapper([(n, -n) for n in range(SIZE)]).in_memory_cache().unzip(2)
    return left.zip(right).shuffle().sharding_filter().map(agreed)


def negatives():
    return numbers().map(lambda n: -n)


def from_files(folder):
    listed = IterableWrapper([str(folder)]).list_files_by_fsspec("*.txt").shuffle().sharding_filter()
    expanded = (
        IterableWrapper([f"{folder}/{{0..{FILES - 1}}}.txt"]).shard_expand().shuffle().sharding_filter()
    )
    return {
        "load_from_tar": samples(files(folder, "tar").load_from_tar()),
        "load_from_zip": samples(files(folder, "zip").load_from_zip()),
        "decompress": lines(files(folder, "gz").decompress()),
        "load_from_bz2": lines(files(folder, "bz2").load_from_bz2()),
        "load_from_xz": lines(files(folder, "xz").load_from_xz()),
        "fsspec": lines(listed.open_files_by_fsspec()),
        "shard_expand": lines(expanded.open_files()),
        "lines_to_paragraphs": files(folder, "txt", "r")
        .readlines()
        .lines_to_paragraphs()
        .map(lambda pair: list(map(int, pair[1].split()))),
        "parse_csv": files(folder, "csv").parse_csv(skip_lines=1).map(lambda row: int(row[0])),
        "parse_csv_as_dict": files(folder, "csv", "r").parse_csv_as_dict().map(lambda row: int(row["n"])),
        "parse_json_files": files(folder, "json").parse_json_files().map(lambda pair: pair[1]),
    }


def seeding_themselves():
    """Nothing else shuffles here, so these epochs differ only if the pipe takes the loader's seeds."""
    return {
        "bucketbatch before the split": sorting(numbers()).sharding_filter(),
        "bucketbatch after it": sorting(numbers().sharding_filter(), use_in_batch_shuffle=False),
        "in_batch_shuffle before the split": numbers()
        .batch(8)
        .in_batch_shuffle()
        .unbatch()
        .sharding_filter(),
        "in_batch_shuffle after it": numbers().sharding_filter().batch(4).in_batch_shuffle(),
        "SampleMultiplexer before the split": mixed(numbers(9), numbers(9, SIZE)).sharding_filter(),
        "SampleMultiplexer after it": mixed(numbers(9).sharding_filter(), numbers(9, SIZE).sharding_filter()),
    }


def transforming():
    table = negatives().to_map_datapipe(lambda n: (-n, n))
    return {
        "flatmap": numbers(0, SIZE, 2).shuffle().sharding_filter().flatmap(lambda n: (n, n + 1)),
        "map_batches": shard().map_batches(reversed, 5),
        "threadpool_map": shard().threadpool_map(int, scheduled_tasks=3),
        "enumerate": numbers().enumerate().shuffle().sharding_filter().map(first),
        "cycle and header": numbers().cycle().header(SIZE).set_length(SIZE).shuffle().sharding_filter(),
        "repeat": shard().repeat(2).batch(2).map(first),
        "add_index": numbers()
        .map(lambda n: {})
        .add_index()
        .shuffle()
        .sharding_filter()
        .map(lambda d: d["index"]),
        "columns": pairs().map(lambda pair: [0, pair]).flatten().slice(1).drop(1).map(first),
        "rows2columnar": pairs().batch(2).rows2columnar(["n", "minus"]).map(lambda columns: columns["n"]),
        "max_token_bucketize": shard().max_token_bucketize(6, lambda n: n % 4 + 1, buffer_size=3),
        "unzip": unzipped(),
        "unzip of a table": table_unzipped(),
        "zip_with_iter": shard().zip_with_iter(negatives().shuffle(), abs).map(agreed),
        "zip_with_map": shard().zip_with_map(table, int).map(agreed),
        "zip_longest": numbers().zip_longest(numbers(3)).shuffle().sharding_filter().map(first),
        "mux_longest": numbers(5).mux_longest(numbers(5, SIZE)).shuffle().sharding_filter(),
        "random_split": split(),
        "in_memory_cache before the split": numbers()
        .map(noisy)
        .in_memory_cache()
        .shuffle()
        .sharding_filter()
        .map(first),
        "in_memory_cache after it": shard().map(noisy).in_memory_cache().shuffle().map(first),
    }


def graphs(folder):
    return {**from_files(folder), **seeding_themselves(), **transforming()}
