"""What each pipe gives. Unless a test says otherwise, torchdata 0.9 gave the same when it was run."""

import io
import tarfile
from collections import OrderedDict, UserDict

import pytest

from dataloader2.adapter import Shuffle
from dataloader2.datapipes import DataChunk
from dataloader2.datapipes.iter import Decompressor, SampleMultiplexer
from dataloader2.error import DamagedFileError
from tests.reference.helpers import numbers
from tests.reference.pipes.samples import COMPRESS, contents, file_of, items, tar_of, zip_of

WORDS = ("b", "aa", "a", "dddd", "ccc", "z", "bb", "ab", "aaa")


def paths(*names):
    return items(*((name, number) for number, name in enumerate(names)))


def backwards(bucket):
    return bucket[::-1]


# A function for the pipe, its items, and whether it has a length.
CASES = {
    "webdataset": (
        lambda: paths("a.b/1.jpg", "a.b/README", "a.b/1.seg.png", "a.b/2.jpg").webdataset(),
        [{"__key__": "a.b/1", ".jpg": 0, ".seg.png": 2}, {"__key__": "a.b/2", ".jpg": 3}],
        False,
    ),
    "shard_expand": (
        lambda: items("{09..10}-{0..1}", "x{9..10}").shard_expand(),
        ["09-0", "09-1", "10-0", "10-1", "x9", "x10"],
        False,
    ),
    "readlines": (
        lambda: file_of(b"a\n\nb\rc").readlines(),
        [("f", b"a"), ("f", b""), ("f", b"b\rc")],
        False,
    ),
    "readlines with options": (
        lambda: file_of(b"a\nb\n").readlines(
            skip_lines=1, decode=True, strip_newline=False, return_path=False
        ),
        ["b\n"],
        False,
    ),
    "lines_to_paragraphs": (
        lambda: items(("f", "a"), ("f", "b"), ("f", ""), ("f", "c"), ("g", "d")).lines_to_paragraphs(),
        [("f", "a\nb"), ("f", "c"), ("g", "d")],
        False,
    ),
    "parse_csv": (lambda: file_of(b'a,b\n\n"x\ny"\n').parse_csv(), [["a", "b"], [], ["x\ny"]], False),
    "parse_csv with options": (
        lambda: file_of(b"a;b\n1;2\n").parse_csv(
            skip_lines=1, return_path=True, as_tuple=True, delimiter=";"
        ),
        [("f", ("1", "2"))],
        False,
    ),
    "parse_csv_as_dict": (
        lambda: file_of(b"1,2,3\n\n1\n").parse_csv_as_dict(fieldnames=["x", "y"], restkey="r", restval=0),
        [{"x": "1", "y": "2", "r": ["3"]}, {"x": "1", "y": 0}],
        False,
    ),
    "parse_json_files": (lambda: file_of(b"[1.5]").parse_json_files(parse_float=str), [("f", ["1.5"])], True),
    "flatmap": (lambda: items([1, 2], [], [3]).flatmap(), [1, 2, 3], False),
    "flatmap of bare columns": (lambda: items({"a": 1, "b": 2}).flatmap(None, ["b", "a"]), [2, 1], False),
    "flatmap of one column": (lambda: items((0, [1, 2])).flatmap(input_col=[1]), [1, 2], False),
    "flatmap of columns": (lambda: items((1, 2, 3)).flatmap(lambda a, b: [b, a], [0, 2]), [3, 1], False),
    "map_batches": (lambda: numbers(5).map_batches(lambda batch: [sum(batch)], 2), [1, 5, 4], False),
    "map_batches of a column": (lambda: items((1, 2), (3, 4)).map_batches(backwards, 2, 1), [4, 2], False),
    "map_batches of columns": (lambda: items((1, 2)).map_batches(list, 2, [1, 0]), [[2, 1]], False),
    "add_index": (lambda: items({}, {"i": 7}).add_index("i"), [{"i": 0}, {"i": 1}], True),
    "bucketbatch": (
        lambda: numbers(8).bucketbatch(3, batch_num=2, sort_key=backwards),
        [[5, 4, 3], [2, 1, 0], [7, 6]],
        False,
    ),
    "bucketbatch with shuffling off": (
        lambda: Shuffle(False)(numbers(8).bucketbatch(3, True, 2, 2, backwards, False)),
        [[5, 4, 3], [2, 1, 0]],
        False,
    ),
    "in_batch_shuffle": (
        lambda: numbers(7).batch(4).in_batch_shuffle().set_seed(1),
        [[1, 2, 0, 3], [4, 5, 6]],
        True,
    ),
    "max_token_bucketize": (
        lambda: items(*WORDS, "too long").max_token_bucketize(5, buffer_size=4),
        [["b", "a", "z", "aa"], ["bb", "ab"], ["ccc"], ["aaa"], ["dddd"]],
        False,
    ),
    "max_token_bucketize with padding": (
        lambda: items(*WORDS).max_token_bucketize(6, buffer_size=3, include_padding=True),
        [["b", "a", "aa"], ["z", "bb", "ab"], ["ccc", "aaa"], ["dddd"]],
        False,
    ),
    "unzip": (lambda: items((1, 2, 3), (4, 5, 6)).unzip(3, columns_to_skip=[1])[1], [3, 6], True),
    "zip_with_iter": (
        lambda: numbers(2).zip_with_iter(items("1", "5", "0"), str, keep_key=True),
        [("0", (0, "0")), ("1", (1, "1"))],
        True,
    ),
    "zip_with_map": (
        lambda: numbers(2).zip_with_map(items((1, "b"), (0, "a")).to_map_datapipe(), int, lambda _, b: b),
        ["a", "b"],
        True,
    ),
    "mux_longest": (lambda: numbers(2).mux_longest(items(*"abc"), items()), [0, "a", 1, "b", "c"], True),
    "zip_longest": (lambda: numbers(1).zip_longest(items(*"ab"), fill_value=9), [(0, "a"), (9, "b")], True),
    "random_split": (lambda: numbers(10).random_split({"a": 0.7, "b": 0.3}, 0, target="b"), [0, 6, 9], True),
    "random_split in thirds": (
        lambda: numbers(10).random_split(dict.fromkeys("abc", 1), 5)[2],
        [1, 2, 3, 8],
        False,
    ),
    "SampleMultiplexer": (
        lambda: SampleMultiplexer({numbers(5): 1, items(*"abc"): 1}, seed=0),
        ["a", "b", 0, 1, "c", 2, 3, 4],
        True,
    ),
    "slice": (lambda: items((0, 1, 2, 3), [0, 1]).slice(1, None, 2), [(1, 3), [1]], True),
    "slice by a list": (
        lambda: items((5, 6, 7), {0: 1, 2: 3, 4: 5}).slice([2, 0]),
        [(5, 7), {0: 1, 2: 3}],
        True,
    ),
    "drop": (lambda: items((0, 1, 2), {1: 1, 2: 2}).drop(1), [(0, 2), {2: 2}], True),
    "drop of a tuple": (lambda: items({(1, 2): 0, 1: 1}).drop((1, 2)), [{1: 1}], True),
    "flatten": (
        lambda: items((0, (1, (2,)), "ab"), {"a": {"b": 1}, "c": [2]}).flatten(),
        [(0, 1, (2,), "ab"), {"b": 1, "c": [2]}],
        True,
    ),
    "rows2columnar": (lambda: items([{"a": 1, "b": 2}, (3,)]).rows2columnar(["b"]), [{"b": [2, 3]}], True),
}


