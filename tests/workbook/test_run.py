import base64
import json
import re
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest

from speakerlab import __version__
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.writing import write_corpus
from speakerlab.support.workers import get_core_count
from speakerlab.workbook.results import hash_values

AUDIO_CELL = """
import base64, ipywidgets, numpy as np
from IPython.display import Audio, Markdown, display
from speakerlab.corpus.audio import Audio as Sound
from speakerlab.views.notebook import listen

sound = Sound(np.random.default_rng(0).uniform(-1, 1, 16000).astype("float32"), 16000)
player, wav_player = listen(sound, "<b>take</b>"), Audio(sound.samples, rate=16000)
box = ipywidgets.Output()
with box:
    display(wav_player)
display(player, wav_player, Markdown(player.data), box)
display(ipywidgets.VBox([ipywidgets.HTML(player.data), ipywidgets.Audio(value=wav_player.data)]))
display({"audio/wav": base64.b64encode(wav_player.data).decode()}, raw=True)
"""


def count_base64_strings(directory):
    """Count the long base64 strings in the files under `directory`."""
    return sum(len(re.findall(rb"[\w+/]{500,}", path.read_bytes())) for path in Path(directory).rglob("*.*"))


def test_parameters_reach_the_notebooks_that_declare_them(workspace):
    write_corpus(synthetic_corpus(2, ["25"], 1), "my voices")
    source = "import os, sys; from speakerlab.workbook.results import hash_values\n"
    source += "record({}, speech, python=hash_values(sys.executable), threads=os.environ['OMP_NUM_THREADS'])"
    workspace.write_notebook(
        "sub/a", "corpus = 'demo'\nwho = ''", "record({'who': who}, speech, value='is ' + who, eer=0.25)", source
    )
    workspace.write_notebook("b", "lower_limit = 2", "record({}, speech, value=repr(lower_limit))")
    who = '=007 "$(x)" \\ 김'
    result = workspace.invoke_cli(
        "run", "sub/a.ipynb", "b", "--corpus", "my voices", "-p", "who", who, "-p", "lower_limit", "3"
    )
    assert result.exit_code == 0, result.output
    assert str(Path("results/workbook/index.html").absolute()) in result.stdout
    first, second = workspace.read_rows("results/workbook")
    assert (first["value"], first["who"], first["eer"], second["value"], second["who"]) == (
        "is " + who,
        "'" + who,
        "0.25",
        "3",
        "",
    )
    assert (first["corpus"], first["python"]) == ("my voices", hash_values(sys.executable))
    assert int(first["threads"]) == get_core_count()
    assert (first["corpus_digest"], first["speakerlab_version"], first["numpy_version"]) == (
        "abc",
        __version__,
        np.__version__,
    )
    assert json.loads(Path("results/workbook/results.json").read_text())["runs"][1]["status"] == "done"
    assert workspace.invoke_cli("run", "sub/a.ipynb", "b", "--jobs", "2", "--out", "shared").exit_code == 0
    assert int(workspace.read_rows("shared")[0]["threads"]) == max(1, get_core_count() // 2)
    executed = nbformat.read("results/workbook/a.ipynb", 4)
    nbformat.validate(executed)
    assert executed.metadata.papermill.parameters["who"] == who
    assert executed.cells[-1].source == source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "-p", "distanse", "2"], "did you mean 'distance'"),
        (["a", "-p", "distance", "far"], "distance must be a number"),
        (["a", "-p", "distance", "1", "-p", "distance", "2"], "distance is given twice"),
        (["a", "--corpus", "nowhere"], "'nowhere' is no file or directory"),
        (["a", "-p", "phrases", "2581"], "did you mean '2580'"),
        (["a", "--jobs", "0"], "jobs must be"),
        (["a", "--out", "."], "holds the notebooks to run"),
        (["a", "missing.ipynb"], "unknown notebook 'missing.ipynb'"),
        (["notes.txt"], "not a Jupyter notebook"),
    ],
)
def test_invalid_input_is_rejected_before_any_run(workspace, arguments, message):
    workspace.write_notebook("a", "corpus = 'demo'\nphrases = None\ndistance = 'auto'")
    Path("notes.txt").write_text("notes")
    result = workspace.invoke_cli("run", *arguments)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert {path.name for path in Path().iterdir()} == {"a.ipynb", "notes.txt"}


