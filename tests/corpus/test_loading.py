import os
import pickle
import shutil
import unicodedata

import numpy as np
import pytest
import soundfile

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE, Audio
from speakerlab.corpus.bandwidth import select_sample_rate
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Phrase
from speakerlab.corpus.validation import decode_recording
from speakerlab.support.errors import AudioError, SpeakerlabError

KIM = "김민수"
KIM_NFD = unicodedata.normalize("NFD", KIM)


def get_labels(corpus):
    return [(r.speaker, r.phrase, r.take) for r in corpus.recordings]


def get_reasons(corpus):
    return {entry.path: entry.reason for entry in corpus.left_out}


def test_directory_ignores_system_files_and_normalises_names(write_files):
    directory = write_files(
        *("007/open door/10.WAV", "007/open door/2.wav", f"{KIM}/open door/1.wav", f"{KIM_NFD}/open door/2.Wav"),
        *("007/open door/._2.wav", "__MACOSX/007/1.wav", "007/.DS_Store", "007/open door/notes.txt", "stray.wav"),
    )
    (directory / "007" / "loop").symlink_to(directory)
    corpus = load_corpus(directory)
    assert get_labels(corpus) == [(s, "open door", t) for s, t in [("007", "2"), ("007", "10"), (KIM, "1"), (KIM, "2")]]
    assert set(get_reasons(corpus)) == {"007/open door/notes.txt", "stray.wav", "007/loop"}
    assert "passed over (3)" in str(corpus.health())
    assert [take.take for take in corpus.takes(KIM_NFD, "open door")] == ["1", "2"]


@pytest.mark.parametrize(
    ("layout", "path", "expected"),
    [
        (None, "dataset/zoom in/01_NO_03.wav", ("01", "zoom in", "03")),
        (None, "zoom in/01_NO_03.wav", ("01", "zoom in", "03")),
        (None, "recordings/7_theo_3.wav", ("theo", "7", "3")),
        (None, "7_theo_3.wav", ("theo", "7", "3")),
        (None, "data/01/7_01_3.wav", ("01", "7", "3")),
        (None, "01/7_01_3.wav", ("01", "7", "3")),
        (None, "ann/7/7_ann_3.wav", ("ann", "7", "7_ann_3")),
        (None, "ann/open/ann_NO_3.wav", ("ann", "open", "ann_NO_3")),
        ("fsdd", "recordings/7_theo_3.wav", ("theo", "7", "3")),
        ("{speaker}\\T{take:02d}D{Phrase}.wav", "ann/t01d5.flac", ("ann", "5", "01")),
        ("{speaker}/{phrase}_{take}", "ann/open_the_door_3.wav", ("ann", "open_the_door", "3")),
        ("*/{speaker} ({take})", "old/ann (2).wav", ("ann", "phrase", "2")),
        ("{speaker}/{session}/{phrase}-{take}", "ann/may/open-2.wav", ("ann", "open", "2")),
        ("{phrase}/{speaker}/*.wav", "open/ann/a.wav", ("ann", "open", "a")),
    ],
)
def test_layout_parses_path(write_files, layout, path, expected):
    assert get_labels(load_corpus(write_files(path), layout=layout)) == [expected]


def test_ambiguous_path_is_resolved_by_other_paths_or_left_out(write_files):
    directory = write_files("bob_open_1.wav", "mary_ann_open_1.wav", "jo_jo_shut_1.wav")
    corpus = load_corpus(directory, layout="{speaker}_{phrase}_{take}")
    assert get_labels(corpus) == [("bob", "open", "1"), ("mary_ann", "open", "1")]
    assert "'jo' saying 'jo_shut' or as 'jo_jo' saying 'shut'" in get_reasons(corpus)["jo_jo_shut_1.wav"]


def test_extension_typo_creates_no_phrase(write_files):
    corpus = load_corpus(write_files("a/T1D5wav.wav", "a/T2D5.wav", "a/T3D5.wav"), layout="{speaker}/T{take}D{phrase}")
    assert corpus.phrases == ("5",)
    assert "typo for '5'" in get_reasons(corpus)["a/T1D5wav.wav"]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (None, r"(?s)paths are like ann_open_1\.wav.*\{speaker\}/\{phrase\}_\{take\}"),
        ("{speaker}_{phrse}_{take}", "did you mean 'phrase'"),
        ("{phrase}_{take}", "pattern with {speaker}"),
        ("{speaker}_{phrase", "pattern with {speaker}"),
    ],
)
def test_invalid_or_unmatched_layout_raises(write_files, layout, message):
    with pytest.raises(SpeakerlabError, match=message):
        load_corpus(write_files("ann_open_1.wav"), layout=layout)


