"""Serve JupyterLab on copies of the notebooks. This module is also a Jupyter server extension with a pre-save hook."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.workbook.notebooks import list_notebooks, read_notebook
from speakerlab.workbook.results import create_archive_directory, hash_values, log_progress

WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
_ORIGINS_FILE = ".speakerlab-copies.json"  # for each copy, a digest of its original cells


def open_lab(folder: str | Path = "notebooks", *, update: bool = False, options: Sequence[str] = ()) -> None:
    """Copy the missing notebooks into `folder`, then serve JupyterLab there, with the arguments `options`.

    No copy is overwritten. Outdated copies are listed or, with `update`, moved to `earlier/` and replaced.
    """
    from jupyterlab.labapp import LabApp

    directory = expand_path(folder)
    outdated = copy_workbook(directory)
    names = ", ".join(path.name for path in outdated)
    if outdated and update:
        archive = create_archive_directory(directory)
        for path in outdated:
            path.rename(archive / path.name)
        copy_workbook(directory)
        log_progress(f"Updated {names}.\nYour copies, with your edits, are now in {archive.absolute()}\n")
    os.chdir(directory)
    server = LabApp.initialize_server([f"--ServerApp.jpserver_extensions={__name__}=True", *options])
    if outdated and not update:
        server.io_loop.add_callback(  # after JupyterLab's own messages, which fill a terminal
            log_progress,
            f"\nThese notebooks in {directory} are older than the ones that speakerlab now ships: {names}.\n"
            f"To get the new ones, stop JupyterLab and add --update to this command (make lab ARGS=--update). "
            f"Your copies then move to {directory / 'earlier'}, so no edit is lost.\n",
        )
    server.start()


def copy_workbook(directory: Path) -> list[Path]:
    """Copy the notebooks that `directory` lacks, and return the copies that derive from an older release."""
    directory.mkdir(parents=True, exist_ok=True)
    origins, outdated = {}, []
    with suppress(FileNotFoundError, ValueError):
        origins = json.loads((directory / _ORIGINS_FILE).read_bytes())
    for bundled in list_notebooks():
        copy, digest = directory / bundled.name, hash_values(read_notebook(bundled).sources)
        if not os.path.lexists(copy):
            shutil.copyfile(bundled, copy)
        if copy.exists() and copy.samefile(bundled):
            continue
        with suppress(SpeakerlabError, OSError):
            if hash_values(read_notebook(copy).sources) == digest != origins.get(copy.name):
                origins[copy.name] = digest
                (directory / _ORIGINS_FILE).write_text(json.dumps(origins))
        if origins.get(copy.name) != digest:
            outdated.append(copy)
    return outdated


def remove_widget_views(notebook: dict[str, Any]) -> None:
    """Remove speakerlab's widget views from `notebook` before it is saved, and keep their static images.

    A view needs its kernel. Without one, JupyterLab shows "model not found", even beside an image.
    """
    for cell in notebook.get("cells", ()):
        for output in cell.get("outputs", ()):
            if output.get("metadata", {}).get("speakerlab_still"):
                output["data"].pop(WIDGET_MIME_TYPE, None)


def _load_jupyter_server_extension(server: Any) -> None:
    def process_before_save(model: dict[str, Any], **_: Any) -> None:
        if model.get("type") == "notebook":
            remove_widget_views(model.get("content") or {})

    server.contents_manager.register_pre_save_hook(process_before_save)
