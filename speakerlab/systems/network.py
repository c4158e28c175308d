"""A speaker embedding network in an ONNX file, as WeSpeaker and 3D-Speaker export them. See `docs/pretrained.md`."""

import hashlib
import os
import re
import threading
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from speakerlab.corpus.audio import WIDE_RATE, Audio
from speakerlab.models.features import PAPER_A
from speakerlab.models.supervectors import normalise_length
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.support.provenance import hash_file
from speakerlab.support.settings import check_fields

_BAND_COUNT = 80
_MARGIN_FRAMES, _MIN_FRAMES = 25, 30  # of context on each side of the speech, and of the network's input
_SILENCE_LEVEL = -15.9  # Kaldi's floor is just under this, and only digital silence has it in every band
_MAX_CACHED_EMBEDDINGS = 50_000
# In the protobuf encoding of a tensor's external data: the key "location", then the length of the file name.
_EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")
_LOAD_LOCK = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Network:
    """The settings of a system that uses a network.

    Attributes
    ----------
    model : the path of the ONNX file
    digest : of the file and its external weights. It is computed; if it is given, another digest is an error
    feature_rate : the sample rate of the filter banks, in Hz. By default, the model's `sample_rate` metadata or 16 kHz
    """

    model: str = field(default="", repr=False, compare=False)
    digest: str = ""
    feature_rate: int | None = None

    def __post_init__(self) -> None:
        if not self.model:
            raise SpeakerlabError("this system needs `model`, the path of an ONNX file; see docs/pretrained.md")
        check_fields(self)
        path = expand_path(self.model).absolute()
        if not path.is_file():
            hint = "put the file that was used for enrolment there" if self.digest else "give an ONNX file's path"
            raise SpeakerlabError(f"the model {path} is missing; {hint}")
        digest = _compute_model_digest(path)
        if self.digest and self.digest != digest:
            raise SpeakerlabError(f"the model {path} is not the one used for enrolment; restore it, or enrol again")
        object.__setattr__(self, "model", str(path))
        object.__setattr__(self, "digest", digest)
        model_rate = self._get_encoder().sample_rate
        object.__setattr__(self, "feature_rate", self.feature_rate or model_rate)

    def compute_embedding(self, audio: Audio) -> np.ndarray:
        """Return the (1, dimensions) unit-length embedding of `audio`. Raise `AudioError` if it holds no speech."""
        return self._get_encoder().compute_embedding(audio, self.feature_rate or WIDE_RATE)

    def _get_encoder(self) -> _Encoder:
        with _LOAD_LOCK:
            return _load_encoder(self.model, self.digest)


class _Encoder:
    def __init__(self, path: str) -> None:
        try:
            import kaldi_native_fbank
            import onnxruntime
        except ImportError:
            raise SpeakerlabError(
                "`pretrained` and `hybrid` need onnxruntime, which has no build for Python 3.15: "
                "install speakerlab with its `pretrained` extra on Python 3.14"
            ) from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # the parallelism is over recordings
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            self._input_name = self._session.get_inputs()[0].name
            self.sample_rate = int(self._session.get_modelmeta().custom_metadata_map.get("sample_rate", WIDE_RATE))
            probe = np.random.default_rng(0).normal(size=(100, _BAND_COUNT)).astype(np.float32)
            short_output, output = self._run_network(probe[:_MIN_FRAMES]), self._run_network(probe)
            if short_output.shape != output.shape or output.shape != (1, output.size) or output.size < 2:
                raise ValueError(f"it returns shape {output.shape} for 100 frames")
        except Exception as error:  # onnxruntime's errors share no other base class
            raise SpeakerlabError(
                f"{path}: not an ONNX speaker model, which turns (batch, frames, {_BAND_COUNT}) filter banks into "
                f"(batch, dimensions) embeddings ({' '.join(str(error).split())[:200]})"
            ) from None
        self._kaldi = kaldi_native_fbank
        self._cache: dict[tuple[bytes, int, int], np.ndarray] = {}

    def compute_embedding(self, audio: Audio, rate: int) -> np.ndarray:
        key = hashlib.sha256(audio.samples.tobytes()).digest(), audio.rate, rate
        if (vector := self._cache.get(key)) is None:
            vector = self._run_network(self._compute_filter_banks(audio, rate))
            if not 0 < np.linalg.norm(vector) < np.inf:
                raise AudioError("its embedding is zero or not finite")
            if len(self._cache) >= _MAX_CACHED_EMBEDDINGS:
                self._cache.clear()
            self._cache[key] = vector
        return normalise_length(vector)

    def _compute_filter_banks(self, audio: Audio, rate: int) -> np.ndarray:
        speech_frames = PAPER_A.select_frames(PAPER_A.compute_band_energies(audio))
        samples = audio.resample(rate).samples
        # WeSpeaker, whose input is called "feats", uses a Hamming window and 16-bit samples. 3D-Speaker does neither.
        window, peak = ("hamming", 2**14) if self._input_name == "feats" else ("povey", 0.5)
        options = self._kaldi.FbankOptions()
        options.frame_opts.dither, options.frame_opts.window_type, options.frame_opts.samp_freq = 0, window, rate
        options.mel_opts.num_bins = _BAND_COUNT
        bank = self._kaldi.OnlineFbank(options)
        bank.accept_waveform(rate, (samples * (peak / np.abs(samples).max())).tolist())
        indices = speech_frames[:, None] + np.arange(-_MARGIN_FRAMES, _MARGIN_FRAMES + 1)
        indices = np.unique(indices.clip(0, bank.num_frames_ready - 1))
        frames = np.array([bank.get_frame(index) for index in indices.tolist()], np.float32)
        frames = frames[frames.max(axis=1) > _SILENCE_LEVEL]
        return np.resize(frames - frames.mean(axis=0), (max(len(frames), _MIN_FRAMES), _BAND_COUNT))

    def _run_network(self, frames: np.ndarray) -> Any:
        return np.asarray(self._session.run(None, {self._input_name: frames[None]})[-1], np.float32)


def _compute_model_digest(path: Path) -> str:
    """Return the digests of the ONNX file at `path` and of each file of external weights that it names, joined."""
    digest, external_names = _inspect_file(path, *_get_file_status(path))
    for name in external_names:
        if not (weights := path.parent / name).is_file():
            raise SpeakerlabError(f"the model {path} keeps its weights in {name}; put that file beside it")
        digest += _compute_file_digest(weights, *_get_file_status(weights))
    return digest


def _get_file_status(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(1024)
def _compute_file_digest(path: Path, *_status: int) -> str:
    return hash_file(path)


@lru_cache(16)
def _inspect_file(path: Path, *_status: int) -> tuple[str, list[str]]:
    """Return the digest of an ONNX file and the sorted names of its external data files."""
    content, names = path.read_bytes(), set()
    for match in _EXTERNAL_LOCATION.finditer(content):
        length = sum((byte & 0x7F) << (7 * position) for position, byte in enumerate(match[1]))
        names.add(os.fsdecode(content[match.end() : match.end() + length]))
    return hash_file(path), sorted(names)


@lru_cache(2)
def _load_encoder(path: str, digest: str) -> _Encoder:
    if not Path(path).is_file() or _compute_model_digest(Path(path)) != digest:
        raise SpeakerlabError(f"the model {path} was changed or deleted while it was in use")
    return _Encoder(path)
