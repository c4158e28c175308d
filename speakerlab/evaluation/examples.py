"""Select a few speakers' takes of one phrase, for the notebooks' worked examples and plots."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import ENROLMENT_TAKES, Corpus
from speakerlab.corpus.takes import Recording, find_names
from speakerlab.models.features import FrontEnd
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.verifier.verifier import Verifier

MAX_SPEAKERS = 12
MAX_TESTS = 6


class Take:
    """One recording with the output of each front-end stage. Raises `AudioError` if it holds no speech.

    Attributes
    ----------
    audio : at the rate at which it is analysed
    bands : (frames, bands) mel energies of the whole recording
    times : (frames,) the middle of each frame, in seconds
    kept : the indices of the frames that hold speech
    features : (kept frames, dimensions)
    """

    def __init__(self, audio: Audio, front: FrontEnd) -> None:
        self.audio, self.front = audio.resample(min(audio.rate, front.rate)), front
        self.bands = front.compute_band_energies(self.audio)
        self.times = (np.arange(len(self.bands)) * front.hop_ms + front.frame_ms / 2) / 1000
        self.kept = front.select_frames(self.bands)
        self.features = front.compute_features(self.bands[self.kept])

    @property
    def seconds(self) -> float:
        """The duration of the frames that were kept as speech."""
        return len(self.kept) * self.front.hop_ms / 1000

    @property
    def mean_cepstrum(self) -> np.ndarray:
        """The mean of the speech frames' cepstra, shape (cepstra,)."""
        return self.features[:, 1 : 1 + self.front.cepstra].mean(axis=0)

    def distance(self, audio: Audio) -> float:
        """Return the distance to the mean cepstrum of `audio`, or NaN if it holds no speech."""
        try:
            return float(np.linalg.norm(Take(audio, self.front).mean_cepstrum - self.mean_cepstrum))
        except AudioError:
            return np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Example:
    """The result of `choose_example`: each speaker's `takes` of `phrase`. The plots show the first speaker.

    Each speaker's first `enrolment_takes` takes enrol, and each speaker has at least one more.
    """

    corpus: Corpus
    phrase: str
    takes: dict[str, list[Take]]
    enrolment_takes: int

    @property
    def speaker(self) -> str:
        return next(iter(self.takes))

    @property
    def other(self) -> str:
        """A second speaker, to compare with."""
        return list(self.takes)[1]

    @property
    def title(self) -> str:
        return f"{self.corpus.label}, phrase {self.phrase}"

    @property
    def subject_title(self) -> str:
        return f"{self.title}, speaker {self.speaker}"

    @property
    def enrolment(self) -> list[list[np.ndarray]]:
        """The features of the takes that enrol, as `[speaker][take]`."""
        return [[take.features for take in takes[: self.enrolment_takes]] for takes in self.takes.values()]

    @property
    def held_out(self) -> list[list[np.ndarray]]:
        """The features of the later takes, as `[speaker][take]`."""
        return [[take.features for take in takes[self.enrolment_takes :]] for takes in self.takes.values()]

    def small_corpus(self, speakers: int = 6, tests: int = 2) -> Corpus:
        """Return a corpus of the first `speakers` speakers with `tests` test takes each, for slow code."""
        corpus, count = self.corpus, self.enrolment_takes + tests
        recordings = [take for name in list(self.takes)[:speakers] for take in corpus.takes(name, self.phrase)[:count]]
        return Corpus(corpus.name, tuple(recordings), synthetic=corpus.synthetic, phrase_info=corpus.phrase_info)


def choose_example(
    corpus: Corpus, front: FrontEnd, *, speaker: str = "", phrase: str = "", takes: int | None = None
) -> Example:
    """Select up to twelve speakers' takes of the first phrase for which two speakers have enough takes.

    `speaker` and `phrase` name a speaker and a phrase that the example must include. `takes` is the number of
    enrolment takes: by default four, or as few as two if the corpus has too few.
    """
    required = find_names("speaker", speaker, corpus.speakers) if speaker != "" else []
    phrases = find_names("phrase", phrase, corpus.phrases) if phrase != "" else corpus.phrases
    for count in [takes] if takes else range(ENROLMENT_TAKES, 1, -1):
        for text in phrases:
            names = [
                name for name in dict.fromkeys([*required, *corpus.speakers]) if len(corpus.takes(name, text)) > count
            ]
            loaded = ((name, _load_takes(corpus.takes(name, text), front, corpus.rate, count)) for name in names)
            selected = dict(islice(((name, usable) for name, usable in loaded if len(usable) > count), MAX_SPEAKERS))
            if len(selected) > 1 and all(name in selected for name in required):
                return Example(corpus, text, selected, count)
    requirement = f"{required[0]!r} and one more speaker" if required else "two speakers"
    raise SpeakerlabError(
        f"{corpus.name}: an example needs {requirement} with {count + 1} usable takes of "
        f"{repr(phrase) if phrase != '' else 'one phrase'}; see the corpus's health()"
    )


def _load_takes(recordings: list[Recording], front: FrontEnd, rate: int, enrolment_count: int) -> list[Take]:
    takes: list[Take] = []
    for recording in recordings:
        if len(takes) < enrolment_count + MAX_TESTS:
            with suppress(AudioError):
                takes.append(Take(recording.read().declip_and_resample(rate), front))
    return takes


def choose_claim(
    verifier: Verifier, corpus: Corpus, *, speaker: str = "", phrase: str = ""
) -> tuple[str, str, list[Recording]]:
    """Return a speaker and a phrase to claim, by default the first with a threshold, and three test recordings.

    These are the last takes of the claim itself, of another speaker and of another phrase, where they exist.
    """
    phrases = [phrase] if phrase else sorted(verifier.phrases, key=verifier.shortages.__contains__)
    speakers = [speaker] if speaker else verifier.speakers
    if not (speaker_takes := next((takes for p in phrases for s in speakers if (takes := corpus.takes(s, p))), None)):
        raise SpeakerlabError(f"{corpus.name} has no usable take of that claim; choose another speaker or phrase")
    speaker, phrase = speaker_takes[0].speaker, speaker_takes[0].phrase
    other_speakers = [take for name in corpus.speakers if name != speaker for take in corpus.takes(name, phrase)[-1:]]
    other_phrases = [take for name in corpus.phrases if name != phrase for take in corpus.takes(speaker, name)[-1:]]
    return speaker, phrase, [speaker_takes[-1], *other_speakers[:1], *other_phrases[:1]]
