"""Execute one notebook through papermill in a new kernel, locally or on a Dask worker.

A job writes no output file. It returns the executed notebook to the caller, without audio or absolute paths.
"""

import asyncio
import json
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import nbformat
import papermill
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import ensure_event_loop
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import get_versions
from speakerlab.workbook.lab import WIDGET_MIME_TYPE
from speakerlab.workbook.pages import render_page
from speakerlab.workbook.redaction import make_redactor
from speakerlab.workbook.results import SCORES_SUFFIX

_PLAYER = re.compile(r"<(audio|video)\b[^>]*>.*?</\1\s*>|data:(audio|video)/[^,\s]*,[\w+/=%]*", re.I | re.S)
_AUDIO_PLACEHOLDER = "[sound left out; run with --audio to keep it]"
# At Python's default threshold, garbage collection takes a tenth of the time of a kernel's imports.
_STARTUP_CODE = "__import__('gc').set_threshold(100_000) or __import__('sys').path.append({!a})"
_LAST_CELL = "__import__('speakerlab.workbook.kernel', fromlist=['*']).finish_run(globals().get('trials'), {!a})"
_MAX_IPC_DIRECTORY_BYTES = 90  # a socket's path holds 103 bytes on macOS and 107 on Linux

logging.getLogger("papermill").addHandler(logging.NullHandler())  # the result names the cause of a failure


@dataclass(frozen=True, kw_only=True)
class Job:
    """A worker's input for one run. `pages` maps the file names of the batch's notebooks to their HTML pages."""

    title: str
    notebook_text: str
    parameters: dict[str, Any]
    working_directory: str
    module_directory: str
    environment: dict[str, str]
    pages: dict[str, str]
    path_labels: dict[str, str]
    code_digest: str
    timeout: int
    keep_audio: bool
    save_scores: bool


