import os
import shutil
import signal
from pathlib import Path

import pytest

from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.writing import write_corpus
from speakerlab.support.provenance import get_versions
from speakerlab.workbook import batch
from speakerlab.workbook.results import Results

LOGGING_CELL = """
import os, pathlib, time
with open("started", "a") as file:
    print(x, file=file)
if pathlib.Path(f"hang-{x}").exists():
    pathlib.Path("pid.part").write_text(str(os.getpid()))
    os.rename("pid.part", "pid")
    time.sleep(600)
record({"x": x}, speech, eer=x / 10)
"""


def pop_started_runs():
    runs = Path("started").read_text().split()
    Path("started").write_text("")
    return sorted(map(int, runs))


def test_failed_and_hung_points_do_not_stop_the_others(workspace):
    workspace.write_notebook(
        "toy", "x = 0", "if x == 1: raise ValueError('bad x')", "if x == 2: __import__('os')._exit(1)", LOGGING_CELL
    )
    Path("hang-3").touch()
    grid = workspace.write_grid("notebook: toy\ngrid:\n  x: [3, 1, 2, 4]")
    assert workspace.invoke_cli("sweep", grid, "--timeout", 6).exit_code == 1
    rows = workspace.read_rows()
    assert [(row["status"], row["eer"]) for row in rows] == [("failed", "")] * 3 + [("done", "0.4")]
    assert [row["cause"].split(":")[0] for row in rows] == ["timed out", "ValueError", "the kernel died", ""]
    assert all(Path("results/grid", row["notebook"]).exists() for row in rows)
    workspace.wait_for_exit(int(Path("pid").read_text()))

    Path("hang-3").unlink()
    assert pop_started_runs() == [3, 4]
    assert workspace.invoke_cli("sweep", workspace.write_grid("notebook: toy\ngrid:\n  x: [3, 4]")).exit_code == 0
    assert pop_started_runs() == [3]


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_a_stopped_sweep_kills_its_kernels_and_resumes(workspace, signal_number, status):
    workspace.write_notebook("toy", "x = 0", LOGGING_CELL)
    Path("hang-2").touch()
    grid = workspace.write_grid("notebook: toy\ngrid:\n  x: [1, 2, 3]")
    process = workspace.start_module("speakerlab", "sweep", grid, "--jobs", 1)
    workspace.wait_until(lambda: Path("pid").exists() and workspace.read_rows()[0]["status"] == "done")
    assert "another batch is writing" in workspace.invoke_cli("sweep", grid).stderr
    process.send_signal(signal_number)
    assert process.wait(60) == status
    workspace.wait_for_exit(int(Path("pid").read_text()))
    assert [row["status"] for row in workspace.read_rows()] == ["done", "waiting", "waiting"]

    Path("hang-2").unlink()
    assert pop_started_runs() == [1, 2]
    assert workspace.invoke_cli("sweep", grid).exit_code == 0
    assert pop_started_runs() == [2, 3]
    assert [row["eer"] for row in workspace.read_rows()] == ["0.1", "0.2", "0.3"]
    assert not Path("results/grid/earlier").exists()


