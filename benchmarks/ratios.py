"""speakerlab beside the standard tool for each job, on synthetic speech, one thread on each side."""

import copy
import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import librosa
import numpy as np
from dtaidistance import dtw_ndim
from threadpoolctl import threadpool_limits

import speakerlab as sl
from benchmarks.timing import format_duration, time_command, time_function
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.models.batches import stack_recordings
from speakerlab.models.training import reestimate_model

HEADER = ("job", "peer", "peer's time", "speakerlab's", "ratio")
PHRASE, MODEL_COUNT, FILE_COUNT, ITERATIONS = "2580", 90, 2000, 10


def generate_rows(directory: Path) -> Iterator[tuple[str, ...]]:
    corpus = synthetic_corpus(MODEL_COUNT, [PHRASE], 27)
    enrolment, tests = corpus.select(takes=slice(4)), corpus.select(takes=slice(4, None))
    tests = replace(tests, recordings=tests.recordings[:FILE_COUNT])
    takes = [[sl.PAPER_A(take.read()) for take in enrolment.takes(speaker, PHRASE)] for speaker in corpus.speakers]
    test_features = [sl.PAPER_A(take.read()) for take in tests.recordings[:: FILE_COUNT // 200]]
    models = [sl.train_hmm(speaker_takes, states=12, mixtures=6) for speaker_takes in takes]
    with threadpool_limits(1):
        peer_seconds, own_seconds = _time_scoring(models, test_features)
        yield _format_row("forward scoring, 12 x 6 x 39, per trial", "hmmlearn `score`", peer_seconds, own_seconds)
        yield _format_row(
            "Baum-Welch on four takes, per iteration", "hmmlearn `fit`", *_time_training(models[:4], takes[:4])
        )
        yield _format_row(
            "DTW in 13 dimensions, per pair (Itakura)", "dtaidistance's C (symmetric steps)", *_time_dtw(test_features)
        )
        yield _format_row("39 features from one second of audio", "librosa `mfcc` and `delta`", *_time_features(tests))
    voices = directory / "ratios.voices"
    sl.Verifier.enroll(enrolment, "hmm-cohort").save(voices)
    command_cost = time_command(
        "score", voices, sl.write_corpus(tests, directory / "files"), "--out", directory / "ratios.csv", repeats=3
    )
    job = f"whole `speakerlab score` process on all cores, {MODEL_COUNT} models x {FILE_COUNT:,} files"
    yield _format_row(
        job,
        "hmmlearn `score` alone, from its time per trial",
        peer_seconds * MODEL_COUNT * FILE_COUNT,
        command_cost.seconds,
    )


def _format_row(job: str, peer: str, peer_seconds: float, own_seconds: float) -> tuple[str, ...]:
    return job, peer, format_duration(peer_seconds), format_duration(own_seconds), f"{peer_seconds / own_seconds:.1f}x"


def _time_scoring(models: list, tests: list[np.ndarray]) -> tuple[float, float]:
    """Return the seconds per trial of hmmlearn and of speakerlab, whose time includes packing the models."""
    exported = [model.to_hmmlearn() for model in models]
    pairs = [(exported[t % len(models)], test.astype(float)) for t, test in enumerate(tests)]
    peer_seconds = time_function(lambda: [model.score(test) for model, test in pairs], 3)
    return peer_seconds / len(pairs), time_function(lambda: sl.HmmBank(models).score(tests)) / len(models) / len(tests)


def _time_training(models: list, takes: list[list[np.ndarray]]) -> tuple[float, float]:
    """Return both times per iteration from the same initial models, without k-means. Priors keep hmmlearn finite."""
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # the priors make the likelihood decrease, which it logs
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="hmmlearn")
    peer_models = [model.to_hmmlearn() for model in models]
    for peer_model in peer_models:
        peer_model.set_params(n_iter=ITERATIONS, tol=-np.inf, covars_prior=0.0, covars_weight=0.5, weights_prior=1.1)
        peer_model.set_params(means_weight=1e-3, transmat_prior=1.1)
        peer_model.monitor_.n_iter, peer_model.monitor_.tol = ITERATIONS, -np.inf

    def train_with_hmmlearn() -> None:
        for peer_model, speaker_takes in zip(peer_models, takes, strict=True):
            fitted = copy.deepcopy(peer_model).fit(
                np.vstack(speaker_takes).astype(float), [len(take) for take in speaker_takes]
            )
            if fitted.monitor_.iter != ITERATIONS or not np.isfinite(fitted.covars_).all():
                raise RuntimeError("hmmlearn stopped early or diverged, so the times are not comparable")

    def train_with_speakerlab() -> None:
        for model, speaker_takes in zip(models, takes, strict=True):
            frames, bounds = stack_recordings(speaker_takes)
            floor = 0.5 * np.vstack(speaker_takes).var(axis=0)
            for _ in range(ITERATIONS):
                model, _ = reestimate_model(model, frames, bounds, floor)

    return time_function(train_with_hmmlearn, 2) / len(models) / ITERATIONS, time_function(
        train_with_speakerlab, 20
    ) / len(models) / ITERATIONS


def _time_dtw(features: list[np.ndarray], count: int = 80) -> tuple[float, float]:
    """Return both times per pair, for all pairs of `count` references and `count` tests."""
    patterns = [np.ascontiguousarray(array[:, :13]) for array in features[: 2 * count]]
    peer_patterns, block = [array.astype(float) for array in patterns], ((0, count), (count, 2 * count))
    peer_seconds = time_function(
        lambda: dtw_ndim.distance_matrix_fast(peer_patterns, block=block, compact=True, parallel=False), 2
    )
    return peer_seconds / count**2, time_function(
        lambda: sl.ReferenceBank(patterns[:count]).distances(patterns[count:])
    ) / count**2


def _time_features(corpus: sl.Corpus) -> tuple[float, float]:
    """Return both times per second of audio, with equal frames, FFT size and bands, and no end-pointing."""
    clips = [take.read().samples[4000:20_000] for take in corpus.recordings[:50]]
    front_end = replace(sl.PAPER_A, endpoint=False)

    def extract_with_librosa(samples: np.ndarray) -> np.ndarray:
        static = librosa.feature.mfcc(
            y=samples, sr=16_000, n_mfcc=13, n_fft=512, win_length=400, hop_length=160, n_mels=26
        )
        return np.vstack([static, *(librosa.feature.delta(static, width=5, order=order) for order in (1, 2))])

    peer_seconds = time_function(lambda: [extract_with_librosa(samples) for samples in clips], 10)
    own_seconds = time_function(lambda: [front_end(sl.Audio(samples, 16_000)) for samples in clips], 50)
    return peer_seconds / len(clips), own_seconds / len(clips)
