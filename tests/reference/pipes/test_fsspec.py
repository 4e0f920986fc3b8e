"""fsspec, on the local disk and against an HTTP server on loopback."""

import functools
import http.server
import os
import sys
import threading

import pytest

from dataloader2.datapipes.iter import FSSpecFileLister
from dataloader2.error import DamagedFileError
from tests.reference.helpers import loader_of, take
from tests.reference.pipes.catalogue import SIZE, lines, samples
from tests.reference.pipes.samples import FILES, contents, items


class Handler(http.server.SimpleHTTPRequestHandler):
    """With `?cut` it hangs up in mid-file, and with `?unsized` it states no length."""

    def send_header(self, keyword, value):
        if keyword != "Content-Length" or "unsized" not in self.path:
            super().send_header(keyword, value)

    def copyfile(self, source, outputfile):
        outputfile.write(source.read(4 if "cut" in self.path else -1))

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def url(corpus):
    pytest.importorskip("aiohttp", reason="the extra `fsspec` is not installed")
    handler = functools.partial(Handler, directory=corpus)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_lists_sorted_by_masks_on_the_whole_path(corpus):
    wanted = [f"{corpus}/{part}.{kind}" for part in range(FILES) for kind in ("csv", "tar")]
    assert list(FSSpecFileLister(str(corpus), ["*.tar", "*.csv"])) == wanted
    assert list(FSSpecFileLister([f"file://{corpus}"], "*/0.t??")) == [
        f"file://{corpus}/0.{kind}" for kind in ("tar", "txt")
    ]
    assert list(FSSpecFileLister(wanted[0])) == [wanted[0]]
    assert len(list(FSSpecFileLister(corpus))) == len(os.listdir(corpus))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        list(FSSpecFileLister(corpus / "nowhere"))


def test_what_is_listed_in_a_chain_can_be_opened(corpus):
    listed = FSSpecFileLister(f"zip://::{corpus}/0.zip", "03.cls")
    assert contents(listed.open_files_by_fsspec("rb")) == [(f"zip://03.cls::{corpus}/0.zip", b"3")]


def test_a_missing_fsspec_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    for pipe in FSSpecFileLister("a"), items("a").open_files_by_fsspec():
        with pytest.raises(ImportError, match=r"pip install 'fsspec\[http\]'"):
            list(pipe)


@pytest.mark.parametrize("options", [{}, {"block_size": 0}], ids=["blocks", "stream"])
def test_shards_over_http_go_through_workers_and_resume(url, options):
    listed = FSSpecFileLister(url, "*.tar")
    assert list(listed) == [f"{url}{part}.tar" for part in range(FILES)]  # and the fork finds a session open
    files = listed.shuffle().sharding_filter().open_files_by_fsspec("rb", kwargs_for_open=options)
    graph = samples(files.load_from_tar())
    with loader_of(graph, 2) as loader:
        outputs = iter(loader)
        seen, state, rest = take(outputs, 9), loader.state_dict(), list(outputs)
    assert sorted(seen + rest) == list(range(SIZE))
    with loader_of(graph, 2, state=state) as loader:
        assert list(loader) == rest


@pytest.mark.parametrize("query", ["", "?unsized"])
def test_text_over_http(url, query):
    assert list(lines(items(f"{url}0.txt{query}").open_files_by_fsspec())) == list(range(6))
    assert list(lines(items(f"{url}0.gz{query}").open_files_by_fsspec("rb").decompress("gzip"))) == list(
        range(6)
    )


def test_a_zip_over_http(url, tmp_path):
    files = items(f"simplecache::{url}0.zip").open_files_by_fsspec(
        "rb", simplecache={"cache_storage": str(tmp_path)}
    )
    assert list(samples(files.load_from_zip())) == list(range(6))


@pytest.mark.parametrize("options", [{}, {"block_size": 0}], ids=["blocks", "stream"])
def test_a_transfer_that_breaks_off_is_no_end_of_the_data(url, options):
    def opened(name):
        return items(url + name).open_files_by_fsspec("rb", kwargs_for_open=options)

    with pytest.raises(Exception, match=r"(While reading|Cannot read) http\S+0\.txt"):
        list(opened("0.txt?cut").readlines())
    with pytest.raises(DamagedFileError, match=r"0\.tar"):
        list(opened("0.tar?cut&unsized").load_from_tar())
    with pytest.raises(FileNotFoundError, match="absent"):
        list(opened("absent").readlines())


def test_a_server_without_range_requests_is_no_damage(url):
    file = items(f"{url}0.tar").open_files_by_fsspec("rb", kwargs_for_open={"block_size": 512})
    with pytest.raises(ValueError, match="range requests") as caught:
        contents(file.load_from_tar())
    assert caught.type is ValueError
