"""Run a protocol: compute the features, models and scores of each split, unless they are in the cache."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, product
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.conditions import AudioSource, Conditions
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording, TransformedReader
from speakerlab.corpus.validation import hash_audio, measure_recordings
from speakerlab.evaluation.experiment import Experiment, Fold
from speakerlab.evaluation.splits import Protocol
from speakerlab.support.cache import load_or_compute
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.provenance import fingerprint_constants, is_builtin
from speakerlab.support.workers import map_parallel, map_steps
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.backend import SpeakerModels, enrol_speakers, map_recordings
from speakerlab.systems.base import System, Takes
from speakerlab.systems.catalogue import get_system_name, resolve_system
from speakerlab.systems.matrix import ScoreMatrix


def run_experiment(
    corpus: Corpus | str = "demo",
    system: System | str = "default",
    *,
    protocol: str = "auto",
    takes: int | None = None,
    enrol_on: Mapping[str, object] | str | None = None,
    noise: AudioSource | None = None,
    snr_db: float | None = None,
    channel: AudioSource | None = None,
) -> Experiment:
    """Enrol and score a corpus. The built-in systems' features, models and scores are cached on disk.

    Parameters
    ----------
    corpus : Corpus, or anything that `load_corpus` reads
    system : System, or a name that `make_system` reads
    protocol : str
        "open", "closed" or "listed". By default it is listed for a corpus with lists, and otherwise open.
    takes : int, optional
        How many takes enrol: by default four, or all that the list or `enrol_on` gives. With fewer the tests stay the
        same, so that results can be compared.
    enrol_on : mapping or str, optional
        The takes with these column values enrol, such as `"session=may"`, and all the others test.
    noise, snr_db : "white", path or Audio; float
        Noise for the tests only, and the power of each whole recording over that of its noise, in dB.
    channel : "telephone", path or Audio
        A telephone line or an impulse response, for the tests only.

    Examples
    --------
    >>> len(run_experiment("demo", "dtw", takes=1, snr_db=20).folds)
    6
    """
    system, conditions = resolve_system(system), Conditions.from_settings(noise, snr_db, channel)
    corpus = load_corpus(corpus)
    splitter = Protocol(corpus, protocol, takes, enrol_on)
    steps = list(product(corpus.phrases, splitter.rates))
    results = map_steps(lambda step: _run_phrase(splitter, system, conditions, *step), steps, "Phrases")
    folds, left_out = (tuple(dict.fromkeys(chain(*part))) for part in zip(*results, strict=True))
    if not any(fold.targets.any() for fold in folds):
        cause = "".join(f". Left out, for example: {entry.path}: {entry.reason}" for entry in left_out[:1])
        raise SpeakerlabError(
            f"{corpus.name}: no phrase can be tested. The {splitter.name} protocol needs {splitter.requirements}{cause}"
        )
    if conditions.label:
        corpus = replace(corpus, name=f"{corpus.name}, {conditions.label}")
    return Experiment(corpus, system, splitter.name, folds, left_out)


def _run_phrase(
    splitter: Protocol, system: System, conditions: Conditions, phrase: str, rate: int
) -> tuple[list[Fold], list[LeftOut]]:
    system = adapt_system(system).for_phrase(splitter.corpus.about(phrase))
    recordings = splitter.list_recordings(phrase)
    pipeline = _PhrasePipeline(system, recordings, min(rate, conditions.rate), splitter.corpus.synthetic)
    splits, left_out = splitter.split_phrase(phrase, pipeline.find_problems(), rate)
    if not splits:
        return [], left_out
    tests = splits[0].tests
    if conditions.label:
        degraded = iter(measure_recordings([conditions(test) for test in tests if not test.problem]))
        tests = tuple(test if test.problem else next(degraded) for test in tests)
    if system.is_independent and len(splits) > 1:
        takes = dict(sorted(pair for split in splits for pair in zip(split.clients, split.enrolment, strict=True)))
        (full_matrix,), seconds = pipeline.compute_matrices([tuple(takes.values())], 0, tests)
        matrices = [full_matrix.select_models(np.isin(list(takes), split.clients)) for split in splits]
    else:
        enrolments = [split.enrolment for split in splits]
        matrices, seconds = pipeline.compute_matrices(enrolments, splits[0].background, tests)
    folds = [
        Fold(**vars(replace(split, tests=tests)), matrix=matrix, seconds=seconds)
        for split, matrix in zip(splits, matrices, strict=True)
    ]
    return folds, left_out


class _Extraction(NamedTuple):
    """One recording's features or error message, the time taken, and whether its audio matched its digest."""

    features: Any
    seconds: float
    matches_digest: bool


