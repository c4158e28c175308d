import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.support import workers
from speakerlab.support.cache import load_or_compute
from speakerlab.support.provenance import fingerprint_constants, get_versions
from speakerlab.systems import hmm_cohort
from speakerlab.systems.hmm_cohort import HmmCohort

CORPUS = synthetic_corpus(6, ["25"], 6)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEAKERLAB_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "results"


def score_targets(corpus, system="dtw"):
    return sl.run_experiment(corpus, system).scores()[0]


def test_cache_is_shared_between_cohorts_and_never_stale(cache, tmp_path):
    directory = sl.write_corpus(CORPUS, tmp_path / "takes")

    def list_new_entries(**settings):
        before = set(cache.glob("*.entry"))
        sl.run_experiment(sl.load_corpus(directory), sl.make_system("hmm-cohort", **settings))
        return {entry.name.split("-")[0] for entry in set(cache.glob("*.entry")) - before} - {"problems", "bank"}

    assert list_new_entries() == {"features", "models", "scores"}
    assert list_new_entries(distance=3, lower_limit=1, measure="cross") == set()
    assert list_new_entries(mixtures=2) == {"models", "scores"}
    assert "features" in list_new_entries(cepstra=10)
    edited = directory / "s01/25/6.wav"
    before = edited.stat()
    soundfile.write(edited, soundfile.read(edited)[0][::-1], 16_000)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_new_entries() == {"features", "scores"}
    sl.clear_cache()
    assert not list(cache.iterdir())


def test_replaced_reader_gives_the_same_scores_as_a_transform(cache):
    def apply_low_pass(samples, rate):
        return np.convolve(samples, np.float32([1, 0.8]), "same")

    def replace_reader(take):
        return replace(take, read=lambda: sl.Audio(apply_low_pass(take.read().samples, 0), 16_000))

    clean = score_targets(CORPUS)
    with_readers = replace(
        CORPUS, recordings=tuple(replace_reader(r) if int(r.take) > 4 else r for r in CORPUS.recordings)
    )
    assert (score_targets(with_readers) != clean).all()
    assert np.array_equal(
        score_targets(CORPUS.transformed(apply_low_pass, takes=slice(4, None))), score_targets(with_readers)
    )
    with pytest.raises(sl.SpeakerlabError, match="a transform must return"):
        CORPUS.transformed(lambda samples, rate: None)


def test_transform_with_a_changed_variable_is_applied_again(cache):
    def add_noise(samples, rate):
        return samples + level * np.random.default_rng(0).normal(size=len(samples))

    level = 0.001
    corpus = CORPUS.transformed(add_noise)
    before = score_targets(corpus)
    level = 0.01
    assert score_targets(corpus) != pytest.approx(before)
    assert np.array_equal(score_targets(corpus), score_targets(CORPUS.transformed(add_noise)))


def test_a_file_that_changes_after_loading_is_not_stored_under_its_old_digest(cache, tmp_path):
    directory = sl.write_corpus(CORPUS, tmp_path / "takes")
    corpus, file = sl.load_corpus(directory), directory / "s01/25/6.wav"
    original = file.read_bytes()
    soundfile.write(file, soundfile.read(file)[0][::-1], 16_000)
    changed = score_targets(corpus)
    file.unlink()
    with pytest.raises(sl.SpeakerlabError, match=r"6\.wav has changed"):
        score_targets(corpus)
    file.write_bytes(original)
    assert score_targets(corpus).sum() > changed.sum() + 1


def test_code_that_is_changed_in_memory_is_what_runs(cache, monkeypatch):
    before, score = score_targets(CORPUS, "hmm-cohort"), HmmCohort.score
    with monkeypatch.context() as patch:
        patch.setattr(HmmCohort, "score", lambda *arguments: 2 * score(*arguments))
        assert score_targets(CORPUS, "hmm-cohort") != pytest.approx(before)
    with monkeypatch.context() as patch:
        patch.setattr(hmm_cohort, "_SECONDS_PER_STATE", 0.05)
        unnamed = replace(CORPUS, phrase_info={})
        assert score_targets(unnamed, "hmm-cohort") != pytest.approx(before)
    assert np.array_equal(score_targets(unnamed, "hmm-cohort"), before)


class LastTake:
    def __call__(self, takes):
        return 3


@pytest.mark.parametrize("replacement", [partial(lambda n, takes: n, 3), Mock(return_value=3), LastTake()])
def test_any_callable_that_replaces_a_function_is_what_runs(cache, monkeypatch, replacement):
    before = score_targets(CORPUS)
    monkeypatch.setattr("speakerlab.systems.dtw.representative", replacement)
    assert score_targets(CORPUS) != pytest.approx(before)
    monkeypatch.undo()
    assert fingerprint_constants() is not None


def test_source_that_is_edited_after_import_stores_nothing_for_later_processes(cache, tmp_path):
    shutil.copytree(Path(sl.__file__).parent, tmp_path / "speakerlab", ignore=shutil.ignore_patterns("__pycache__"))
    template = "from speakerlab.support.cache import load_or_compute; print(load_or_compute('test', 1, lambda: {!r}))"
    edit = "import speakerlab; open('speakerlab/systems/dtw.py', 'a').write('# new'); "
    outputs = [
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip()
        for program in (edit + template.format("old"), template.format("new"), template.format("not needed"))
    ]
    assert outputs == ["old", "new", "new"]


def test_worker_with_other_code_refuses_the_task():
    assert workers._run_task(abs, get_versions(), -1) == 1
    with pytest.raises(sl.SpeakerlabError, match="another version of speakerlab"):
        workers._run_task(abs, get_versions() | {"code": "other"}, -1)


def test_edited_user_system_is_never_read_from_the_cache(cache):
    def define_system(offset):
        class Subclass(HmmCohort):
            def score(self, models, tests):
                return super().score(models, tests) + offset

        return Subclass()

    first, second = (sl.run_experiment(CORPUS, define_system(offset)).scores(sl.raw)[0] for offset in (0, 5))
    assert second == pytest.approx(first + 5, abs=1e-5)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-3], lambda data: data.replace(b"abc", b"abd")]
)
def test_a_damaged_entry_is_computed_again(cache, damage):
    load_or_compute("test", 1, lambda: "abc")
    (entry,) = cache.glob("*.entry")
    entry.write_bytes(damage(entry.read_bytes()))
    assert load_or_compute("test", 1, lambda: "again") == load_or_compute("test", 1, lambda: "a third time") == "again"


def test_concurrent_requests_compute_once(cache):
    computed, barrier = [], threading.Barrier(4)

    def request_entry(_):
        barrier.wait()
        return load_or_compute("test", 1, lambda: computed.append(threading.Event().wait(0.1)) or len(computed))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(request_entry, range(4))) == [1, 1, 1, 1]


def test_cache_evicts_the_least_recently_used_entry(cache, monkeypatch):
    monkeypatch.setenv("SPEAKERLAB_CACHE_GB", "0.0000025")
    for key in (1, 2, 1, 3):
        load_or_compute("test", key, lambda: bytes(1000))
        threading.Event().wait(0.02)
    assert [load_or_compute("test", key, lambda: "gone") == "gone" for key in (1, 3, 2)] == [False, False, True]


def test_unwritable_cache_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPEAKERLAB_CACHE", str(tmp_path / "file"))
    assert load_or_compute("test", 1, lambda: 5) == 5
