"""The GMM-UBM baseline: one Gaussian mixture of all speakers, with its means adapted to each speaker."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.models.alignment import Aligner
from speakerlab.models.features import FrontEnd
from speakerlab.models.hmm import GmmHmm, HmmBank
from speakerlab.models.training import adapted_means, train_hmm
from speakerlab.support.settings import check_fields
from speakerlab.systems.base import Arrays, System, Takes, build_from_arrays, convert_to_arrays


@dataclass(frozen=True, kw_only=True)
class GmmUbm(System):
    """Scores are log-likelihood ratios per frame against the background. The frame order is ignored.

    `relevance` is the number of frames at which a speaker's own mean and the background's have equal weight.
    """

    front: FrontEnd = FrontEnd(bands=40, cepstra=19, normalise=True)  # noqa: RUF009  (it is frozen)
    mixtures: int = 32
    relevance: float = 4

    def __post_init__(self) -> None:
        check_fields(self)

    def features(self, audio: Audio) -> np.ndarray:
        return self.front(audio)

    def for_any_phrase(self) -> System:
        return self

    def enrol(self, takes: Takes) -> Arrays:
        pooled_takes = [take for speaker_takes in takes for take in speaker_takes]
        background = train_hmm(pooled_takes, states=1, mixtures=self.mixtures, floor=0.05)
        return self.extend(convert_to_arrays(background, "background"), takes)

    def extend(self, models: Arrays, takes: Takes) -> Arrays:
        aligner = Aligner(build_from_arrays(GmmHmm, models, "background"))
        adapted = [adapted_means(aligner, speaker_takes, self.relevance) for speaker_takes in takes]
        return models | {"adapted": np.array([*models.get("adapted", ()), *adapted])}

    def score(self, models: Arrays, tests: Sequence[np.ndarray]) -> np.ndarray:
        background = build_from_arrays(GmmHmm, models, "background")
        scores = HmmBank([background, *(replace(background, means=means) for means in models["adapted"])]).score(tests)
        return scores[1:] - scores[0]
