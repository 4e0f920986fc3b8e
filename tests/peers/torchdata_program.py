"""A program written for torchdata 0.9. It reads the corpus in the folder given, and prints JSON."""

import inspect
import json
import sys

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.dataloader2.adapter import Shuffle
from torchdata.datapipes import iter as pipes
from torchdata.datapipes.iter import FileLister, IterableWrapper, SampleMultiplexer


def files(folder, mask, mode="b"):
    return FileLister(folder, mask).shuffle().sharding_filter().open_files(mode=mode)


def decode(sample):
    return {
        "key": sample["__key__"],
        "label": int(sample[".cls"].read()),
        "text": sample[".txt"].read().decode(),
    }


def tar_samples(folder):
    return files(folder, "*.tar").load_from_tar().webdataset().map(decode).shuffle().batch(4)


def stem(pair):
    return pair[0].rpartition(".")[0]


def is_label(pair):
    return int(pair[0].endswith(".cls"))


def zip_pairs(folder):
    members = files(folder, "*.zip").load_from_zip().read_from_stream().map(bytes.decode, input_col=1)
    texts, labels = members.demux(2, is_label)
    pairs = texts.zip_with_iter(labels, key_fn=stem, keep_key=True)
    return pairs.flatten().batch(3).in_batch_shuffle()


def by_number(rows):
    return sorted(rows, key=lambda row: -int(row["n"]))


def csv_rows(folder):
    rows = files(folder, "*.csv", "r").parse_csv_as_dict().threadpool_map(str.upper, input_col="word")
    return rows.bucketbatch(2, batch_num=2, bucket_num=2, sort_key=by_number, use_in_batch_shuffle=False)


def records(path, numbers):
    return [{"file": path, "n": n} for n in numbers]


def with_squares(batch):
    return [{**record, "square": record["n"] ** 2} for record in batch]


def json_records(folder):
    documents = FileLister(folder, "*.json").open_files().parse_json_files()
    every = (
        documents.flatmap(records, input_col=[0, 1])
        .map_batches(with_squares, 5)
        .add_index()
        .in_memory_cache()
    )
    train = every.random_split({"train": 0.75, "valid": 0.25}, seed=1, total_length=24, target="train")
    return train.shuffle().sharding_filter().batch(3)


def tokens(line):
    return [line] * (1 + int(line) % 3)


def text_buckets(folder):
    plain = FileLister(folder, "*.txt").sharding_filter().open_files_by_fsspec().readlines(return_path=False)
    packed = files(folder, "*.gz").decompress().readlines(decode=True, skip_lines=3, return_path=False)
    return plain.mux_longest(packed).map(tokens).max_token_bucketize(6, buffer_size=1000)


def run(pipeline, folder):
    """The batches with shuffling off, and the samples with it on. The seeds differ, so the order does."""
    ordered = DataLoader2(pipeline(folder), Shuffle(False))
    shuffled = DataLoader2(pipeline(folder), reading_service=MultiProcessingReadingService(2))
    shuffled.seed(0)
    samples = sorted(json.dumps(sample) for batch in shuffled for sample in batch)
    shuffled.shutdown()
    return {"batches": [list(batch) for batch in ordered], "samples": samples}


def numbers(*bounds):
    return IterableWrapper(range(*bounds))


def choices():
    """What a seed or a tie decides: a user's validation set must stay the same."""
    for size in 7, 30, 101:
        for weights in (1, 1, 1), (0.8, 0.2), (0.7, 0.2, 0.1):
            for seed in range(3):
                yield list(map(list, numbers(size).random_split(dict(enumerate(weights)), seed)))
                sources = {numbers(n * size, (n + 1) * size): weight for n, weight in enumerate(weights)}
                mixed = SampleMultiplexer(sources, seed)
                yield list(mixed), list(mixed), len(mixed)
        yield list(numbers(size).max_token_bucketize(20, lambda n: n * n % 13, buffer_size=size // 2))


def signature(name):
    kind = getattr(pipes, name)
    parameters = list(inspect.signature(vars(kind).get("__new__", kind.__init__)).parameters.values())[1:]
    return {
        "methods": sorted(
            key for key, method in pipes.IterDataPipe.functions.items() if method.args[0] is kind
        ),
        "order": [f"{each.name} {each.kind.name}" for each in parameters],
        "defaults": {each.name: each.default for each in parameters if not callable(each.default)},
    }


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    pipelines = tar_samples, zip_pairs, csv_rows, json_records, text_buckets
    results = {pipeline.__name__: run(pipeline, folder) for pipeline in pipelines}
    signatures = {name: signature(name) for name in names}
    print(json.dumps({**results, "choices": list(choices()), "signatures": signatures, "of": pipes.__name__}))
