"""`run` and `sweep`: validate all input, execute the notebooks in parallel, and store each result as it arrives."""

import os
import re
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, make_absolute
from speakerlab.support.provenance import get_library_directories, get_versions, hash_file
from speakerlab.support.workers import SCHEDULER_VARIABLE, cluster, get_core_count
from speakerlab.workbook.grids import read_grid
from speakerlab.workbook.notebooks import Notebook, find_notebook, list_notebooks, make_parameter_error
from speakerlab.workbook.redaction import label_paths, make_redactor, shorten_path
from speakerlab.workbook.results import Results, Run, hash_values, log_progress

_CORPUS_SETTINGS = ("corpus", "layout", "sample_rate", "phrases", "join", "where")
_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_START_ORDER = {"06": -3, "05": -2, "07": -1}  # the slowest notebooks start first


@dataclass
class _Batch:
    """The notebook and parameters of each run, by run name, and the absolute paths that output must not show."""

    base_directory: Path = field(default_factory=Path)
    tasks: dict[str, tuple[Notebook, dict[str, Any]]] = field(default_factory=dict)
    private_paths: list[Path] = field(default_factory=list)
    corpus_digests: dict[str, str] = field(default_factory=dict)

    def resolve_parameters(self, notebook: Notebook, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return `parameters` with each path setting made absolute, from `base_directory` or the current one."""
        if names := notebook.find_unsupported_settings(parameters):
            system = (notebook.defaults | parameters)["system"]
            raise SpeakerlabError(f"the {system} system has no setting {names[0]!r}")
        resolved = dict(parameters)
        for name, value in parameters.items():
            keywords = _get_path_keywords(notebook, name, value)
            if keywords is not None and value not in keywords:
                paths = [make_absolute(base / expand_path(value)) for base in (self.base_directory, Path())]
                if not (match := next(filter(Path.exists, paths), value.lower() in keywords and value.lower())):
                    choices = f", and none of {', '.join(keywords)}" if keywords else ""
                    raise SpeakerlabError(f"{name} {value!r} is no file or directory{choices}; looked for {paths[0]}")
                resolved[name] = str(match)
        self.private_paths += [make_absolute(path) for path in _find_existing_paths(resolved) if path.is_absolute()]
        return resolved

    def hash_corpora(self, notebook: Notebook, values: dict[str, Any]) -> list[str]:
        """Return the digests of a run's corpus and background. Loading also validates the layout and phrases."""
        options = {name: values[name] for name in _CORPUS_SETTINGS if notebook.is_setting(name) and values[name]}
        if not (corpus := options.pop("corpus", None)):
            return []
        digests = [self._hash_corpus(corpus, options, by_files="layout" not in values)]
        if isinstance(background := values.get("background"), str) and background:
            digests.append(self._hash_corpus(background, {}, by_files=True))
        return digests

    def _hash_corpus(self, source: str, options: dict[str, Any], *, by_files: bool) -> str:
        from speakerlab.corpus.loading import load_corpus

        if (key := hash_values(source, options, by_files)) not in self.corpus_digests:
            if by_files and Path(source).is_dir():  # the notebook reads this directory with its own layout
                files = sorted(Path(source).rglob("*"))
                self.corpus_digests[key] = hash_values([(str(path), hash_file(path)) for path in files])
            else:
                corpus = load_corpus(source, **options)
                self.corpus_digests[key] = corpus.digest
                if paths := [take.path for take in corpus.recordings if Path(take.path).is_absolute()]:
                    self.private_paths.append(make_absolute(Path(os.path.commonpath(paths))))
        return self.corpus_digests[key]

    def execute_runs(self, results: Results, *, jobs: int | None, timeout: int, scheduler: str | None) -> Results:
        """Execute the waiting runs. A sweep's points go to any `scheduler`; other notebooks are given its address."""
        from speakerlab.workbook.execution import Job, execute_job, is_cancelled_on_worker
        from speakerlab.workbook.report import write_report

        for name, number in (("jobs", 1 if jobs is None else jobs), ("timeout", timeout)):
            if not isinstance(number, int) or number < 1:
                raise SpeakerlabError(f"{name} must be a whole number from 1, not {number!r}")
        code_directories = self.base_directory.resolve(), *map(Path, get_library_directories())
        labels, is_sweep = label_paths([*self.private_paths, *code_directories]), bool(results.swept_names)
        redact_paths = make_redactor(labels)
        pages = {} if is_sweep else {notebook.path.name: f"{name}.html" for name, (notebook, _) in self.tasks.items()}
        for run in results.runs:
            vars(run).update(redact_paths(vars(run)))
        with ExitStack() as stack:
            remote = stack.enter_context(cluster(scheduler)) if scheduler else None  # rejects a wrong address early
            remote = remote if is_sweep else None
            runs = stack.enter_context(results.open_directory(write_report))
            worker_count = max(1, min(jobs or get_core_count(), get_core_count(), len(runs)))
            # Idle BLAS threads spin, so the cores are divided among the runs. `map_parallel` may use all of them.
            thread_count = 1 if remote else get_core_count() // worker_count
            environment = dict.fromkeys(_BLAS_VARIABLES, str(thread_count))
            environment["OMP_NUM_THREADS"] = str(thread_count if is_sweep or jobs else get_core_count())
            environment |= {SCHEDULER_VARIABLE: "" if remote else scheduler or "", "TQDM_DISABLE": "1"}
            if runs:
                concurrency = "on the Dask workers" if remote else f"{worker_count} at a time"
                log_progress(f"Running {len(runs)} of {len(results.runs)}, {concurrency}")
            thread_pool, cancelled = ThreadPoolExecutor(worker_count), threading.Event()
            stack.callback(thread_pool.shutdown)
            stack.callback(cancelled.set)
            stack.callback(thread_pool.shutdown, wait=False, cancel_futures=True)
            is_cancelled, futures = is_cancelled_on_worker if remote else cancelled.is_set, {}
            for run in sorted(runs, key=lambda run: _START_ORDER.get(run.name[:2], 0)):
                job = Job(
                    title=run.title,
                    notebook_text=self.tasks[run.name][0].text,
                    parameters=self.tasks[run.name][1],
                    working_directory=str(Path.cwd()),
                    module_directory=str(self.base_directory.resolve()),
                    environment=environment,
                    pages=pages,
                    path_labels=labels,
                    code_digest=get_versions()["code"],
                    timeout=timeout,
                    keep_audio=results.audio,
                    save_scores=is_sweep,
                )
                futures[(remote or thread_pool).submit(execute_job, job, is_cancelled)] = run
            for count, future in enumerate(as_completed(futures), 1):
                try:
                    result, files = future.result()
                except Exception as error:  # such as a kernel that cannot start, or a run that killed its workers
                    result, files = {"status": "failed", "cause": redact_paths(f"{type(error).__name__}: {error}")}, {}
                imported = result.pop("imported", {}).items()
                result["imported"] = {shorten_path(Path(file), through_root=True): digest for file, digest in imported}
                results.store_run(run := futures.pop(future), result, files)
                log_progress(f"[{count}/{len(runs)}] {run.summary}")
            results.compare_with_first()
        return results


def run_notebooks(
    notebooks: Sequence[str | Path] = (),
    *,
    parameters: Mapping[str, object] | None = None,
    out: str | Path = "results/workbook",
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: int = 3600,
    audio: bool = False,
) -> Results:
    """Execute notebooks through papermill and write a report. A notebook that fails is listed in `Results.failed`.

    Parameters
    ----------
    notebooks : paths, stems or numbers; by default, all bundled notebooks
    parameters : each is passed to the notebooks that declare it. One that no notebook declares is an error
    out : the output directory. Files that would be overwritten are moved to `earlier/` inside it
    jobs : the number of concurrent notebooks; by default, and at most, one for each core
    scheduler : the address of a Dask scheduler. The notebooks run locally and send their experiments to it
    timeout : the time limit of one cell, in seconds
    audio : whether the report may contain audio
    """
    names = [notebooks] if isinstance(notebooks, str | Path) else notebooks or list_notebooks()
    selected = list({notebook.path: notebook for notebook in map(find_notebook, names)}.values())
    parameters, batch, results = parameters or {}, _Batch(), Results(expand_path(out), "Notebooks", audio=audio)
    for name in parameters:
        if not any(name in notebook.defaults for notebook in selected):
            raise make_parameter_error(name, selected)
    for notebook in selected:
        if (stem := notebook.path.stem).casefold() in ("index", *map(str.casefold, batch.tasks)):
            raise SpeakerlabError(f"{notebook.path}: the report already has a page named {stem}; rename the notebook")
        if notebook.path.parent == results.directory.resolve():
            raise SpeakerlabError(f"{out} holds the notebooks to run; choose another directory with --out")
        values = notebook.parse_parameters({name: parameters[name] for name in parameters if name in notebook.defaults})
        for name in notebook.find_unsupported_settings(values):
            if any(name in other.defaults and not other.runs_one_system for other in selected):
                del values[name]  # it applies to that other notebook
        values = batch.resolve_parameters(notebook, values)
        if any(map(values.get, (*_CORPUS_SETTINGS, "background"))):
            batch.hash_corpora(notebook, notebook.defaults | values)
        batch.tasks[stem] = notebook, values
        results.runs.append(Run(stem, stem, notebook.defaults | values))
    return batch.execute_runs(results, jobs=jobs, timeout=timeout, scheduler=scheduler)


def sweep(
    grid: str | Path,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout: int = 3600,
    audio: bool = False,
) -> Results:
    """Execute a notebook for each point of the YAML file `grid`, and write `results.csv` and a report.

    `out` is by default `results/` and the file's stem. A point that it already holds is reused if its inputs are
    unchanged. The workers of a `scheduler` run whole points. The other parameters are those of `run_notebooks`.
    """
    path = expand_path(grid)
    config, batch = read_grid(path), _Batch(path.parent)
    notebook = config.notebook
    swept_names = list(dict.fromkeys([*(name for point in config.points for name in point), *config.axes]))
    directory = Path("results", path.stem) if out is None else expand_path(out)
    results = Results(directory, f"{path.name}: {notebook.path.stem}", swept_names=swept_names, audio=audio)
    for point in config.expand_points():
        parameters = batch.resolve_parameters(notebook, config.fixed | point)
        values = dict.fromkeys(swept_names) | notebook.defaults | parameters
        digests = [*map(hash_file, _find_existing_paths(values)), *batch.hash_corpora(notebook, values)]
        key = hash_values(notebook.sources, values, digests, get_versions(), audio)
        labels = {name: f"{name} = {values[name]}" for name in point}
        point_label = "; ".join(labels[name] for name in point if name not in config.axes) or "defaults"
        coordinates = {"listed point": point_label} | {name: values[name] for name in config.axes}
        stem = "-".join(f"{name}-{Path(str(values[name])).name}" for name in point) or "defaults"
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", stem)[:80].strip("-")
        if (run_name := f"{stem}-{hash_values(notebook.path.stem, parameters)[:8]}") in batch.tasks:
            raise SpeakerlabError(f"{path}: two points have the settings {point}; keep one")
        batch.tasks[run_name] = notebook, parameters
        results.runs.append(Run(run_name, ", ".join(labels.values()) or "defaults", values, key, coordinates))
    return batch.execute_runs(results, jobs=jobs, timeout=timeout, scheduler=scheduler)


def _get_path_keywords(notebook: Notebook, name: str, value: object) -> Sequence[str] | None:
    """Return the values of a path setting that are not paths, or None if the parameter `name` is not a path setting."""
    if not (value and isinstance(value, str) and notebook.is_setting("corpus" if name == "background" else name)):
        return None
    if name in ("corpus", "background"):
        from speakerlab.corpus.loading import CORPUS_NAMES

        return CORPUS_NAMES
    is_file = name == "model" or (name == "system" and value.lower().endswith(".npz"))
    return () if is_file else {"noise": ("white",), "channel": ("telephone",)}.get(name)


def _find_existing_paths(parameters: dict[str, Any]) -> list[Path]:
    paths = (expand_path(value) for value in parameters.values() if value and isinstance(value, str))
    return [path for path in paths if path.exists()]
