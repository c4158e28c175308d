"""Every output path expands `~`, also in the checks that protect an existing file."""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.workbook.cli import main

SCORES = "claim,phrase,path,speaker,score\na,one,1.wav,a,1\nb,one,1.wav,a,0\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    yield tmp_path / "home"
    assert not Path("~").exists()


def invoke_cli(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("table.csv", lambda path: sl.save_table(pd.DataFrame({"a": [1]}), path)),
        ("table.tex", lambda path: sl.save_table(pd.DataFrame({"a": [1]}), path)),
        ("figure.pdf", lambda path: sl.save_figure(Figure().subplots(), path)),
        ("voices", lambda path: sl.write_corpus(synthetic_corpus(1, ["25"], 1), path)),
        ("features.npz", lambda path: sl.save_features(synthetic_corpus(1, ["25"], 1), path, "dtw")),
    ],
)
def test_a_function_writes_under_the_home_directory(home, name, write):
    write(f"~/{name}")
    assert (home / name).exists()


def test_the_kaldi_export_writes_under_the_home_directory_and_overwrites_nothing(home):
    (home / "scores.csv").write_text(SCORES)
    assert invoke_cli("evaluate", str(home / "scores.csv"), "--kaldi", "~/scores", "~/trials").exit_code == 0
    assert (home / "scores").exists() and (home / "trials").exists()
    assert invoke_cli("evaluate", str(home / "scores.csv"), "--kaldi", "~/scores.csv", "~/other").exit_code == 2
    assert (home / "scores.csv").read_text() == SCORES


def test_a_verifier_is_saved_edited_and_scored_under_the_home_directory(home):
    sl.write_corpus(synthetic_corpus(5, ["25"], 4), "speech")
    for arguments in (
        ("enroll", "speech", "--system", "dtw", "--out=~/a.voices"),
        ("remove", "~/a.voices", "s01"),
        ("score", "~/a.voices", "speech", "--out=~/scores.csv"),
    ):
        result = invoke_cli(*arguments)
        assert result.exit_code == 0, result.output
    assert (home / "scores.csv").exists()
    stale = sl.Verifier.load("~/a.voices")
    assert invoke_cli("remove", str(home / "a.voices"), "s02").exit_code == 0
    with pytest.raises(sl.SpeakerlabError, match="changed since"):
        stale.save("~/a.voices")
