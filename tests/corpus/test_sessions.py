import numpy as np
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.sessions import rank_sessions


@pytest.mark.parametrize(
    "names",
    [
        "april may june",
        "Jan Feb Sept Oct",
        "s1 s2 s10",
        "2023-12-30 2024-1-5 2024-01-20",
        "30.12.2023 05.01.2024 02.03.2024",
        "12/30/23 1/5/24 2/3/24",
        "dec2023 3-jan-2024 jan-20-2024 2024-may",
        "monday thu friday",
        "morning afternoon evening",
        "train test",
        "car office",
    ],
)
def test_sessions_sort_chronologically(names):
    sessions = [(name,) for name in names.split()]
    ranks, notes = rank_sessions(reversed(sessions))
    assert [ranks[session] for session in sessions] == list(range(1, len(sessions) + 1))
    assert ", ".join(names.split()) in notes[0]


def test_layout_sessions_are_ordered_and_survive_writing(write_files, tmp_path):
    directory = write_files(*(f"ann/{month}/open-{take}.wav" for month in ("june", "may") for take in (10, 1)))
    corpus = sl.load_corpus(directory, layout="{speaker}/{session}/{phrase}-{take}")
    labels = [(take.columns, take.take) for take in corpus.recordings]
    assert labels == [({"session": month}, take) for month in ("may", "june") for take in ("1", "10")]
    reloaded = sl.load_corpus(sl.write_corpus(corpus, tmp_path / "copy"))
    for original, copy in zip(corpus.recordings, reloaded.recordings, strict=True):
        np.testing.assert_allclose(copy.read().samples, original.read().samples, atol=1e-6)


@pytest.mark.parametrize(
    ("takes", "expected"), [(("1", "1", "2"), "bca"), (("", "", ""), "bca"), (("1", "3", "2"), "acb")]
)
def test_manifest_keeps_extra_columns_and_orders_by_session(write_files, takes, expected):
    directory = write_files("a.wav", "b.wav", "c.wav")
    rows = "Level,path,speaker,phrase,take,Session\n1,a.wav,x,p,{},june\n3,b.wav,x,p,{},may\n2,c.wav,x,p,{},may"
    (directory / "list.csv").write_text(rows.format(*takes))
    recordings = {take.path[0]: take for take in sl.load_corpus(directory / "list.csv").recordings}
    assert "".join(recordings) == expected
    assert recordings["a"].columns == {"level": "1", "session": "june"}


def test_kaldi_segment_selects_channel(tmp_path, make_word):
    call = np.column_stack([make_word(1, seconds=1), make_word(2, seconds=1) / 2])
    soundfile.write(tmp_path / "call.wav", call, 16_000)
    texts = {"wav.scp": "c call.wav", "utt2spk": "a ann\nb bob\nn cy", "text": "a p\nb p\nn p"}
    for name, text in (texts | {"segments": "a c 0 1 0\nb c 0 1 1\nn c 0 1"}).items():
        (tmp_path / name).write_text(text)
    corpus = sl.load_corpus(tmp_path)
    np.testing.assert_allclose(np.column_stack([take.read().samples for take in corpus.recordings]), call, atol=1e-4)
    assert "different talkers" in corpus.unusable[0].problem
    (tmp_path / "segments").write_text("a c 0 1 left")
    with pytest.raises(sl.SpeakerlabError, match="channel counted from 0"):
        sl.load_corpus(tmp_path)