def test_a_second_run_archives_the_first(workspace):
    workspace.write_notebook("a", "takes = 1", "record({}, speech, value=takes)")
    Path("out").mkdir()
    Path("out/index.html").write_text("my own page")
    assert workspace.invoke_cli("run", "a", "--out", "out").exit_code == 0
    first = Path("out/a.ipynb").read_text()
    result = workspace.invoke_cli("run", "a", "--out", "out", "-p", "takes", 2)
    page_archive, run_archive = sorted(Path("out/earlier").iterdir())
    assert str(run_archive) in result.stderr
    assert ((page_archive / "index.html").read_text(), (run_archive / "a.ipynb").read_text()) == ("my own page", first)
    assert [workspace.read_rows(directory)[0]["value"] for directory in (run_archive, "out")] == ["1", "2"]


def test_a_report_contains_audio_only_on_request(workspace):
    workspace.write_notebook("good", "", AUDIO_CELL)
    workspace.write_notebook("bad", "", AUDIO_CELL, "1 / 0")
    assert workspace.invoke_cli("run", "good", "bad", "--out", "no_audio").exit_code == 1
    assert [row["status"] for row in workspace.read_rows("no_audio")] == ["done", "failed"]
    assert count_base64_strings("no_audio") == 0
    nbformat.validate(nbformat.read("no_audio/good.ipynb", 4))
    assert "&lt;b&gt;take" in Path("no_audio/good.html").read_text()

    assert workspace.invoke_cli("run", "good", "--out", "audio", "--audio").exit_code == 0
    (wav,) = re.findall(r"data:audio/wav;base64,([^\"]+)", Path("audio/good.html").read_text())
    assert len(base64.b64decode(wav)) > 32000
    assert count_base64_strings("audio") >= 7
    assert "voices in it" in workspace.invoke_cli("run", "good", "--out", "audio").stderr


def test_the_index_shows_the_figure_tagged_headline(workspace):
    cells = (f"display({{'image/png': '{image}'}}, raw=True)" for image in ("AAAA", "BBBB"))
    notebook = nbformat.read(workspace.write_notebook("a", "", *cells), 4)
    notebook.cells[-1].metadata.tags = ["headline"]
    nbformat.write(notebook, "a.ipynb")
    assert workspace.invoke_cli("run", "a").exit_code == 0
    assert re.findall(r"base64,(\w+)", Path("results/workbook/index.html").read_text()) == ["BBBB"]


def test_a_kernel_flushes_files_and_runs_finalisers(workspace):
    workspace.write_notebook(
        "a",
        "",
        "import tempfile\nscratch = tempfile.TemporaryDirectory(dir='.')",
        "log = open('log', 'w')\nlog.write('kept')",
    )
    assert workspace.invoke_cli("run", "a").exit_code == 0
    assert Path("log").read_text() == "kept"
    assert not list(Path().glob("tmp*"))


def test_an_error_inside_a_widget_fails_the_run(workspace):
    workspace.write_notebook("a", "", "import ipywidgets\nwith ipywidgets.Output():\n    1 / 0")
    assert workspace.invoke_cli("run", "a").exit_code == 1
    assert "ZeroDivisionError" in workspace.read_rows("results/workbook")[0]["cause"]


def test_a_notebook_for_one_system_is_given_only_that_systems_settings(workspace):
    workspace.write_notebook("all", "distance = 'auto'", "record({}, speech, value=distance)")
    path = workspace.write_notebook(
        "one", "system = 'default'\ndistance = None", "record({}, speech, value=str(distance))"
    )
    path.write_text(path.read_text().replace('"parameters"', '"parameters", "one-system"'))
    assert "default system has no setting 'distance'" in workspace.invoke_cli("run", "one", "-p", "distance", 2).stderr
    assert workspace.invoke_cli("run", "all", "one", "-p", "distance", 2).exit_code == 0
    assert [row["value"] for row in workspace.read_rows("results/workbook")] == ["2.0", "None"]


def test_an_edit_to_the_package_during_a_batch_is_named_as_the_cause(workspace, monkeypatch):
    monkeypatch.setattr("speakerlab.workbook.execution.get_versions", lambda: {"code": "edited"})
    workspace.write_notebook("a", "")
    result = workspace.invoke_cli("run", "a")
    assert result.exit_code == 1
    assert "code was edited after this batch began" in result.stderr


def test_a_long_temporary_directory_does_not_stop_the_kernel(workspace, monkeypatch):
    directory = Path("t" * 113).absolute()
    directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    workspace.write_notebook("a", "")
    assert workspace.invoke_cli("run", "a").exit_code == 0