def execute_job(job: Job, is_cancelled: Callable[[], bool]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return a run's entry for `results.json`, and the text of its files by suffix. A failed run keeps its output.

    The kernel is killed once `is_cancelled()` is true: it has its own session, so Ctrl-C does not reach it.
    """
    if job.code_digest != get_versions()["code"]:
        raise SpeakerlabError(
            "speakerlab's code was edited after this batch began, or a Dask worker has another version; "
            "restart any workers, and run the batch again"
        )
    start, redact_paths = time.monotonic(), make_redactor(job.path_labels)
    notebook = nbformat.reads(job.notebook_text, as_version=4)
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    with tempfile.TemporaryDirectory() as directory, closing(ensure_event_loop()):  # papermill leaves the loop open
        scores_path = Path(directory, "scores.csv")
        last_cell = nbformat.v4.new_code_cell(_LAST_CELL.format(str(scores_path) if job.save_scores else ""))
        notebook.cells = [*_drop_tagged_cells(notebook.cells, "injected-parameters"), last_cell]
        notebook, cause = _run_cells(notebook, job, directory, is_cancelled)
        files = {SCORES_SUFFIX: redact_paths(scores_path.read_bytes().decode())} if scores_path.exists() else {}
    *notebook.cells, last_cell = _drop_tagged_cells(notebook.cells, "papermill-error-cell-tag")
    notebook.metadata.papermill.input_path = job.title
    original_cells = notebook.cells
    notebook = nbformat.from_dict(redact_paths(notebook if job.keep_audio else _remove_audio(notebook)))
    for cell, original in zip(notebook.cells, original_cells, strict=True):
        if cell.cell_type == "code" and "injected-parameters" not in cell.metadata.get("tags", ()):
            cell.source = original.source  # source code is not redacted
    result: dict[str, Any] = {"versions": get_versions(), "figures": {}, "rates": []}
    for output in (output for cell in [*notebook.cells, last_cell] for output in cell.get("outputs", ())):
        metadata = output.get("metadata", {})
        if "imported" in metadata:
            result["imported"] = metadata["imported"]
        if recorded := metadata.get("speakerlab"):
            figures, rates = result["figures"] | recorded["figures"], result["rates"] + recorded["rates"]
            result |= recorded | {"figures": figures, "rates": rates}
    cause = " ".join(redact_paths(_PLAYER.sub("", cause)).split())[:500]
    result |= {"status": "failed" if cause else "done", "cause": cause, "seconds": round(time.monotonic() - start, 1)}
    page = render_page("notebook.html", cells=notebook.cells, title=job.title, result=result, pages=job.pages)
    return json.loads(json.dumps(result)), files | {".ipynb": nbformat.writes(notebook) + "\n", ".html": page}


def is_cancelled_on_worker() -> bool:
    """Return whether the calling Dask task was cancelled, because its batch was interrupted or killed."""
    from distributed import get_worker

    worker = get_worker()
    return bool(worker.state.tasks[worker.get_current_task()].state == "cancelled")


def _run_cells(notebook: Any, job: Job, directory: str, is_cancelled: Callable[[], bool]) -> tuple[Any, str]:
    """Return the notebook with the outputs of the executed cells, and the cause of failure, or "" if there is none."""
    state: dict[str, Any] = {}  # papermill executes a copy, and returns it only on success
    try:
        papermill.execute_notebook(
            notebook,
            None,
            job.parameters,
            progress_bar=False,
            start_timeout=120,
            execution_timeout=job.timeout,
            record_timing=False,
            kernel_manager_class=_make_kernel_manager(job, directory, is_cancelled),
            extra_arguments=[f"--IPKernelApp.code_to_run={_STARTUP_CODE.format(job.module_directory)}"],
            on_notebook_start=state.update,
        )
    except CellTimeoutError:
        return state["notebook"], f"timed out: a cell ran for over {job.timeout} s; --timeout allows more"
    except DeadKernelError:
        return state["notebook"], "the kernel died: it crashed, ran out of memory or was killed"
    except papermill.PapermillExecutionError:
        pass
    return state["notebook"], _find_first_error(state["notebook"])


class _ShellChannel(AsyncZMQSocketChannel):
    """A shell channel that does not miss a reply that arrives while an Output widget sends its state."""

    def send(self, msg: dict[str, Any]) -> None:
        super().send(msg)
        # Sending can consume ZeroMQ's edge-triggered read event. Reading `events` wakes the pending poll.
        _ = self.socket.events


def _make_kernel_manager(job: Job, directory: str, is_cancelled: Callable[[], bool]) -> type[AsyncKernelManager]:
    environment = os.environ | job.environment
    environment.pop("MPLBACKEND", None)  # figures must use the inline backend
    cwd = job.working_directory if Path(job.working_directory).is_dir() else None  # a worker may lack the caller's
    # Kernels that start together race for TCP ports, so sockets in a private directory are preferred.
    can_use_ipc = sys.platform != "win32" and len(os.fsencode(directory)) <= _MAX_IPC_DIRECTORY_BYTES

    class CancellableKernelManager(AsyncKernelManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.log = logging.getLogger("papermill")
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])  # so the only kernel is this interpreter
            self.connection_file, self.transport = f"{directory}/k.json", "ipc" if can_use_ipc else "tcp"
            self.transport_encryption = "disabled" if can_use_ipc else "auto"
            await super().start_kernel(**options, cwd=cwd, env=environment, stdout=DEVNULL, stderr=DEVNULL)
            self.cancellation_task = asyncio.create_task(self.kill_when_cancelled(self.provisioner))

        def client(self, **options: Any) -> Any:
            return super().client(**options, shell_channel_class=_ShellChannel)

        async def cleanup_resources(self, restart: bool = False) -> None:  # type: ignore[override]
            self.cancellation_task.cancel()
            await super().cleanup_resources(restart)

        async def kill_when_cancelled(self, provisioner: Any) -> None:
            while not is_cancelled():
                await asyncio.sleep(0.1)
            await provisioner.kill()

    return CancellableKernelManager


def _find_first_error(notebook: Any) -> str:
    for cell in notebook.cells:
        if cell.metadata.get("papermill", {}).get("exception"):
            errors = [f"{output.ename}: {output.evalue}" for output in cell.outputs if output.output_type == "error"]
            return errors[-1] if errors else "a cell failed"
    # An exception inside an Output widget does not stop the notebook.
    for model in (model for data in notebook.metadata.get("widgets", {}).values() for model in data["state"].values()):
        for output in model["state"].get("outputs", ()):
            if output["output_type"] == "error":
                return f"{output['ename']} in a widget: {output['evalue']}"
    return ""


def _drop_tagged_cells(cells: list[Any], tag: str) -> list[Any]:
    return [cell for cell in cells if tag not in cell.metadata.get("tags", ())]


def _remove_audio(node: Any) -> Any:
    """Return a copy of a notebook node with no audio in its text, outputs, attachments or widgets."""
    if isinstance(node, str):
        return _PLAYER.sub(_AUDIO_PLACEHOLDER, node)
    if isinstance(node, list):
        return [_remove_audio(item) for item in node]
    if not isinstance(node, dict):
        return node
    if WIDGET_MIME_TYPE in node:  # its text/plain is a repr of all its data
        return {key: node[key] for key in (WIDGET_MIME_TYPE, "image/png") if key in node} | {"text/plain": "A widget"}
    if any(key.startswith(("audio/", "video/")) for key in node):
        return {"text/plain": _AUDIO_PLACEHOLDER}
    is_image = node.get("model_name") == "ImageModel"
    return {key: _remove_audio(value) for key, value in node.items() if key != "buffers" or is_image}
