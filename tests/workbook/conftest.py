import csv
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest
from click.testing import CliRunner

from speakerlab.workbook.cli import main

PREAMBLE = """
from types import SimpleNamespace
from speakerlab.views.notebook import record
speech = SimpleNamespace(label="toy", digest="abc", synthetic=False)
"""


class Workspace:
    """A temporary working directory, with helpers to write small notebooks and to invoke the command line."""

    def write_notebook(self, name, parameters, *cells):
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": {"name": "elsewhere", "display_name": "Other"}})
        notebook.cells = [nbformat.v4.new_code_cell(source) for source in (parameters, PREAMBLE, *cells)]
        notebook.cells[0].metadata.tags = ["parameters"]
        path = Path(f"{name}.ipynb")
        path.parent.mkdir(exist_ok=True)
        nbformat.write(notebook, path)
        return path

    def write_grid(self, text, name="grid.yaml"):
        Path(name).write_text(text, encoding="utf-8")
        return name

    def invoke_cli(self, *arguments):
        return CliRunner().invoke(main, [str(argument) for argument in arguments])

    def read_rows(self, directory="results/grid"):
        with Path(directory, "results.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    def start_module(self, module, *arguments):
        process = subprocess.Popen([sys.executable, "-m", module, *map(str, arguments)])
        self.processes.append(process)
        return process

    def wait_until(self, condition):
        deadline = time.monotonic() + 180
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return result

    def wait_for_exit(self, pid):
        def has_exited():
            try:
                return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.wait_until(has_exited)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workspace = Workspace()
    workspace.processes = []
    yield workspace
    for process in workspace.processes:
        process.kill()
        process.wait()