@pytest.mark.parametrize("name", CASES)
def test_items_and_length(name):
    make, expected, sized = CASES[name]
    assert list(make()) == expected
    if sized:
        assert len(make()) == len(expected)
    else:
        with pytest.raises(TypeError):
            len(make())


def test_batches_are_data_chunks():
    source = items(*WORDS)
    for pipe in source.bucketbatch(2), source.max_token_bucketize(5), items([1]).in_batch_shuffle():
        assert {type(batch) for batch in pipe} == {DataChunk}


def test_flatten_takes_0_for_a_column_where_torchdata_takes_it_for_all():
    assert list(items(((0,), (1, 2))).flatten(0)) == [(0, (1, 2))]


def test_archives_give_their_regular_files_under_their_own_path():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, kind in ("folder", tarfile.DIRTYPE), ("link", tarfile.SYMTYPE), ("./x/1", tarfile.REGTYPE):
            header = tarfile.TarInfo(name)
            header.type = kind
            archive.addfile(header, io.BytesIO())
    with pytest.warns(UserWarning, match=r"leaves out the links in \./a\.tar"):
        assert contents(file_of(file.getvalue(), "./a.tar").load_from_tar()) == [("a.tar/x/1", b"")]
    zipped = file_of(zip_of({"folder/": b"", "./x/1": b"one"}), "a.zip").load_from_zip(length=1)
    assert (contents(zipped), len(zipped)) == ([("a.zip/x/1", b"one")], 1)


@pytest.mark.parametrize("kind", COMPRESS)
def test_a_tar_reads_alike_in_every_mode_and_after_decompress(kind):
    source = file_of(COMPRESS[kind](tar_of({"1": b"one"})), f"a.tar.{kind}".rstrip("."))
    pipes = [source.load_from_tar(mode) for mode in ("r", "r:*", "r|*", f"r:{kind}", f"r|{kind}")]
    for pipe in [*pipes, source.decompress().load_from_tar()]:
        assert [data for _, data in contents(pipe)] == [b"one"]