def test_invalid_source_raises(write_files, tmp_path):
    directory = write_files("a/b/1.wav")
    (tmp_path / "empty").mkdir()
    (tmp_path / "list.xlsx").touch()
    (directory / "a/b/1.wav").write_bytes(b"")
    cases = {"none": "no such folder", "empty": "no audio files", "list.xlsx": "CSV UTF-8"}
    for name, message in (cases | {"voices/a/b/1.wav": "not a corpus", "voices": "a/b/1.wav: .*empty"}).items():
        with pytest.raises(SpeakerlabError, match=message):
            load_corpus(tmp_path / name)


def test_bad_files_are_left_out_unless_check_is_false(write_files):
    directory = write_files("a/p/1.wav", "a/p/2.wav", "a/q/1.wav")
    (directory / "a/p/2.wav").write_text("hello")
    corpus = load_corpus(directory)
    assert [take.path for take in corpus.unusable] == ["a/p/2.wav"]
    assert "a/p/2.wav: not audio" in str(corpus.health())
    assert not load_corpus(directory, phrases="q").left_out
    unchecked = load_corpus(directory, check=False)
    assert len(unchecked.recordings) == 3
    assert load_corpus(unchecked).digest == corpus.digest


def test_duration_outlier_is_noted(write_files, make_word):
    directory = write_files("ann/open/1.wav", "ann/open/2.wav")
    soundfile.write(directory / "ann/open/3.wav", make_word(9, seconds=3), 16_000)
    assert load_corpus(directory).health().notes == [
        "Takes far longer or shorter than the rest, kept (1): ann/open/3.wav."
    ]


def test_duplicates_are_left_out(write_files):
    directory = write_files("a/p/2.wav", "a/p/3.wav", "a/p/4.wav", "b/p/1.wav")
    samples, rate = soundfile.read(directory / "a/p/2.wav", dtype="int16")
    soundfile.write(directory / "a/p/10.flac", samples, rate)
    soundfile.write(directory / "a/p/3.ogg", *soundfile.read(directory / "a/p/3.wav"))
    shutil.copy(directory / "a/p/4.wav", directory / "b/p/2.wav")
    corpus = load_corpus(directory)
    assert [take.path for take in corpus.recordings] == ["a/p/2.wav", "a/p/3.wav", "b/p/1.wav"]
    assert get_reasons(corpus)["a/p/10.flac"] == "a copy of a/p/2.wav"
    assert get_reasons(corpus)["a/p/3.ogg"] == "a copy of a/p/3.wav in another format"
    assert "b/p/2.wav, of speaker b" in get_reasons(corpus)["a/p/4.wav"]
    assert not corpus.unusable


def test_corpus_rate_follows_bandwidth(write_files, make_word):
    directory = write_files("a/p/1.wav", "a/p/2.wav", "a/p/3.wav")
    for take, rate in [(4, 8000), (5, 4000)]:
        soundfile.write(
            directory / f"a/p/{take}.wav", Audio(make_word(9), 16_000).resample(rate).resample(16_000).samples, 16_000
        )
    corpus = load_corpus(directory)
    assert corpus.rate == WIDE_RATE
    assert "may score badly (1): a/p/4.wav" in str(corpus.health())
    assert "bandwidth" in get_reasons(corpus)["a/p/5.wav"]
    assert corpus.select(takes=slice(3, None)).rate == NARROW_RATE
    assert load_corpus(write_files("a/p/6.wav", rate=8000)).rate == NARROW_RATE
    assert load_corpus(directory, check=False).rate == NARROW_RATE


def test_digest_depends_on_audio_and_labels_but_not_location(write_files, tmp_path):
    directory = write_files("a/p/1.wav", "a/p/2.wav", "b/p/1.wav")
    digest = load_corpus(directory).digest
    assert load_corpus(shutil.copytree(directory, tmp_path / "moved")).digest == digest
    (directory / "list.csv").write_text("path,speaker,phrase\nb/p/1.wav,b,p\na/p/2.wav,a,p\na/p/1.wav,a,p\n")
    assert load_corpus(directory / "list.csv").digest == digest
    (tmp_path / "moved/b").rename(tmp_path / "moved/c")
    assert len({digest, load_corpus(tmp_path / "moved").digest, load_corpus(write_files("b/p/1.wav")).digest}) == 3


def test_pickled_corpus_holds_no_audio_and_survives_chdir(write_files, monkeypatch):
    monkeypatch.chdir(write_files("a/p/1.wav"))
    pickled = pickle.dumps(load_corpus("."))
    monkeypatch.chdir("a")
    assert len(pickled) < 2000
    assert pickle.loads(pickled).recordings[0].read().seconds == 0.5


