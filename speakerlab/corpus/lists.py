"""Read a trial list with its recordings, and a benchmark directory with its three lists."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.layouts import EXTENSION
from speakerlab.corpus.manifests import list_manifest, read_listed_audio
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import Recording, TrialList
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, make_absolute
from speakerlab.trials.kaldi_ids import resolve_model_ids
from speakerlab.trials.labels import TrialLabels
from speakerlab.trials.names import normalise_name
from speakerlab.trials.trial_lists import TRIAL_COLUMNS, read_trial_list

ANONYMOUS_PREFIX = "speaker of "
"""With its path, this names the speaker of a test file that the trial list does not identify."""
_LIST_NAMES = ("enrol", "background", "trials")


def read_trials(
    path: str | os.PathLike[str],
    corpus: Corpus | None = None,
    models: Sequence[tuple[str, str]] = (),
    *,
    sample_rate: int | None = None,
) -> TrialList:
    """Read a CSV file with `claim,phrase,path`, or a Kaldi or VoxCeleb trial list. No audio is decoded.

    Paths name recordings of `corpus`, or else files relative to the list; `sample_rate` is for headerless files.
    `models` holds the (speaker, phrase) pairs that the IDs of a Kaldi or VoxCeleb list may refer to.
    """
    path = expand_path(path)
    table = read_trial_list(path)
    columns = dict(table.columns)
    for name in TRIAL_COLUMNS:
        if "" in columns.get(name, ()):
            raise SpeakerlabError(f"{path}, line {table.lines[columns[name].index('')]}: the {name} is empty")
    paths = columns.pop("path" if "path" in columns else "test")
    indices = {name: index for index, name in enumerate(dict.fromkeys(paths))}
    if corpus is None:
        read = partial(read_listed_audio, directories=[str(make_absolute(path).parent)], sample_rate=sample_rate)
        recordings = tuple(Recording("", "", "", name, partial(read, name, name=name)) for name in indices)
    else:
        recordings = tuple(_find_recordings(path, list(indices), corpus))
    if "claim" in columns:
        claims, phrases = (list(map(cache(normalise_name), columns.pop(name))) for name in ("claim", "phrase"))
    else:
        columns = {"model": columns.pop("enrol")} | columns
        test_phrases = [recordings[indices[name]].phrase for name in paths]
        claims, phrases = resolve_model_ids(path, table["enrol"], test_phrases, models)
    files = np.fromiter(map(indices.__getitem__, paths), np.int64, len(paths))
    return TrialList(str(path), claims, phrases, files, recordings, columns, table.lines, table.original_names)


def find_lists(directory: Path) -> dict[str, Path]:
    """Return the paths of `enrol.csv`, `background.csv` and `trials.csv` that exist, by lower-case stem."""
    paths = {path.stem.lower().replace("enroll", "enrol"): path for path in directory.glob("*.[cC][sS][vV]")}
    return {name: paths[name] for name in _LIST_NAMES if name in paths}


def list_benchmark(directory: Path, sample_rate: int | None = None) -> Benchmark:
    """Read the three lists in `directory`. Every trial must claim an enrolled model."""
    paths, name = find_lists(directory), make_absolute(directory).name
    if missing := [stem for stem in _LIST_NAMES if stem not in paths]:
        required = ", ".join(f"{stem}.csv" for stem in _LIST_NAMES)
        raise SpeakerlabError(f"{directory}: has no {missing[0]}.csv; the listed protocol needs {required}")
    enrolment, background = (list_manifest(paths[stem], sample_rate) for stem in _LIST_NAMES[:2])
    phrase_info = {**background.phrase_info, **enrolment.phrase_info}
    enrolment, background = (replace(part, name=name, phrase_info=phrase_info) for part in (enrolment, background))
    trials = read_trials(paths["trials"], sample_rate=sample_rate)
    tests = Corpus(name, tuple(_label_tests(trials)), phrase_info=phrase_info)
    benchmark = Benchmark(
        name, phrase_info=phrase_info, enrolment=enrolment, background=background, tests=tests, trials=trials
    )
    benchmark.require_disjoint_background()
    models = {(take.speaker, take.phrase) for take in enrolment.recordings}
    for line, claim, phrase in zip(trials.lines, trials.claims, trials.phrases, strict=True):
        if (claim, phrase) not in models:
            raise SpeakerlabError(f"{trials.source}, line {line}: enrol.csv has no {claim!r} saying {phrase!r}")
    return benchmark


def label_trials(trials: TrialList, *, allow_blind: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the target mask and the wrong-phrase mask. With `allow_blind`, an unlabelled list has no targets."""
    columns = {**trials.columns, "claim": trials.claims, "phrase": trials.phrases, "path": trials.files.tolist()}
    labels = TrialLabels(columns, trials.source, trials.lines)
    if (target := labels.find_targets()) is None:
        if not allow_blind:
            raise SpeakerlabError(
                f"{trials.source}: an experiment needs a `speaker` or a `target` in every row; "
                "`speakerlab score --trials` scores blind trials"
            )
        target = np.zeros(len(trials.claims), bool)
    return target, labels.find_wrong_phrases(target)


def _label_tests(trials: TrialList) -> Iterator[Recording]:
    """Yield each test recording with the speaker and phrase that its most informative trial implies."""
    target, wrong_phrase = label_trials(trials, allow_blind=True)
    rows = np.lexsort([wrong_phrase, ~target, trials.files])
    for take, row in zip(trials.recordings, rows[np.unique(trials.files[rows], return_index=True)[1]], strict=True):
        cells = {name: column[row] for name, column in trials.columns.items()}
        speaker = cells.get("speaker") or (trials.claims[row] if target[row] else ANONYMOUS_PREFIX + take.path)
        phrase = (cells.get("spoken") or "another phrase") if wrong_phrase[row] else trials.phrases[row]
        yield replace(take, speaker=speaker, phrase=phrase, take=take.path.replace("\\", "/").rpartition("/")[2])


def _find_recordings(source: Path, paths: list[str], corpus: Corpus) -> Iterator[Recording]:
    takes = corpus.all_recordings
    by_id = {normalise_name(EXTENSION.sub("", take.path)): take for take in takes}
    by_id |= {normalise_name(name): take for take in takes for name in (f"{take.speaker}/{take.path}", take.path)}
    for path in paths:
        if not (take := by_id.get(normalise_name(path)) or by_id.get(normalise_name(unquote(path).replace("\\", "/")))):
            raise SpeakerlabError(f"{source}: {corpus.name} has no recording {path!r}")
        yield replace(take, path=path)
