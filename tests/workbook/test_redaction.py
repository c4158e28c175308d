import json
import sys
from pathlib import Path

import pytest

from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.writing import write_corpus
from speakerlab.workbook.redaction import label_paths, make_redactor, shorten_path

PRINT_PATHS = """
import os, pandas as pd, helper, speakerlab as sl
speech = sl.load_corpus(corpus)
print(corpus, noise, os.getcwd(), os.path.dirname(corpus), helper.__file__, pd.__file__)
trials = pd.DataFrame({"path": [take.path for take in speech.recordings], "score": 1.0, "target": True})
record({"corpus": corpus, "noise": noise}, speech)
if x == 2:
    helper.read_missing_file(corpus)
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "alice"
    (home / "project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.mark.parametrize(
    ("working_directory", "path", "expected"),
    [
        ("/home/alice/project", "/home/alice/project/voices", "voices"),
        ("/home/alice/project", "/home/alice/data/voices", "../data/voices"),
        ("/home/alice/project", "/mnt/lab/voices", ".../voices"),
        ("/home/bob", "/home/alice/voices", "~/voices"),
        ("/scratch/project", "/scratch/alice/voices", ".../voices"),
        ("/scratch/project", "/home/alice/voices", "~/voices"),
    ],
)
def test_a_short_path_is_relative_and_has_no_user_name(monkeypatch, working_directory, path, expected):
    monkeypatch.setenv("HOME", "/home/alice")
    monkeypatch.setattr(Path, "cwd", lambda: Path(working_directory))
    assert shorten_path(Path(path)) == expected


def test_only_whole_paths_are_redacted_and_labels_stay_distinct():
    redact_paths = make_redactor(label_paths([Path("/data/a/test"), Path("/data/b/test")]))
    assert redact_paths(["/data/a/test/1.wav", "/data/b/test"]) == [".../test/1.wav", ".../test (1)"]
    assert redact_paths("\x1b[32m/data/a/tests file:///data/c") == "\x1b[32m.../tests file://.../c"
    unchanged = ["{speaker}/data", "</data>", "https://example.org/data/a", "/database", "QUJD/data/a"]
    assert redact_paths(unchanged) == unchanged


@pytest.mark.parametrize("is_absolute", [False, True])
def test_no_result_file_holds_an_absolute_path_or_the_user_name(workspace, home, monkeypatch, is_absolute):
    monkeypatch.chdir(home / "project")
    corpus = home / "데이터 & more" / "voices"
    write_corpus(synthetic_corpus(2, ["25"], 1), corpus)
    Path("helper.py").write_text("def read_missing_file(directory):\n    open(directory + '/missing')")
    workspace.write_notebook("toy", "corpus = 'demo'\nlayout = None\nnoise = None\nx = 0", PRINT_PATHS)
    relative = "../데이터 & more/voices"
    settings = {"corpus": str(corpus) if is_absolute else relative, "noise": str(next(corpus.rglob("*.wav")))}
    if is_absolute:
        grid = workspace.write_grid(json.dumps({"notebook": "toy", "grid": settings | {"x": [1, 2]}}))
        result = workspace.invoke_cli("sweep", grid, "--out", "out")
    else:
        result = workspace.invoke_cli("run", "toy", "--corpus", relative, "-p", "x", 2, "--out", "out")
    assert result.exit_code == 1, result.output
    rows = workspace.read_rows("out")
    assert rows[-1]["corpus"] == relative
    assert rows[-1]["cause"].endswith(f"No such file or directory: '{relative}/missing'")
    assert len(list(Path("out").glob("*/scores.csv"))) == is_absolute
    for path in Path("out").rglob("*"):
        text = path.name + (path.read_text() if path.is_file() else "")
        assert not [private for private in ("alice", home.parent.name, sys.prefix) if private in text], path
