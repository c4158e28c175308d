"""A batch's output directory: which earlier runs are reused or archived, and the files that list the results.

`results.json` is written after a run's own files, so a run that it lists as done is complete even after a kill.
"""

import hashlib
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import speakerlab
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, write_atomically
from speakerlab.support.provenance import hash_file
from speakerlab.support.tables import write_table

SCORES_SUFFIX = "/scores.csv"
_INDEX_FILES = {"index.html", "results.csv", "results.json"}
_DIFFERENCE_COLUMNS = ("eer_difference", "eer_difference_low", "eer_difference_high")


@dataclass
class Run:
    """One execution of a notebook. `key` is a digest of all its inputs, and `coordinates` locate it in the plots."""

    name: str
    title: str
    parameters: dict[str, Any]
    key: str = ""
    coordinates: dict[str, Any] = field(default_factory=dict)
    status: str = "waiting"
    cause: str = ""
    seconds: float | None = None
    figures: dict[str, Any] = field(default_factory=dict)
    difference: dict[str, float] = field(default_factory=dict)
    rates: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    corpus: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    imported: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        outcome = f"done in {self.seconds:.1f} s" if self.status == "done" else f"{self.status}: {self.cause}"
        return f"{self.title}: {outcome}"


@dataclass
class Results:
    """The runs of one batch, and their output directory. `report` is the page to open."""

    directory: Path
    title: str
    runs: list[Run] = field(default_factory=list)
    swept_names: list[str] = field(default_factory=list)
    audio: bool = False
    _file_digests: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.status == "failed"]

    @property
    def report(self) -> Path:
        return self.directory / "index.html"

    def build_rows(self) -> list[dict[str, Any]]:
        """Return the rows of `results.csv`: each run's parameters, figures, status and versions."""
        parameter_names = dict.fromkeys(name for run in self.runs for name in run.parameters)
        figure_names = dict.fromkeys(name for run in self.runs for name in run.figures | run.difference)
        library_names = dict.fromkeys(name for run in self.runs for name in run.versions)
        rows = []
        for run in self.runs:
            metadata = {
                "status": run.status,
                "cause": run.cause,
                "notebook": f"{run.name}.ipynb" if f"{run.name}.ipynb" in run.files else None,
                "seconds": run.seconds,
                "speech": {True: "synthetic", False: "real", None: None}[run.corpus.get("synthetic")],
                "corpus_digest": run.corpus.get("digest"),
            } | {f"{name}_version": run.versions.get(name) for name in library_names}
            row = {name: format_cell(run.parameters.get(name)) for name in parameter_names}
            figures = run.difference | run.figures if run.status == "done" else {}
            for prefix, cells in (("result_", {name: figures.get(name) for name in figure_names}), ("run_", metadata)):
                row |= {prefix + name if name in row else name: cell for name, cell in cells.items()}
            rows.append(row)
        return rows

    @contextmanager
    def open_directory(self, write_report: Callable[[Results], None]) -> Iterator[list[Run]]:
        """Lock the output directory, and yield the runs that it lacks. Call `write_report` on exit."""
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.directory / ".lock").acquire(timeout=0)
        except Timeout:
            raise SpeakerlabError(f"another batch is writing to {self.directory}; wait, or change --out") from None
        with lock:
            self._reuse_or_archive_runs()
            self._write_index_files()
            try:
                yield [run for run in self.runs if run.status == "waiting"]
            finally:
                write_report(self)
                self._write_index_files(is_final=True)

    def store_run(self, run: Run, result: Mapping[str, Any], files: Mapping[str, str]) -> None:
        """Update `run` from `result`, and write its `files`, which map suffixes to text."""
        run.files |= {run.name + suffix: self.write_file(run.name + suffix, text) for suffix, text in files.items()}
        vars(run).update(result)
        self._write_index_files()

    def compare_with_first(self) -> None:
        """Set each run's paired EER difference from the first run, if both recorded the EER of the same trials."""
        baseline, read_scores = self.runs[0], lru_cache(2)(lambda path: speakerlab.read_scores(path))
        for run in self.runs[1:]:
            pair = run, baseline
            if all(member.name + SCORES_SUFFIX in member.files and "eer" in member.figures for member in pair):
                with suppress(SpeakerlabError):  # the trials differ, or name no speakers
                    tables = (read_scores(self.directory / (member.name + SCORES_SUFFIX)) for member in pair)
                    difference = speakerlab.eer_difference(*tables)
                    if math.isclose(difference.estimate, run.figures["eer"] - baseline.figures["eer"], abs_tol=1e-6):
                        cells = zip(_DIFFERENCE_COLUMNS, difference, strict=True)
                        run.difference = {name: float(value) for name, value in cells if math.isfinite(value)}

    def write_file(self, name: str, text: str) -> str:
        """Write the file `name` of the output directory atomically, and return its digest."""
        with write_atomically(self.directory / name) as file:
            file.write(text.encode(errors="backslashreplace"))
        self._file_digests[name] = hash_file(self.directory / name)
        return self._file_digests[name]

    def _reuse_or_archive_runs(self) -> None:
        """Reuse the earlier runs that are still valid, and archive every other file that would be overwritten."""
        try:
            state = json.loads((self.directory / "results.json").read_bytes())
            old_runs, digests, has_audio = [Run(**run) for run in state["runs"]], dict(state["files"]), state["audio"]
            digests["results.json"] = hash_file(self.directory / "results.json")
        except FileNotFoundError, KeyError, TypeError, ValueError:
            old_runs, digests, has_audio = [], {}, False
        if has_audio and not self.audio:
            raise SpeakerlabError(f"{self.directory} holds a report with voices in it; add --audio, or change --out")
        reusable = {run.key: run for run in old_runs if run.key and run.status == "done" and self._is_intact(run)}
        for run in self.runs:
            if old_run := reusable.get(run.key):
                current = {name: vars(run)[name] for name in ("title", "parameters", "coordinates", "difference")}
                vars(run).update(vars(old_run) | current)
        if reused := {name for run in self.runs for name in run.files}:
            reused_count = sum(run.status == "done" for run in self.runs)
            log_progress(f"Keeping {reused_count} finished and unchanged in {self.directory}")
        paths = [*self.directory.iterdir(), *self.directory.glob("*" + SCORES_SUFFIX)]
        existing = {path.relative_to(self.directory).as_posix() for path in paths}
        new_files = {run.name + suffix for run in self.runs for suffix in (".ipynb", ".html", SCORES_SUFFIX)}
        obsolete = existing & new_files.union(*(run.files for run in old_runs)) - reused
        if obsolete or any(hash_file(self.directory / name) != digests.get(name) for name in existing & _INDEX_FILES):
            archive = create_archive_directory(self.directory)
            for name in existing & (_INDEX_FILES | reused):
                (archive / name).parent.mkdir(exist_ok=True)
                shutil.copy2(self.directory / name, archive / name)
            for name in obsolete:
                os.renames(self.directory / name, archive / name)
            log_progress(f"The earlier results are now in {archive}")
        self.report.unlink(missing_ok=True)
        self._file_digests = digests

    def _is_intact(self, run: Run) -> bool:
        """Return whether the files of `run`, and the user modules that it imported, are unchanged."""
        digests = {str(self.directory / name): digest for name, digest in run.files.items()} | run.imported
        return all(hash_file(expand_path(path)) == digest for path, digest in digests.items())

    def _write_index_files(self, *, is_final: bool = False) -> None:
        rows, path = self.build_rows(), self.directory / "results.csv"
        table = list(rows[0]), [list(row.values()) for row in rows]
        try:
            write_table(path, *table)
            self._file_digests[path.name] = hash_file(path)
        except SpeakerlabError as error:  # on Windows, a file that is open in a spreadsheet cannot be replaced
            if is_final:
                write_table(new_path := _find_unused_path(self.directory, "results_", ".csv"), *table)
                log_progress(f"{error}. It is out of date; is it open in another program? The new table is {new_path}")
        files = {name: self._file_digests.get(name) for name in ("index.html", "results.csv")}
        state = {"title": self.title, "audio": self.audio, "files": files, "runs": [vars(run) for run in self.runs]}
        self.write_file("results.json", json.dumps(state))


def create_archive_directory(directory: Path) -> Path:
    """Create and return `earlier/TIME` inside `directory`, for files that would otherwise be overwritten."""
    archive = _find_unused_path(directory / "earlier")
    archive.mkdir(parents=True)
    return archive


def _find_unused_path(directory: Path, prefix: str = "", suffix: str = "") -> Path:
    stem = prefix + time.strftime("%Y-%m-%d_%H%M%S")
    paths = (directory / (f"{stem}_{number}{suffix}" if number else stem + suffix) for number in count())
    return next(path for path in paths if not path.exists())


def hash_values(*values: object) -> str:
    """Return a digest of JSON-serialisable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def log_progress(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr, flush=True)


def format_cell(value: Any) -> Any:
    """Return a parameter's `value` as one table cell, in the form that `-p` accepts."""
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
