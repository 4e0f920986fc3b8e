"""Which pipes let a resume skip, and how much it does again."""

import pytest

from tests.reference.helpers import loader_of, numbers, take
from tests.reference.pipes.samples import items


def stopped(graph, steps):
    with loader_of(graph) as loader:
        outputs = iter(loader)
        return take(outputs, steps), loader.state_dict(include_graph=False), list(outputs)


def files_of(folder, texts):
    for number, text in enumerate(texts):
        (folder / str(number)).write_text(text)
    return items(*(str(folder / str(number)) for number in range(len(texts)))).sharding_filter().open_files()


def test_opened_and_parsed_files_resume_on_another_layout(tmp_path):
    graph = files_of(tmp_path, "0123456").parse_json_files()
    seen, state, _ = stopped(graph, 3)
    with loader_of(graph, 2, state=state) as loader:
        assert [document for _, document in [*seen, *loader]] == list(range(7))


def test_read_from_stream_is_replayed_since_an_empty_file_gives_nothing(tmp_path):
    graph = files_of(tmp_path, ["a", "", "b", "c"]).read_from_stream()
    _, state, rest = stopped(graph, 2)
    with loader_of(graph, state=state) as loader:
        assert "replays" in loader.explain()
        assert list(loader) == rest == [(str(tmp_path / "3"), "c")]


@pytest.mark.parametrize(
    "batched",
    [
        lambda pipe: pipe.bucketbatch(20),
        lambda pipe: pipe.max_token_bucketize(20, lambda n: 1),
        lambda pipe: pipe.groupby(lambda n: n // 20, group_size=20),
    ],
)
def test_batches_before_the_filter_are_done_again_for_under_256_samples(batched):
    calls = []
    graph = batched(numbers(1000)).sharding_filter().map(lambda batch: calls.extend(batch) or list(batch))
    _, state, rest = stopped(graph, 45)
    calls.clear()
    with loader_of(graph, state=state) as loader:
        assert list(loader) == rest
    assert 100 <= len(calls) < 100 + 256