def test_non_utf8_file_name_is_escaped(write_files):
    try:
        directory = write_files(os.fsdecode(b"Jos\xe9/p/1.wav"))
    except OSError, UnicodeError:
        pytest.skip("this file system takes Unicode names only")
    assert load_corpus(directory).speakers == ("Jos\\xe9",)


def test_spreadsheet_manifest_is_parsed(write_files):
    directory = write_files("x/1.wav", "x/2.wav", f"x/{KIM_NFD}.wav")
    rows = [
        "Voices;;;;",
        "Speaker;Phrase;Take;Path;Phonemes",
        "007;0258;10,0;x\\1.wav;12",
        f"007;0258;2;{directory}/x/2.wav;",
    ]
    rows += [";;;;", f"{KIM_NFD};0258;1;x/{KIM}.wav;12", "007;0258;3;gone.wav;", "007;;4;x/4.wav;", ";0258;5;x/5.wav;"]
    (directory / "list.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    corpus = load_corpus(directory / "list.csv", phrases=258)
    assert get_labels(corpus) == [("007", "0258", "2"), ("007", "0258", "10"), (KIM, "0258", "1")]
    assert corpus.about("0258") == Phrase("0258", None, 12)
    assert get_reasons(corpus) == {
        "gone.wav": "no such file as gone.wav at the listed path; relative paths start beside the list",
        "x/4.wav": "line 8 has no phrase",
        "x/5.wav": "has no speaker",
    }
    assert len(load_corpus(directory / "list.csv", check=False).recordings) == 5


def test_whitespace_and_number_formats_are_normalised(write_files):
    directory = write_files("a.wav", "b.wav", "c.wav")
    rows = ["path,speaker,phrase,take", "a.wav,Jo Kim,p,1.0E+01", "b.wav,Jo\xa0Kim,p,2.00", "c.wav,Jo  Kim\u200b,p,3"]
    (directory / "list.csv").write_text("\n".join(rows), encoding="utf-8")
    assert get_labels(load_corpus(directory / "list.csv")) == [("Jo Kim", "p", take) for take in ("2", "3", "10")]


@pytest.fixture
def kaldi_directory(write_files):
    root = write_files("audio/one take.wav", "audio/2.wav")
    directory = root / "data" / "train"
    directory.mkdir(parents=True)
    (directory / "wav.scp").write_text(f"u10 audio/one take.wav\nu2\t{root}/audio/2.wav\nu3 touch {root}/ran |\n")
    (directory / "utt2spk").write_text("u10 007\r\nu2 007\r\n\r\nu3 007\r\nu4 007\r\n")
    (directory / "text").write_text("u10 two  five\nu2 two five \nu3 two five\nu4 two five\n")
    return directory


def test_kaldi_directory_is_loaded_without_running_commands(kaldi_directory):
    corpus = load_corpus(kaldi_directory)
    assert [take.path for take in corpus.takes("007", "two five")] == ["u2", "u10"]
    assert corpus.about("two five").digits == 2
    assert get_reasons(corpus)["u4"] == "has no entry in wav.scp"
    with pytest.raises(AudioError, match=r"u3: .*shell command"):
        corpus.unusable[0].read()
    assert not (kaldi_directory.parents[1] / "ran").exists()


def test_kaldi_segments_select_spans(kaldi_directory):
    full_samples = load_corpus(kaldi_directory).recordings[0].read().samples
    (kaldi_directory / "segments").write_text("u2 u2 0.1 0.3\nu10 u2 0.3 -1\nu3 u2 0.4 9\nu4 gone 0 1\n")
    corpus = load_corpus(kaldi_directory)
    first, second = (take.read().samples for take in corpus.recordings)
    np.testing.assert_array_equal(first, full_samples[1600:4800])
    np.testing.assert_array_equal(second, full_samples[4800:])
    assert [take.path for take in corpus.unusable] == ["u3", "u4"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("segments", "u2 u2 0,1 0,3", "'u2' needs a recording, a start"), ("utt2spk", "u2 a\nu2 b", "line 2.*twice")],
)
def test_invalid_kaldi_table_raises(kaldi_directory, name, text, message):
    (kaldi_directory / name).write_text(text)
    with pytest.raises(SpeakerlabError, match=message):
        load_corpus(kaldi_directory)


def test_demo_is_labelled_synthetic_and_corpus_passes_through():
    corpus = load_corpus()
    assert (corpus.label, corpus.rate) == ("demo (synthetic speech)", WIDE_RATE)
    assert load_corpus(corpus) is corpus


