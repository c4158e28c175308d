import shutil
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from tqdm import tqdm

from speakerlab.corpus import downloads
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Phrase
from speakerlab.support.errors import SpeakerlabError

PATHS = {"asc": "dataset/seven/01_NO_01.wav", "fsdd": "recordings/7_01_0.wav", "audiomnist": "data/01/7_01_0.wav"}


@pytest.fixture
def faults():
    """The status codes of the server's next faulty responses."""
    return []


@pytest.fixture
def sleep_calls(monkeypatch):
    sleep_calls = []
    monkeypatch.setattr(time, "sleep", sleep_calls.append)
    return sleep_calls


@pytest.fixture
def serve_archive(tmp_path, monkeypatch, write_files, faults, sleep_calls):
    """Return a function that serves a GitHub-style archive on the loopback interface."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not faults:
                return super().do_GET()
            self.send_response(faults.pop())  # a 200 is truncated before its Content-Length
            super().send_header("Content-Length", "9")
            super().send_header("Retry-After", "7")
            return self.end_headers()

        def send_header(self, name, value):
            if name != "Content-Length":
                super().send_header(name, value)

    monkeypatch.setattr("tqdm.tqdm", partial(tqdm, disable=False))  # the tests run with bars off
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(downloads, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("SPEAKERLAB_DATA", str(tmp_path / "home"))

    def create_archive(name):
        repository, commit = downloads.SOURCES[name]
        top_directory = f"{repository.split('/')[1]}-{commit}"
        directory = write_files(f"{top_directory}/{PATHS[name]}", f"{top_directory}/LICENSE")
        return tmp_path / shutil.make_archive(tmp_path / "site" / repository / "archive" / commit, "zip", directory)

    yield create_archive
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", PATHS)
def test_corpus_is_downloaded_once_with_progress(serve_archive, tmp_path, capsys, name):
    archive = serve_archive(name)
    corpus = load_corpus(name)
    assert capsys.readouterr().err.split("\r")[-1].startswith(tqdm.format_sizeof(archive.stat().st_size, "B"))
    assert (corpus.name, corpus.speakers) == (name, ("01",))
    assert corpus.about(corpus.phrases[0]) == (Phrase("seven", 1) if name == "asc" else Phrase("7", 1, 5))
    assert (tmp_path / "home" / name / "LICENSE").exists()
    archive.unlink()
    assert load_corpus(name).digest == corpus.digest


def test_failed_download_names_offline_path(serve_archive, tmp_path):
    archive = serve_archive("fsdd").rename(tmp_path / "saved.zip")
    with pytest.raises(SpeakerlabError, match=f"(?s)could not be downloaded.*404.*as {tmp_path}/home/fsdd.zip"):
        load_corpus("fsdd")
    archive.rename(tmp_path / "home/fsdd.zip")
    assert len(load_corpus("fsdd").recordings) == 1


def test_truncated_download_leaves_no_files(serve_archive, tmp_path):
    archive = serve_archive("fsdd")
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(SpeakerlabError, match="damaged"):
        load_corpus("fsdd")
    assert not list((tmp_path / "home").rglob("*.wav")) + list((tmp_path / "home").rglob("*.zip"))


def test_download_retries_after_server_and_connection_errors(serve_archive, faults, sleep_calls):
    serve_archive("fsdd")
    faults += [200, 503, 429]
    assert len(load_corpus("fsdd").recordings) == 1
    assert 7 in sleep_calls


def test_rate_limit_error_is_explained(serve_archive, faults):
    faults += [429] * 4
    with pytest.raises(SpeakerlabError, match="too many requests came from this network"):
        load_corpus("fsdd")
