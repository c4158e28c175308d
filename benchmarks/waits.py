"""The latency of users' jobs on all cores, optionally beside the same jobs on a baseline checkout."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import speakerlab as sl
from benchmarks.sliders import measure_figure_latency, measure_image_latency
from benchmarks.timing import Cost, format_duration, print_table, time_command, time_function, time_process
from speakerlab.corpus.demo import synthetic_corpus

_TABLES_PROGRAM = """
import speakerlab as sl
study = sl.CohortStudy(sl.run_experiment("demo-80", "hmm-cohort", protocol="closed"))
study.table_1(), study.table_2(), study.table_3()
"""
_UPLOAD_PROGRAM = """
import pathlib, sys
from speakerlab.views.recorder import FolderClaim, Recorder
widget = FolderClaim(Recorder(sys.argv[1]))
handle_audio = getattr(widget.microphone, "_on_audio", None) or widget.microphone._hear  # its name in version 0.3
handle_audio("claim.wav", pathlib.Path(sys.argv[2]).read_bytes())
"""


class FileSize(NamedTuple):
    megabytes: float

    def __str__(self) -> str:
        return f"{self.megabytes:.1f} MB"


def print_tables(directory: Path, baseline: Path | None, digits: str | None) -> None:
    """Print the jobs' costs, with their ratios to `baseline` if it is given, and then the interactive latencies."""
    inputs = directory / "inputs"
    _write_inputs(inputs, sl.load_corpus(digits) if digits else synthetic_corpus(30, list("0123456789"), 10))
    jobs = _time_jobs(Path(sl.__file__).parents[1], inputs, directory / "current")
    if baseline:
        pairs = zip(jobs, _time_jobs(baseline, inputs, directory / "baseline"), strict=True)
        rows = ((name, cost, old_cost, f"{cost[0] / old_cost[0]:.2f}") for (name, cost), (_, old_cost) in pairs)
        print_table(("job", "measured", "baseline", "ratio"), rows)
    else:
        print_table(("job", "measured"), jobs)
    print_table(("interaction", "measured"), _time_interactions(inputs))


def _write_inputs(directory: Path, digits: sl.Corpus) -> None:
    demo, words, phrase = (
        sl.load_corpus("demo"),
        synthetic_corpus(141, list("2580"), 4),
        synthetic_corpus(90, ["2580"], 26),
    )
    corpora = {
        "demo": demo.select(takes=slice(4)),
        "claim": demo.select(speakers=["s07"], takes=slice(4, 5)),
        "clients": words.select(speakers=words.speakers[:100]),
        "background": words.select(speakers=words.speakers[100:140]),
        "new-speaker": words.select(speakers=words.speakers[140:]),
        "cohort-enrolment": phrase.select(takes=slice(4)),
        "cohort-tests": phrase.select(takes=slice(4, None)),
        "class": digits.select(takes=slice(4)),
        "digit-tests": digits.select(takes=slice(4, None)),
    }
    for fold in range(3):
        clients = [speaker for index, speaker in enumerate(digits.speakers) if index % 3 != fold]
        corpora[f"fold-{fold}"] = digits.select(speakers=clients, takes=slice(4))
    for name, corpus in corpora.items():
        sl.write_corpus(corpus, directory / name)


def _time_jobs(checkout: Path, inputs: Path, outputs: Path) -> Iterator[tuple[str, Cost | FileSize]]:
    """Run each job on the code in `checkout`. The first job compiles the kernels for the others."""
    outputs.mkdir()
    environment: dict[str, Any] = {
        "PYTHONPATH": str(checkout),
        "PYTHONSAFEPATH": "1",
        "NUMBA_CACHE_DIR": str(outputs / "numba"),
    }

    def run_command(*arguments: Any, cache: str = "cache", **overrides: Any) -> Cost:
        return time_command(*arguments, SPEAKERLAB_CACHE=str(outputs / cache), **environment | overrides)

    def run_program(*arguments: object, cache: str) -> Cost:
        return time_process("-c", *arguments, SPEAKERLAB_CACHE=str(outputs / cache), **environment)

    time_process("-m", "compileall", "-q", checkout / "speakerlab")
    yield "all notebooks on `demo`, new install", run_command("run", "--out", outputs / "run-1", cache="cache-1")
    yield "the same, empty result cache", run_command("run", "--out", outputs / "run-2", cache="cache-2")
    yield "`demo-80` from audio to all three tables, empty cache", run_program(_TABLES_PROGRAM, cache="cache-3")
    yield "`speakerlab --help`", run_command("--help", repeats=5)

    voices, scores = outputs / "verifier.voices", outputs / "scores.csv"
    yield "`enroll`, 40 speakers x 2 phrases", run_command("enroll", inputs / "demo", "--out", voices, repeats=2)
    verify = partial(run_command, "verify", voices, "s07", "2580", inputs / "claim/s07/2580/5.wav")
    yield "`verify`", verify(repeats=5)
    yield "`verify`, new install", verify(cache="cache-4", NUMBA_CACHE_DIR=str(outputs / "numba-verify"))

    run_command("enroll", inputs / "clients", "--background", inputs / "background", "--out", voices)
    yield "`add` of one speaker to 100 speakers x 4 words", run_command("add", voices, inputs / "new-speaker")

    run_command("enroll", inputs / "cohort-enrolment", "--system", "hmm-cohort", "--out", voices)
    cost = run_command("score", voices, inputs / "cohort-tests", "--out", scores, repeats=2)
    yield "`score` with `hmm-cohort`, 90 models x 1,980 files", cost

    costs = []
    for fold in range(3):
        costs.append(run_command("enroll", inputs / f"fold-{fold}", "--out", voices))
        costs.append(run_command("score", voices, inputs / "digit-tests", "--out", scores))
    seconds, gigabytes = zip(*costs, strict=True)
    yield "the open protocol on digits, as three `enroll` and three `score`", Cost(sum(seconds), max(gigabytes))
    yield "the saved verifier of one fold", FileSize(voices.stat().st_size / 1e6)

    claim = min((inputs / "digit-tests").rglob("*.wav"))
    cost = run_program(_UPLOAD_PROGRAM, inputs / "class", claim, cache="cache-5")
    yield "the first upload to a recorder that holds all speakers' digits", cost


def _time_interactions(inputs: Path) -> Iterator[tuple[str, str]]:
    yield "slider moved to new figures, `demo-80`", format_duration(measure_figure_latency())
    if shutil.which("chromium"):
        yield "slider moved to new image in Chromium, `demo-80`, median", format_duration(measure_image_latency())
    systems = {
        "default system": sl.make_system("default"),
        "`hmm-cohort`, variable cohort": sl.make_system("hmm-cohort"),
        "`hmm-cohort`, all 39 others": sl.make_system("hmm-cohort", cohort_size=39),
    }
    for name, system in systems.items():
        verifier = sl.Verifier.enroll(inputs / "demo", system)
        verify = partial(verifier.verify, "s07", "2580", inputs / "claim/s07/2580/5.wav")
        yield f"one warm `verify` call, {name}", format_duration(time_function(verify, 50))