def test_real_corpora_load_without_options(real_speech):
    for name, shape in [("asc", (30, 20)), ("asc/dataset", (30, 20)), ("fsdd", (6, 10)), ("asc-digits.csv", (30, 10))]:
        corpus = load_corpus(real_speech / name, check=False)
        assert len(corpus.speakers) == shape[0]
        assert len(corpus.phrases) >= shape[1]
    assert load_corpus(real_speech / "fsdd", phrases=[7]).rate == NARROW_RATE
    assert load_corpus(real_speech / "asc", phrases="one").rate == WIDE_RATE


def test_empty_take_cell_names_its_line(write_files):
    manifest = write_files("a.wav", "b.wav") / "list.csv"
    manifest.write_text("path,speaker,phrase,take\na.wav,ann,p,7\nb.wav,ann,p,\n")
    with pytest.raises(SpeakerlabError, match=r"line 3: b\.wav has no take"):
        load_corpus(manifest)
    manifest.write_text("path,speaker,phrase,take\na.wav,ann,p,\nb.wav,ann,p,\n")
    assert "The take column is empty" in str(load_corpus(manifest).health())


def test_kaldi_directory_without_text_is_one_phrase(kaldi_directory):
    (kaldi_directory / "text").unlink()
    corpus = load_corpus(kaldi_directory)
    assert get_labels(corpus) == [("007", "phrase", "1"), ("007", "phrase", "3")]
    assert "no `text` file, so all takes are one phrase" in str(corpus.health())


@pytest.mark.parametrize("source", ["voices", "list.csv", "kaldi", "benchmark"])
def test_headerless_files_need_sample_rate(tmp_path, make_word, source):
    paths = [f"voices/{speaker}/p/1.pcm" for speaker in "abc"]
    contents = {path: (make_word(seed) * 2**15).astype("<i2").tobytes() for seed, path in enumerate(paths)} | {
        "list.csv": f"path,speaker,phrase\n{paths[0]},a,p".encode(),
        "kaldi/wav.scp": f"u {paths[0]}".encode(),
        "kaldi/utt2spk": b"u a",
        "benchmark/enrol.csv": f"path,speaker,phrase\n../{paths[0]},a,p".encode(),
        "benchmark/background.csv": f"path,speaker,phrase\n../{paths[1]},b,p".encode(),
        "benchmark/trials.csv": f"claim,phrase,path,speaker\na,p,../{paths[2]},c".encode(),
    }
    for name, data in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    corpus = load_corpus(tmp_path / source, sample_rate="16000")
    assert not corpus.left_out and {(take.rate, take.seconds) for take in corpus.recordings} == {(16_000, 0.5)}
    with pytest.raises(SpeakerlabError, match="set `sample_rate`"):
        load_corpus(tmp_path / source)


def test_enrolment_check_and_verification_both_refuse_audio_below_3_khz(tmp_path, make_word):
    for take in range(3):
        filtered = Audio(make_word(take), 16_000).resample(4000).resample(16_000)
        soundfile.write(tmp_path / f"ann_{take}.wav", filtered.samples, 16_000)
    corpus = load_corpus(tmp_path, layout="{speaker}_{take}")
    assert "an experiment uses but a verifier refuses (3)" in str(corpus.health())
    for take in corpus.recordings:
        with pytest.raises(AudioError, match="bandwidth") as error:
            select_sample_rate(take.read())
        recording, audio = decode_recording(take)
        assert (recording.problem, audio) == (str(error.value), None)


def test_reports_and_errors_hold_no_absolute_paths(write_files, kaldi_directory, tmp_path, monkeypatch):
    directory = write_files("a/p/1.wav")
    (directory / "relative.csv").write_text("path,speaker,phrase\na/p/1.wav,a,p\ngone.wav,a,p")
    (directory / "absolute.csv").write_text(f"path,speaker,phrase\n{directory}/a/p/1.wav,a,p\n{directory}/gone.wav,a,p")
    (directory / "invalid.csv").write_text("path,speaker\n")
    (directory / "audio/2.wav").unlink()
    monkeypatch.chdir(directory)
    for source in (".", "relative.csv", "absolute.csv", "data/train"):
        health = load_corpus(source).health()
        assert health.corpus.left_out and tmp_path.name not in str(health) + health._repr_html_()
    for source in ("invalid.csv", "missing", "data", "audio"):
        with pytest.raises(SpeakerlabError, match=f"^{source}: "):
            load_corpus(source)


def test_full_width_take_equals_ascii_take(write_files):
    manifest = write_files("a.wav") / "list.csv"
    manifest.write_text("path,speaker,phrase,take\na.wav,ann,p,\uff11", encoding="utf-8")
    assert get_labels(load_corpus(manifest)) == [("ann", "p", "1")]
