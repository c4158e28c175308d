"""Run notebooks in a real JupyterLab on loopback, and operate notebook 05's explorer through a Playwright page."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import nbformat

from speakerlab.workbook.notebooks import find_notebook

_TIMEOUT_SECONDS = 180
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # keeps every cell on the page
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


class Explorer:
    """Locators for the cohort explorer on `page`."""

    def __init__(self, page: Any) -> None:
        self.page = page
        self.box = page.locator(".widget-vbox:has(.widget-image)")
        self.image, self.text = self.box.locator("img"), self.box.locator(".speakerlab-line")

    def locate_slider(self, name: str) -> Any:
        return self.box.locator(".widget-slider").filter(has=self.page.get_by_text(name, exact=True))

    def locate_handle(self, name: str) -> Any:
        return self.locate_slider(name).locator(".noUi-handle")

    def read_value(self, name: str) -> float:
        return float(self.locate_slider(name).locator(".widget-readout").inner_text())

    def drag(self, name: str, fraction: float, *, steps: int = 1) -> None:
        """Drag a slider's handle with the mouse, to the fraction `fraction` of its track."""
        track = self.locate_slider(name).locator(".noUi-base").bounding_box()
        self.locate_handle(name).hover()
        self.page.mouse.down()
        self.page.mouse.move(track["x"] + fraction * track["width"], track["y"], steps=steps)
        self.page.mouse.up()


class Lab:
    """A JupyterLab server that serves `directory`."""

    def __init__(self, directory: Path, url: str, token: str) -> None:
        self.directory, self._url, self._token = directory, url, token

    def open(self, page: Any, name: str) -> None:
        page.set_default_timeout(1000 * _TIMEOUT_SECONDS)
        page.goto(f"{self._url}lab/tree/{name}?token={self._token}&reset")
        page.get_by_text("| Idle").wait_for()

    def run(self, page: Any, name: str, notebook: Any, **parameters: object) -> None:
        """Save `notebook` as `name` with `parameters`, open it, and run all its cells."""
        notebook.cells.append(nbformat.v4.new_code_cell("print('the', 'end of the notebook')"))
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.outputs = []
            if "parameters" in cell.metadata.get("tags", ()):
                cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
        nbformat.write(notebook, self.directory / name)
        self.open(page, name)
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()
        end_marker = page.locator(".jp-OutputArea-output", has_text="the end of the notebook")
        failure = page.locator(".jp-OutputArea-output", has_text="Traceback")
        end_marker.or_(failure).first.wait_for(state="attached")
        if failure.count():
            raise RuntimeError(failure.first.text_content())

    def shut_down_kernels(self, page: Any) -> None:
        page.goto("about:blank")
        for session in page.request.get(f"{self._url}api/sessions?token={self._token}").json():
            page.request.delete(f"{self._url}api/sessions/{session['id']}?token={self._token}")


@contextmanager
def open_explorer(page: Any, lab: Lab | None = None, **parameters: object) -> Iterator[Explorer]:
    """Run a copy of notebook 05 with `parameters`, in `lab` or a new server, and scroll to the explorer."""
    path = find_notebook("05").path
    with nullcontext(lab) if lab else start_lab() as lab:
        lab.run(page, path.name, nbformat.read(path, as_version=4), **parameters)
        explorer = Explorer(page)
        explorer.box.evaluate("box => box.scrollIntoView({block: 'center'})")
        yield explorer
        lab.shut_down_kernels(page)


@contextmanager
def start_lab() -> Iterator[Lab]:
    """Run `speakerlab lab` in a temporary directory, isolated from the user's Jupyter settings."""
    with tempfile.TemporaryDirectory() as directory, _start_server(Path(directory)) as (url, token):
        yield Lab(Path(directory), url, token)


@contextmanager
def _start_server(directory: Path) -> Iterator[tuple[str, str]]:
    variable_prefixes = (
        "JUPYTER_CONFIG",
        "JUPYTER_DATA",
        "JUPYTER_RUNTIME",
        "JUPYTERLAB_SETTINGS",
        "JUPYTERLAB_WORKSPACES",
    )
    home, token = directory / ".jupyter", secrets.token_hex()
    for name, values in _SETTINGS.items():
        path = home / "JUPYTERLAB_SETTINGS" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    environment = (
        os.environ | {f"{prefix}_DIR": str(home / prefix) for prefix in variable_prefixes} | {"JUPYTER_TOKEN": token}
    )
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    command = [sys.executable, "-m", "speakerlab", "lab", ".", *options, "--log-level=ERROR"]
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not (
                server_info := "".join(path.read_text() for path in home.glob("JUPYTER_RUNTIME/jpserver-*.json"))
            ):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("JupyterLab did not start")
                time.sleep(0.1)
            yield json.loads(server_info)["url"], token
        finally:
            server.terminate()
