import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from speakerlab.workbook import batch, lab, notebooks

SCORES = "claim,phrase,path,speaker,score\n" + "".join(
    f"{claim},one,{number}.wav,a,{score}\n"
    for claim, scores in (("a", [1, 3, 4, 5]), ("b", [-1, 0, 0.5, 2]))
    for number, score in enumerate(scores)
)


def test_help_imports_no_heavy_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "speakerlab", "--help"], capture_output=True, text=True
    )
    assert all(command in result.stdout for command in ("run", "sweep", "lab", "evaluate"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "papermill", "IPython", "yaml"}


@pytest.mark.parametrize(
    ("error", "status"),
    [(RuntimeError("bug"), 2), (EOFError(), 2), (BrokenPipeError(32, ""), 2), (KeyboardInterrupt(), 130)],
)
def test_no_error_exits_with_status_1(workspace, monkeypatch, error, status):
    def raise_error(grid, audio):
        raise error

    monkeypatch.setattr(batch, "sweep", raise_error)
    assert workspace.invoke_cli("sweep", "grid.yaml").exit_code == status


def test_a_missing_file_gives_a_one_line_error(workspace):
    result = workspace.invoke_cli("sweep", "grid.yaml")
    assert (result.exit_code, result.stderr) == (2, "speakerlab: grid.yaml: No such file or directory\n")


def test_evaluate_and_its_kaldi_export_agree(workspace):
    Path("scores.csv").write_text(SCORES)
    metrics = json.loads(
        workspace.invoke_cli("evaluate", "scores.csv", "--json", "--prior", 0.5, "--kaldi", "s", "t").stdout
    )
    assert (metrics["eer"], metrics["prior"], metrics["min_dcf"]) == (0.25, 0.5, 0.25)
    assert "25.00%" in workspace.invoke_cli("evaluate", "s", "--trials", "t").stdout
    assert workspace.invoke_cli("evaluate", "scores.csv", "--kaldi", "scores.csv", "u").exit_code == 2
    assert Path("scores.csv").read_text() == SCORES


def test_lab_lists_outdated_copies_and_archives_them_on_update(workspace, monkeypatch):
    from jupyterlab.labapp import LabApp

    def start_lab(*options):
        monkeypatch.chdir(directory.parent)
        result = workspace.invoke_cli("lab", "copies", *options)
        assert result.exit_code == 0
        return result.stderr

    def initialize_server(arguments):
        def start_server():
            started.append((Path.cwd(), arguments[1:]))
            lab.log_progress("serving")
            for call, *values in callbacks:
                call(*values)

        callbacks = []
        return SimpleNamespace(
            io_loop=SimpleNamespace(add_callback=lambda *call: callbacks.append(call)), start=start_server
        )

    bundled = [workspace.write_notebook(f"bundled/{name}", "").absolute() for name in ("01_a", "02_b", "03_c")]
    monkeypatch.setattr(lab, "list_notebooks", lambda: bundled)
    started, directory = [], Path("copies").absolute()
    monkeypatch.setattr(LabApp, "initialize_server", initialize_server)
    untracked_copy = workspace.write_notebook("copies/01_a", "from_an_earlier_release = 1").read_text()
    assert "ships: 01_a.ipynb." in start_lab("--no-browser", "--port", 9999).partition("serving")[2]
    assert started == [(directory, ["--no-browser", "--port", "9999"])]
    assert [(directory / path.name).read_text() for path in bundled[:2]] == [untracked_copy, bundled[1].read_text()]

    edited = [workspace.write_notebook(directory / name, "my_edit = 1").read_text() for name in ("02_b", "03_c")]
    assert "ships: 01_a.ipynb." in start_lab()
    workspace.write_notebook(bundled[1].with_suffix(""), "newer = 1")
    assert "ships: 01_a.ipynb, 02_b.ipynb." in start_lab()
    stderr = start_lab("--update")
    (archive,) = (directory / "earlier").iterdir()
    assert str(archive) in stderr
    assert [path.read_text() for path in sorted(archive.iterdir())] == [untracked_copy, edited[0]]
    assert [(directory / path.name).read_text() for path in bundled] == [*map(Path.read_text, bundled[:2]), edited[1]]
    assert start_lab() == "serving\n"


@pytest.mark.parametrize("name", ["05", "5", "05_e", "05_e.ipynb", "notebooks/05_e.ipynb"])
def test_a_notebook_is_found_by_number_stem_or_file_name(workspace, monkeypatch, name):
    bundled = [workspace.write_notebook(f"bundled/{stem}", "") for stem in ("01_a", "05_e")]
    monkeypatch.setattr(notebooks, "list_notebooks", lambda: bundled)
    assert notebooks.find_notebook(name).path == bundled[1]