class _PhrasePipeline:
    """The cached steps for the recordings of one phrase: features, models and scores.

    A cache key holds the audio digests, the system's settings and the constants of its code. Nothing is stored for a
    user's code, which cannot be tracked, or after the audio of a recording has differed from its digest.
    """

    def __init__(self, system: System, recordings: Sequence[Recording], rate: int, is_synthetic: bool) -> None:
        self._system, self._recordings, self._rate = system, recordings, rate
        self._speakers = set() if is_synthetic else {take.speaker for take in recordings}
        self._constants = fingerprint_constants() if get_system_name(system) else None
        settings = {name: value for name, value in vars(system).items() if name != "cohort"}
        self._system_key = type(system), settings
        # Systems that differ only in later steps share their features.
        self._feature_key = self._system_key if "model" in settings else settings.get("front", type(system))
        self._extractions: dict[Recording, _Extraction] = {}
        # A user's reader may depend on a variable that has changed since the digest was computed.
        unverified = [take for take in recordings if self._constants and _calls_user_code(take.read)]
        self._digests_match = all(result is True for result in map_recordings(_matches_digest, unverified))

    def find_problems(self) -> dict[Recording, str]:
        """Return the error message of each recording from which the system cannot extract features."""

        def list_messages() -> list[str]:
            return [result if isinstance(result, str) else "" for result in self._get_features(self._recordings)]

        messages = self._get_cached("problems", list_messages, self._feature_key, _get_digests(self._recordings))
        return {take: message for take, message in zip(self._recordings, messages, strict=True) if message}

    def compute_matrices(
        self, folds: Sequence[Sequence[Sequence[Recording]]], background_size: int, tests: Sequence[Recording]
    ) -> tuple[list[ScoreMatrix], tuple[float, float]]:
        """Return a matrix for each `folds[fold][speaker][take]`, and the seconds per enrolment and per test."""
        key = self._system_key, background_size, [[_get_digests(takes) for takes in fold] for fold in folds]

        def score_folds() -> tuple[list[ScoreMatrix], tuple[float, float]]:
            self._get_features(self._recordings)
            fold_takes = [[self._get_features(takes) for takes in fold] for fold in folds]
            test_features, train = self._get_features(tests), partial(_train_fold, self._system, background_size)
            trained = self._get_cached("models", partial(map_parallel, train, fold_takes), key)
            start = perf_counter()
            matrices = [
                SpeakerModels(self._system, models, takes, background_size, scores).score_matrix(test_features)
                for takes, (models, scores, _) in zip(fold_takes, trained, strict=True)
            ]
            scoring_seconds = (perf_counter() - start) / len(folds) / len(tests)
            feature_seconds = float(np.median([result.seconds for result in self._extractions.values()]))
            enrolment_seconds = trained[0][2] + feature_seconds * sum(map(len, folds[0]))
            return matrices, (enrolment_seconds / len(folds[0]), feature_seconds + scoring_seconds)

        return self._get_cached("scores", score_folds, key, _get_digests(tests))

    def _get_features(self, recordings: Sequence[Recording]) -> list[Any]:
        if missing := [take for take in recordings if take not in self._extractions and not take.problem]:
            extract = partial(self._extract_features, missing)
            extractions = self._get_cached("features", extract, self._feature_key, _get_digests(missing))
            self._extractions.update(zip(missing, extractions, strict=True))
        return [take.problem or self._extractions[take].features for take in recordings]

    def _extract_features(self, recordings: Sequence[Recording]) -> list[_Extraction]:
        extractions = []
        results = map_recordings(partial(_extract_take, self._system, self._rate), recordings)
        for take, result in zip(recordings, results, strict=True):
            if isinstance(result, str):
                raise SpeakerlabError(f"{take.path} has changed ({result}); load the corpus again")
            self._digests_match &= result.matches_digest
            extractions.append(result)
        return extractions

    def _get_cached[T](self, kind: str, compute: Callable[[], T], *key: object) -> T:
        is_cacheable = self._constants is not None and self._digests_match
        full_key = (self._constants, self._rate, key) if is_cacheable else None
        return load_or_compute(kind, full_key, compute, lambda: self._digests_match, speakers=self._speakers)


def _calls_user_code(read: object) -> bool:
    return isinstance(read, TransformedReader) or not is_builtin(getattr(read, "func", read))


def _matches_digest(take: Recording, audio: Audio | None = None) -> bool:
    return not take.decoded or hash_audio(audio or take.read()) == take.digest


def _extract_take(system: System, rate: int, take: Recording) -> _Extraction:
    audio = take.read()
    matches_digest, start = _matches_digest(take, audio), perf_counter()
    try:
        features = system.extract_features(take, audio.declip_and_resample(rate))
    except AudioError as error:
        features = str(error)
    return _Extraction(features, perf_counter() - start, matches_digest)


def _train_fold(system: System, background_size: int, takes: Takes) -> tuple[Any, np.ndarray | None, float]:
    """Return the models of `takes`, their enrolment scores, and the seconds that both took."""
    start, training_count = perf_counter(), background_size or len(takes)
    enrolled = enrol_speakers(system, takes[:training_count], takes[training_count:]).with_enrolment_scores()
    return enrolled.models, enrolled.enrolment_scores, perf_counter() - start


def _get_digests(recordings: Sequence[Recording]) -> list[str]:
    return ["" if take.problem else take.digest for take in recordings]