def test_a_point_is_reused_only_while_its_inputs_are_unchanged(workspace, monkeypatch):
    parameters = "corpus = 'demo'\nlayout = None\nx = 0\ny = 0\nlisted = 'list.txt'"
    workspace.write_notebook("study/toy", parameters, "import mine", LOGGING_CELL)
    write_corpus(synthetic_corpus(2, ["25"], 2), "study/voices")
    write_corpus(synthetic_corpus(1, ["19"], 1), "other")
    for name in ("mine.py", "list.txt"):
        Path(name).write_text("a = 1")
    text = "notebook: toy\ngrid:\n  x: [1]\nparameters:\n  corpus: voices\n"
    grid = workspace.write_grid(text, "study/grid.yaml")
    assert not batch.sweep(grid).failed
    assert not batch.sweep(grid).failed
    assert pop_started_runs() == [1]

    class WaitingCountError(Exception):
        pass

    def count_waiting_runs():
        """Count the points that a sweep would run, on a copy of its directory and without a kernel."""
        shutil.rmtree("copy", ignore_errors=True)
        shutil.copytree("results/grid", "copy")
        with pytest.raises(WaitingCountError) as error:
            batch.sweep(grid, out="copy")
        return error.value.args[0]

    def raise_waiting_count(results, is_final=False):
        raise WaitingCountError(sum(run.status == "waiting" for run in results.runs))

    monkeypatch.setattr(Results, "_write_index_files", raise_waiting_count)
    notebook, executed = Path("study/toy.ipynb"), Path("results/grid", workspace.read_rows()[0]["notebook"])
    for path, content in [
        (notebook, notebook.read_bytes().replace(b"/ 10", b"/ 20")),
        (next(Path("study/voices").rglob("*.wav")), next(Path("other").rglob("*.wav")).read_bytes()),
        (Path("mine.py"), b"a = 2"),
        (Path("list.txt"), b"a = 2"),
        (Path(grid), f"{text}  y: 1".encode()),
        (executed, b"damaged"),
    ]:
        assert count_waiting_runs() == 0
        original = path.read_bytes()
        path.write_bytes(content)
        assert count_waiting_runs() == 1, path
        assert len(list(Path("copy/earlier").glob("*/*.ipynb"))) == 1
        path.write_bytes(original)

    Path("results/grid/results.csv").write_text("my notes")
    assert count_waiting_runs() == 0
    assert next(Path("copy/earlier").glob("*/results.csv")).read_text() == "my notes"
    monkeypatch.setitem(get_versions(), "code", "edited")
    assert count_waiting_runs() == 1


def test_a_bad_last_point_stops_the_sweep_before_the_first(workspace):
    workspace.write_notebook("toy", "corpus = 'demo'\nlayout = None\nx = 0", LOGGING_CELL)
    Path("empty").mkdir()
    result = workspace.invoke_cli("sweep", workspace.write_grid("notebook: toy\ngrid:\n  corpus: [demo, empty]"))
    assert result.exit_code == 2
    assert "empty" in result.stderr
    assert not Path("results").exists()


def test_a_locked_results_table_does_not_stop_the_sweep(workspace, monkeypatch):
    def replace_unless_locked(source, target, replace=os.replace):
        if Path(target).name == "results.csv":
            raise PermissionError(13, "Access is denied", str(source))  # as on Windows
        replace(source, target)

    workspace.write_notebook("toy", "x = 0", LOGGING_CELL)
    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    result = workspace.invoke_cli("sweep", workspace.write_grid("notebook: toy\ngrid:\n  x: [1]"))
    (new_table,) = Path("results/grid").glob("results_*.csv")
    assert (result.exit_code, str(new_table) in result.stderr) == (0, True)
    assert "1,0.1,done" in new_table.read_text()


def test_paths_and_modules_resolve_from_the_grid_directory(workspace):
    workspace.write_notebook(
        "study/toy", "corpus = 'demo'\nbackground = ''", "import mine", "record({}, speech, value=background, a=mine.a)"
    )
    Path("study/mine.py").write_text("a = 7")
    Path("study/random.py").write_text("raise SystemExit")  # it must not hide Python's own
    Path("study/others").mkdir()
    grid = workspace.write_grid("notebook: toy\ngrid:\n  background: [others]", "study/grid.yaml")
    assert workspace.invoke_cli("sweep", grid).exit_code == 0
    assert [(row["value"], row["a"]) for row in workspace.read_rows()] == [("study/others", "7")]
    result = workspace.invoke_cli(
        "sweep", workspace.write_grid("notebook: toy\ngrid:\n  background: [nowhere]", "study/grid.yaml")
    )
    assert str(Path("study/nowhere").absolute()) in result.stderr
