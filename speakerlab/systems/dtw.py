"""Paper B: DTW against one reference pattern per speaker, plain, weighted by HMM state, or averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import Phrase
from speakerlab.models.codebook import lbg, quantise
from speakerlab.models.discrete import discrete_states, train_discrete_hmm
from speakerlab.models.dtw import ReferenceBank
from speakerlab.models.features import PAPER_B, FrontEnd
from speakerlab.models.weighting import average_takes, representative, state_weights
from speakerlab.support.settings import check_fields
from speakerlab.systems.base import Arrays, System, Takes, estimate_state_count

_SECONDS_PER_PHONEME = 0.11


@dataclass(frozen=True, kw_only=True)
class Dtw(System):
    """The paper's baseline: the reference is the speaker's representative take. Scores are negated distances."""

    front: FrontEnd = PAPER_B

    @property
    def is_independent(self) -> bool:
        return True

    def features(self, audio: Audio) -> np.ndarray:
        return self.front(audio)

    def enrol(self, takes: Takes) -> Arrays:
        return _pack_references([speaker_takes[representative(speaker_takes)] for speaker_takes in takes])

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        return _concatenate_models(models, self.enrol(takes))

    def score(self, models: Arrays, tests: Sequence[np.ndarray]) -> np.ndarray:
        references, weights = (np.split(models[name], models["ends"][:-1]) for name in ("frames", "weights"))
        return -ReferenceBank(references, weights).distances(tests)


@dataclass(frozen=True, kw_only=True)
class AveragedDtw(Dtw):
    """Not in the paper: the reference is the mean of the takes, once they are aligned to the representative."""

    def enrol(self, takes: Takes) -> Arrays:
        references = [average_takes(speaker_takes, representative(speaker_takes)) for speaker_takes in takes]
        return _pack_references(references)


@dataclass(frozen=True, kw_only=True)
class WeightedDtw(Dtw):
    """The paper's method: the reference is the representative take, weighted by its HMM states.

    Attributes
    ----------
    weighting : "features" multiplies the reference's frames by w(k), as equation 5 is printed;
        "distance" multiplies the local distance instead
    states : one per phoneme where the corpus states them, or else one per 0.11 s
    codewords : the size of the codebook, which all the speakers of a phrase share
    """

    weighting: str = "features"
    states: int | None = None
    codewords: int = 32

    def __post_init__(self) -> None:
        check_fields(self)

    @property
    def is_independent(self) -> bool:
        return False

    def for_phrase(self, phrase: Phrase) -> WeightedDtw:
        return replace(self, states=self.states or phrase.phonemes)

    def state_count(self, takes: Takes) -> int:
        """Return `states`, or its default for `takes`."""
        return self.states or estimate_state_count(takes, 1000 * _SECONDS_PER_PHONEME / self.front.hop_ms)

    def codebook(self, takes: Takes) -> np.ndarray:
        """Train the (codewords, dimensions) codebook on all `takes`."""
        return lbg(np.concatenate(list(chain(*takes))), self.codewords)

    def enrol(self, takes: Takes) -> Arrays:
        shared_arrays = {"codebook": self.codebook(takes), "states": np.array(self.state_count(takes))}
        return shared_arrays | self._build_references(shared_arrays, takes)

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        return _concatenate_models(models, self._build_references(models, takes))

    def _build_references(self, shared_arrays: Arrays, takes: Takes) -> Arrays:
        references, weights = [], []
        for speaker_takes in takes:
            reference_index = representative(speaker_takes)
            paths = speaker_paths(speaker_takes, shared_arrays["codebook"], int(shared_arrays["states"]))
            references.append(speaker_takes[reference_index])
            weights.append(state_weights(speaker_takes, paths, reference_index))
        if self.weighting == "distance":
            return _pack_references(references, np.concatenate(weights))
        return _pack_references([y * w[:, None] for y, w in zip(references, weights, strict=True)])


def speaker_paths(takes: Sequence[np.ndarray], codebook: np.ndarray, states: int) -> list[np.ndarray]:
    """Return the state of each frame of one speaker's `takes`, under a discrete HMM trained on them."""
    symbols = [quantise(take, codebook) for take in takes]
    model = train_discrete_hmm(symbols, states=min(states, *map(len, symbols)), symbols=len(codebook))
    return [discrete_states(model, take) for take in symbols]


def _concatenate_models(models: Arrays, new_models: Arrays) -> Arrays:
    new_models = new_models | {"ends": new_models["ends"] + models["ends"][-1]}
    return models | {name: np.concatenate([models[name], new_models[name]]) for name in new_models}


def _pack_references(references: Sequence[np.ndarray], weights: np.ndarray | None = None) -> Arrays:
    frames, ends = np.concatenate(references), np.cumsum([len(reference) for reference in references])
    return {"frames": frames, "ends": ends, "weights": np.ones(len(frames)) if weights is None else weights}
