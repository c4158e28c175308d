from dataclasses import replace

import numpy as np
import pytest
import soundfile

from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Corpus, Phrase, describe_english_digits
from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import SpeakerlabError


def make_recordings(speakers=("ann", "Bob", "10", "9"), phrases=("007", "seven", "open"), takes=range(1, 12)):
    names = [(s, p, str(t)) for s in speakers for p in phrases for t in takes]
    return [Recording(*name, "/".join(name), None, digest=repr(name), seconds=1.0) for name in names]


def test_names_sort_as_text_and_takes_numerically():
    corpus = Corpus("c", make_recordings()[::-1])
    assert corpus.speakers == ("10", "9", "Bob", "ann")
    assert [take.take for take in corpus.takes("ann", "open")] == [str(take) for take in range(1, 12)]


def test_about_returns_phrase_metadata():
    corpus = Corpus("c", make_recordings(), phrase_info={"seven": describe_english_digits("seven")})
    assert [corpus.about(p) for p in corpus.phrases] == [Phrase("007"), Phrase("open"), Phrase("seven", 1, 5)]


def test_select_resolves_names():
    corpus = Corpus("c", make_recordings())
    subset = corpus.select(speakers="ann", phrases=[7])
    assert (subset.speakers, subset.phrases) == (("ann",), ("007",))
    with pytest.raises(SpeakerlabError, match="did you mean 'Bob'"):
        corpus.select(speakers=["bob"])
    with pytest.raises(SpeakerlabError, match="unknown phrase '7'"):
        Corpus("c", make_recordings(phrases=["07", "007"])).select(phrases=["7"])


def test_take_slices_partition_usable_and_unusable_recordings():
    recordings = [replace(r, problem="bad") if r.take in ("2", "7", "11") else r for r in make_recordings(["a"], ["p"])]
    subsets = [Corpus("c", recordings).select(takes=takes) for takes in (slice(4), slice(4, None))]
    assert [[r.take for r in subset.recordings] for subset in subsets] == [["1", "3", "4", "5"], ["6", "8", "9", "10"]]
    assert [[r.take for r in subset.unusable] for subset in subsets] == [["2"], ["7", "11"]]


def test_health_reports_defects_and_escapes_names(write_files, make_word):
    directory = write_files(*(f"ann/{p}/{t}.wav" for p in "pq" for t in range(5)), "<b>$x$/p/1.wav")
    soundfile.write(directory / "ann/p/2.wav", 0.5 * np.clip(make_word(50) * 6, -1, 1), 16_000)
    soundfile.write(directory / "ann/q/3.wav", make_word(51, seconds=3), 16_000)
    soundfile.write(directory / "ann/q/4.wav", make_word(52) + np.random.default_rng(0).normal(0, 0.15, 8000), 16_000)
    (directory / "ann/q/<i>\x1b.wav").touch()
    health = load_corpus(directory).health()
    for text in ["11: 1 to 5", "0.50 to 3.00 s", "<b>$x$ has 1 of 'p'", "<b>$x$ lacks 'q'", "kept (1): ann/p/2.wav"]:
        assert text in str(health)
    assert "ann/q/<i>\\x1b.wav: the file is empty" in str(health)
    assert "&lt;b&gt;" in health._repr_html_()
    assert "<b>" not in health._repr_html_() and "<i>" not in health._repr_html_()
    assert [take.path for take, _ in health.worst(3)] == ["ann/p/2.wav", "ann/q/3.wav", "ann/q/4.wav"]
    assert "background, kept (1): ann/q/4.wav" in str(health)


def test_only_health_for_testing_warns_about_take_counts():
    corpus = Corpus("c", make_recordings(["ann"], ["p"], range(5)) + make_recordings(["bob"], ["p"], range(3)))
    assert corpus.health().notes == ["Too few takes to test, since the first 4 enrol (1): bob has 3 of 'p'."]
    assert corpus.health(for_testing=False).notes == []


@pytest.mark.parametrize("where", ["take=1,take=10", "Take=01, take=010", {"take": [1, 10]}])
def test_where_filters_by_take_number(where):
    corpus = Corpus("c", make_recordings(["ann"], ["p"], ["01", "02", "10", "11"]))
    assert [take.take for take in corpus.select(where=where).recordings] == ["01", "10"]
    with pytest.raises(SpeakerlabError, match="unknown take '3'"):
        corpus.select(where="take=3")