def test_decompress_goes_by_the_name_or_the_type():
    packed = COMPRESS["xz"](b"text")
    for pipe in (
        file_of(packed, "f.xz").decompress(),
        file_of(packed, "f.xz").extract("LZMA"),
        file_of(packed, "f.xz").decompress(Decompressor.types.LZMA),
    ):
        assert contents(pipe) == [("f.xz", b"text")]
    assert contents(file_of(packed, "f.xz").load_from_xz()) == [("f", b"text")]
    ((_, archive),) = file_of(zip_of({"1": b"one"}), "a.zip").decompress()
    assert archive.read("1") == b"one"


@pytest.mark.parametrize(
    ("use", "kind", "advice"),
    [
        (lambda: list(items("a.tar").load_from_tar()), TypeError, r"Add \.open_files"),
        (lambda: list(file_of("", kind=io.StringIO).load_from_zip()), TypeError, "mode='rb'"),
        (lambda: items().load_from_tar("w"), ValueError, "such as 'r:"),
        (lambda: list(file_of(b"").decompress()), RuntimeError, "a file_type"),
        (lambda: items().decompress("gz"), ValueError, "'gzip'"),
        (lambda: list(items(1).webdataset()), TypeError, "pairs"),
        (lambda: list(paths("a/1.x", "a/2.x", "a/1.y").webdataset()), DamagedFileError, "1: .* lie apart"),
        (lambda: list(items("{01..100}").shard_expand()), ValueError, "one width"),
        (lambda: items().readlines(skip_lines=-1), ValueError, "negative"),
        (lambda: items().flatmap(lambda a, b: a), ValueError, "parameters"),
        (lambda: items().map_batches(list, 0), ValueError, "positive batch_size"),
        (lambda: items().threadpool_map(str, max_workers=0), ValueError, "positive max_workers"),
        (lambda: list(numbers(1).add_index()), NotImplementedError, "Use enumerate"),
        (lambda: list(items("a").bucketbatch(1, sort_key=len)), TypeError, r"sorted\(bucket"),
        (lambda: items().max_token_bucketize(5, max_len=6), ValueError, "max_len <= max_token_count"),
        (lambda: items().unzip(1, columns_to_skip=[0]), RuntimeError, "no column"),
        (lambda: list(numbers(2).zip_with_iter(numbers(1), int)), BufferError, "key 1"),
        (lambda: list(items(1).zip_with_iter(items(0, 0, 1), int)), ValueError, "key 0 twice"),
        (lambda: list(numbers(1).zip_with_map(items().to_map_datapipe(), int)), KeyError, "key 0"),
        (lambda: SampleMultiplexer({numbers(1): 0}), ValueError, "positive weights"),
        (lambda: numbers(2).filter(bool).random_split({"a": 1}, 0), TypeError, "total_length"),
        (lambda: list(numbers(3).random_split({"a": 1}, 0, 2, "a")), ValueError, "more items"),
        (lambda: numbers(2).random_split({"a": 1}, None), ValueError, "needs a seed"),
    ],
)
def test_misuse_is_named_in_our_own_words(use, kind, advice):
    with pytest.raises(kind, match=advice):
        use()


def test_zip_with_iter_warns_when_it_drops_from_its_buffer():
    pairs = iter(items(3, 2, 0).zip_with_iter(numbers(4), int, buffer_size=1))
    with pytest.warns(UserWarning, match="drops its oldest"):
        assert [next(pairs), next(pairs)] == [(3, 3), (2, 2)]
    with pytest.raises(BufferError, match="larger buffer_size"):
        next(pairs)


@pytest.mark.parametrize("row", [{0: 1}, [1], DataChunk([1]), OrderedDict({0: 1}), UserDict({0: 1})])
def test_a_map_after_a_cache_does_not_write_into_it(row):
    pipe = items(row).in_memory_cache().map(lambda n: n + 1, input_col=0)
    assert [(type(each), each[0]) for _ in range(3) for each in pipe] == [(type(row), 2)] * 3


@pytest.mark.filterwarnings("ignore:Some child DataPipes")
def test_a_new_iterator_on_one_column_of_unzip_restarts_them_all():
    left, right = items((0, "a"), (1, "b")).unzip(2)
    old = iter(right)
    assert (next(iter(left)), next(old)) == (0, "a")
    new = iter(left)
    with pytest.raises(RuntimeError, match="invalidated"):
        next(old)
    assert list(zip(new, right, strict=True)) == [(0, "a"), (1, "b")]
