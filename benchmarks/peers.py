"""Score a protocol with an outside system: `python peers.py gmm-ubm|resemblyzer|MODEL.onnx PLAN.json SCORES.npy`.

This runs in the peers' own environment and imports nothing of speakerlab. The plan lists folds, each with the
files of the background, of every client and of the tests. The output is their (clients, tests) matrices, flattened.
"""

import json
import sys
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import librosa
import numpy as np
import scipy.fft

RATE = 16_000
Takes = list[list[np.ndarray]]


class GmmUbm:
    """bob.learn.em: 32 Gaussians, means adapted at relevance 4, on 60 normalised cepstral features."""

    bank = librosa.filters.mel(sr=RATE, n_fft=512, n_mels=40, fmin=20, htk=True, norm=None)

    def extract_features(self, samples: np.ndarray) -> np.ndarray:
        samples = np.concatenate([samples[:1], samples[1:] - 0.97 * samples[:-1]])
        windows = np.lib.stride_tricks.sliding_window_view(samples, 400)[::160] * np.hamming(400)
        spectra = np.abs(np.fft.rfft(windows, 512)) ** 2
        orders = [scipy.fft.dct(np.log(spectra @ self.bank.T + 1e-10), norm="ortho")[:, :20]]
        orders[0][:, 0] = level = np.log(spectra.sum(axis=1) + 1e-10)
        for _ in range(2):
            orders.append(librosa.feature.delta(orders[-1], width=5, axis=0, mode="nearest"))
        # Speech is within 30 dB of the peak and in the top 75% of the level range, with a margin of three frames.
        threshold = max(level.max() - 3 * np.log(10), 0.75 * np.quantile(level, 0.1) + 0.25 * level.max())
        first, last = np.flatnonzero(level >= threshold)[[0, -1]]
        speech = np.hstack(orders)[max(first - 3, 0) : last + 4]
        return (speech - speech.mean(axis=0)) / (speech.std(axis=0) + 1e-8)

    def compute_scores(self, background: list[np.ndarray], clients: Takes, tests: list[np.ndarray]) -> np.ndarray:
        from bob.learn.em import GMMMachine, KMeansMachine

        def train_ubm(seed: int) -> Any:
            k_means = KMeansMachine(32, init_method="random", max_iter=10, random_state=seed)
            options = {"max_fitting_steps": 10, "update_variances": True, "update_weights": True}
            return GMMMachine(32, k_means_trainer=k_means, **options).fit(np.vstack(background))

        ubm = next(
            model for model in map(train_ubm, range(50)) if np.isfinite(model.means).all()
        )  # some initialisations diverge
        options = {"trainer": "map", "ubm": ubm, "max_fitting_steps": 1, "map_relevance_factor": 4}
        models = [ubm, *(GMMMachine(32, **options).fit(np.vstack(speaker_takes)) for speaker_takes in clients)]
        frames, ends = np.vstack(tests), np.cumsum([len(test) for test in tests])
        by_frame = np.array([model.log_likelihood(frames) for model in models])
        means = np.column_stack([block.mean(axis=1) for block in np.split(by_frame, ends[:-1], axis=1)])
        return means[1:] - means[0]


class Resemblyzer:
    """A pretrained speaker encoder, with cosine scores against the mean of the takes."""

    def __init__(self) -> None:
        import resemblyzer

        self.library, self.encoder = resemblyzer, resemblyzer.VoiceEncoder("cpu", verbose=False)

    def extract_features(self, samples: np.ndarray) -> np.ndarray:
        trimmed = self.library.preprocess_wav(samples)
        has_speech = len(trimmed) >= 0.2 * RATE
        return self.encoder.embed_utterance(
            trimmed if has_speech else self.library.normalize_volume(samples, -30, True)
        )

    def compute_scores(self, background: list[np.ndarray], clients: Takes, tests: list[np.ndarray]) -> np.ndarray:
        return _normalise_rows([np.mean(speaker_takes, axis=0) for speaker_takes in clients]) @ np.array(tests).T


class Network:
    """A 3D-Speaker network such as CAM++, with cosine scores after the background's mean is subtracted."""

    def __init__(self, path: str) -> None:
        import kaldi_native_fbank
        import onnxruntime

        self.kaldi, self.session = kaldi_native_fbank, onnxruntime.InferenceSession(path)

    def extract_features(self, samples: np.ndarray) -> np.ndarray:
        options = self.kaldi.FbankOptions()
        options.frame_opts.dither, options.mel_opts.num_bins = 0, 80
        bank = self.kaldi.OnlineFbank(options)
        bank.accept_waveform(RATE, (0.5 * samples / np.abs(samples).max()).tolist())
        frames = np.array([bank.get_frame(t) for t in range(bank.num_frames_ready)])
        # Speech is within 25 dB of the peak, in the middle bands and over five frames, with a margin of ten frames.
        level = np.convolve(np.exp(frames[:, 5:60]).sum(axis=1), np.ones(5), "same")
        first, last = np.flatnonzero(level > level.max() / 10**2.5)[[0, -1]]
        speech = frames[max(first - 10, 0) : last + 11]
        return _normalise_rows(
            self.session.run(None, {self.session.get_inputs()[0].name: [speech - speech.mean(axis=0)]})[0]
        )[0]

    def compute_scores(self, background: list[np.ndarray], clients: Takes, tests: list[np.ndarray]) -> np.ndarray:
        mean = np.mean(background, axis=0)
        return (
            _normalise_rows([_normalise_rows(speaker_takes - mean).mean(axis=0) for speaker_takes in clients])
            @ _normalise_rows(tests - mean).T
        )


def _normalise_rows(rows: Any) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def main(name: str, plan: str, output_path: str) -> None:
    warnings.simplefilter("ignore")
    peer = GmmUbm() if name == "gmm-ubm" else Resemblyzer() if name == "resemblyzer" else Network(name)
    features: Callable[[str], np.ndarray] = cache(lambda path: peer.extract_features(librosa.load(path, sr=RATE)[0]))

    def load_features(paths: list[str]) -> list[np.ndarray]:
        return list(map(features, paths))

    matrices = [
        peer.compute_scores(
            load_features(fold["background"]), list(map(load_features, fold["clients"])), load_features(fold["tests"])
        )
        for fold in json.loads(Path(plan).read_text())
    ]
    np.save(output_path, np.concatenate([matrix.ravel() for matrix in matrices]))


if __name__ == "__main__":
    main(*sys.argv[1:])
