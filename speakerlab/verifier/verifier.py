"""`Verifier`: the public interface to enrolment, decisions and the saved file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, Audio
from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.health import Health
from speakerlab.corpus.lists import read_trials
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.reading import read_audio
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording, TrialList, find_names
from speakerlab.support.cache import remove_speaker_entries
from speakerlab.support.errors import AudioError, SpeakerlabError, make_unknown_name_error
from speakerlab.support.files import expand_path, lock_path
from speakerlab.support.settings import parse_setting
from speakerlab.support.workers import limit_blas_threads
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.base import System
from speakerlab.systems.catalogue import resolve_system
from speakerlab.trials.names import normalise_name
from speakerlab.verifier import summary
from speakerlab.verifier.batch_scoring import list_all_trials, score_trials
from speakerlab.verifier.decisions import Decision, Identification, Scores
from speakerlab.verifier.enrolment import add_corpus, create_registry, describe_left_out, remove_speaker
from speakerlab.verifier.explanation import explain_claim
from speakerlab.verifier.groups import Claim
from speakerlab.verifier.preprocessing import TestRecording
from speakerlab.verifier.registry import Registry
from speakerlab.verifier.scoring import Words, score_claims
from speakerlab.verifier.storage import check_verifier_path, read_verifier, write_verifier
from speakerlab.verifier.threshold import MIN_SPEAKERS

type FilePath = str | os.PathLike[str]
type CorpusSource = FilePath | Corpus
type AudioSource = Audio | Recording | FilePath | bytes


@dataclass(eq=False, repr=False)
class Verifier:
    """Enrolled speakers, with thresholds for a stated false accept rate. Create one with `enroll` or `load`.

    A claim is accepted if it passes the voice check and the phrase check. Wide-band enrolments are also stored at
    narrow band, for telephone recordings.

    Attributes
    ----------
    synthetic : bool
        Whether any of its takes is synthetic speech.
    left_out : tuple of LeftOut
        The recordings that the last `enroll` or `add` did not use, misfiled takes among them.
    health : Health or None
        The health table of the corpus of that call.

    Examples
    --------
    >>> corpus = load_corpus("demo").select(phrases=["2580"], speakers=[f"s0{n}" for n in range(1, 9)])
    >>> verifier = Verifier.enroll(corpus.select(takes=slice(4)))
    >>> verifier.verify("s07", "2580", corpus.takes("s07", "2580")[4]).reason
    'accepted'
    >>> verifier.identify(corpus.takes("s07", "2580")[4], "2580").speaker
    's07'
    """

    registry: Registry
    synthetic: bool = False
    left_out: tuple[LeftOut, ...] = ()
    health: Health | None = None
    _extended_claims: tuple[Claim, ...] = ()  # the enrolled clients to whom the last `add` gave takes
    _file_states: dict[Path, tuple[int, ...]] = field(default_factory=dict)  # when it last read or wrote each file

    @classmethod
    def enroll(
        cls,
        corpus: CorpusSource,
        system: System | str = "default",
        *,
        background: CorpusSource | None = None,
        false_accept_rate: float = 0.01,
    ) -> Verifier:
        """Enrol every usable recording of `corpus`.

        Parameters
        ----------
        corpus : Corpus, or anything that `load_corpus` reads
            Of a benchmark, `enrol.csv` enrols and `background.csv` is the background.
        system : System or str
        background : Corpus, or anything that `load_corpus` reads, optional
            Other speakers, preferably of the same phrases. Backends, cohorts and thresholds then come from them
            alone, so no client's score depends on another client. By default, the clients are each other's background.
        false_accept_rate : float
            The fraction of impostors' attempts that may pass.

        Returns
        -------
        Verifier
        """
        system, false_accept_rate = resolve_system(system), parse_setting("false_accept_rate", false_accept_rate)
        corpus = load_corpus(corpus, check=False)
        if background is None and isinstance(corpus, Benchmark):
            background = corpus
        if background is not None:
            background = load_part(background, "background")
        registry, background = create_registry(system, false_accept_rate, background)
        verifier = cls(registry, bool(background and background.synthetic))
        verifier.add(corpus)
        verifier.left_out += background.left_out if background else ()
        group = max(verifier.registry.store.groups.values(), key=lambda each: len(each.training_takes))
        if len(group.training_takes) < MIN_SPEAKERS:
            message = verifier.shortages[next(iter(group.clients)).phrase]
            raise SpeakerlabError(message + describe_left_out(verifier.left_out))
        return verifier

    @classmethod
    def load(cls, path: FilePath) -> Verifier:
        """Open the verifier that is saved at `path`. A damaged file raises `SpeakerlabError`."""
        path = expand_path(path)
        file_states = {path.resolve(): _get_file_state(path)}
        return cls(*read_verifier(path), _file_states=file_states)

    @classmethod
    @contextmanager
    def editing(cls, path: FilePath) -> Iterator[Verifier]:
        """Load the verifier at `path` for a `with` block, and save it at the end. The file is locked meanwhile."""
        if not (path := expand_path(path)).is_file():
            cls.load(path)  # raises the error before the lock creates a directory
        with lock_path(path):
            yield (verifier := cls.load(path))
            verifier.save(path)

    def save(self, path: FilePath) -> None:
        """Write one file at `path`, which only its owner can read.

        It replaces an older verifier, but no other kind of file. It also does not replace a file that was changed
        after this verifier was loaded from it, or a working verifier if this new one has no threshold.
        """
        check_verifier_path(path := expand_path(path))
        with lock_path(path):
            known_state = self._file_states.get(path.resolve())
            if known_state and _get_file_state(path) not in (known_state, ()):
                raise SpeakerlabError(f"{path}: changed since it was loaded; load it again, or use Verifier.editing")
            if not known_state and not self.ready and _is_working_verifier(path):
                raise SpeakerlabError(
                    f"{path}: holds a working verifier, and this one can verify nobody; delete it, or use another name"
                )
            write_verifier(path, self.registry, self.synthetic)
            self._file_states[path.resolve()] = _get_file_state(path)

    @property
    def system(self) -> System:
        return self.registry.store.system

    @property
    def false_accept_rate(self) -> float:
        return self.registry.store.false_accept_rate

    @property
    def phrases(self) -> tuple[str, ...]:
        """The phrases that have a client."""
        return tuple(self.registry.speakers_by_phrase)

    @property
    def speakers(self) -> tuple[str, ...]:
        """The clients' names."""
        return self.registry.speakers

    @property
    def ready(self) -> tuple[str, ...]:
        """The phrases for which a client has a threshold."""
        return tuple(self.rate_intervals)

    @property
    def shortages(self) -> dict[str, str]:
        """For each phrase with a client who has no threshold, and so is never accepted, what it needs."""
        return summary.list_shortages(self.registry)

    @property
    def rate_intervals(self) -> dict[str, tuple[float, float]]:
        """For each phrase, the 95% interval of these clients' false accept rate. `false_accept_rate` is expected."""
        return summary.list_rate_intervals(self.registry)

    @property
    def notes(self) -> list[str]:
        """Sentences on added takes, shared voices, different words under one label and a mismatched background."""
        return summary.list_notes(self.registry, self._extended_claims)

    def __repr__(self) -> str:
        return summary.describe_registry(self.registry, self.synthetic)

    def add(self, corpus: CorpusSource) -> None:
        """Enrol the takes of `corpus`: new speakers, and further takes of enrolled ones. A failure changes nothing.

        With a background, the backends stay as they are. Without one, the phrases of `corpus` are trained again from
        the stored features, so the other speakers' audio is not needed.
        """
        enrolled = self.registry.store.clients[NARROW_RATE].keys()
        self.registry, used = add_corpus(self.registry, load_part(corpus, "enrol"))
        self._extended_claims = tuple(sorted(enrolled & {Claim(take.speaker, take.phrase) for take in used.recordings}))
        self.synthetic, self.left_out = self.synthetic or used.synthetic, used.left_out
        self.health = used.health(for_testing=False)

    def remove(self, speaker: str) -> None:
        """Delete the client `speaker`, the models that their takes trained, and cached results of their speech."""
        if (speaker := normalise_name(speaker)) not in self.speakers:
            raise make_unknown_name_error("speaker", speaker, self.speakers)
        if len(self.speakers) == 1:
            raise SpeakerlabError(f"{speaker!r} is the only speaker left; delete the verifier instead")
        self.registry, self._extended_claims = remove_speaker(self.registry, speaker), ()
        remove_speaker_entries(speaker)

    def verify(self, speaker: str, phrase: str, audio: AudioSource) -> Decision:
        """Decide whether `audio` is `speaker` saying `phrase`.

        Parameters
        ----------
        speaker : str
        phrase : str
            An enrolled phrase, or a prompt: enrolled words with spaces between them.
        audio : Audio, Recording, path or bytes
            It may hold other speech before or after an enrolled phrase. If it cannot be used, `AudioError` is raised.

        Returns
        -------
        Decision
        """
        words = self.registry.find_models(normalise_name(speaker), normalise_name(phrase))
        return self._decide_claims([words], audio, self.false_accept_rate)[0]

    def identify(self, audio: AudioSource, phrase: str) -> Identification:
        """Rank the speakers who are enrolled for `phrase`, and name the best if that claim is accepted.

        The threshold is raised so that `false_accept_rate` holds for the whole search. The parameters are `verify`'s.
        """
        phrase = normalise_name(phrase)
        claims = [self.registry.find_models(speaker, phrase) for speaker in self.registry.find_speakers(phrase)]
        rate_per_claim = 1 - (1 - self.false_accept_rate) ** (1 / len(claims))
        return Identification(tuple(self._decide_claims(claims, audio, rate_per_claim)))

    def score(
        self,
        corpus: CorpusSource | None = None,
        *,
        trials: FilePath | TrialList | None = None,
        sample_rate: int | None = None,
    ) -> Scores:
        """Decide many claims. A file or a model that cannot be used is listed, and its trials are rejected.

        Parameters
        ----------
        corpus : Corpus, or anything that `load_corpus` reads, optional
            Without `trials`, each recording is scored against every model of its phrase, and a benchmark by its
            `trials.csv`. With `trials`, it holds the recordings that the list names.
        trials : path or TrialList, optional
            A CSV file with `claim,phrase,path`, or a Kaldi or VoxCeleb trial list. Its rows keep their order.
        sample_rate : int, optional
            The rate, in Hz, of headerless audio files.

        Returns
        -------
        Scores
        """
        loaded = None if corpus is None else load_corpus(corpus, sample_rate=sample_rate, check=False)
        if isinstance(trials, str | os.PathLike):
            trials = read_trials(
                trials, loaded, list(self.registry.store.clients[NARROW_RATE]), sample_rate=sample_rate
            )
        if listed := trials or (loaded.trials if isinstance(loaded, Benchmark) else None):
            return score_trials(self.registry, listed)
        if loaded is None:
            raise SpeakerlabError("nothing to score; give a corpus or a list of trials")
        return score_trials(self.registry, *list_all_trials(self.registry, loaded))

    def held_out_scores(self, phrase: str) -> tuple[np.ndarray, np.ndarray]:
        """Return typical scores for `phrase`.

        Returns
        -------
        clients, impostors : ndarray, shape (trials,)
            Of enrolment takes under models that were trained without them, and of the trials that set the threshold.
        """
        (phrase,) = find_names("phrase", phrase, self.phrases)
        if phrase not in self.ready:
            raise SpeakerlabError(self.shortages[phrase])
        verifier = next(each for each in summary.list_verifiers(self.registry)[phrase] if each.threshold)
        with limit_blas_threads():
            clients, impostors = verifier.held_out_scores
        return clients - verifier.score_shifts.mean(), impostors + (verifier.offsets - verifier.score_shifts).mean()

    def _decide_claims(self, claims: Sequence[Words], audio: AudioSource, false_accept_rate: float) -> list[Decision]:
        """Return a decision on each of `claims`: the accepted ones first, and each part by descending voice score."""
        registry, store, recording = self.registry, self.registry.store, convert_to_recording(audio)
        shortages = [[w.phrase for w in words if store.groups[store.primary_keys[w]].shortage] for words in claims]
        if all(shortages):
            raise SpeakerlabError(self.shortages[shortages[0][0]])
        indices = np.arange(len(claims))
        try:
            with limit_blas_threads():
                test = TestRecording(adapt_system(self.system), recording)
                result, errors = score_claims(registry, claims, lambda _: test, indices, 0 * indices, false_accept_rate)
            if errors and np.isnan(result.phrase_scores).all():
                raise errors[0]
        except AudioError as error:
            raise type(error)(f"{recording.path}: {str(error).removeprefix(f'{recording.path}: ')}") from None
        decisions = []
        for words, *values in zip(claims, *(column.tolist() for column in result), strict=True):
            score, threshold, phrase_score, z_score, is_narrowed, is_enrolment_take = values
            phrase = " ".join(word.phrase for word in words)
            explain = partial(explain_claim, registry, words, test, score, self.synthetic)
            decision = Decision(
                score, threshold, phrase_score, words[0].speaker, phrase, is_narrowed, is_enrolment_take, explain
            )
            decisions.append((not decision.accepted, -z_score, decision))
        return [decision for *_, decision in sorted(decisions, key=lambda entry: entry[:2])]


def load_part(source: CorpusSource, role: str) -> Corpus:
    """Return the unchecked corpus of `source` or, if that is a benchmark, its part for `role`."""
    corpus = load_corpus(source, check=False)
    return corpus.part(role) if isinstance(corpus, Benchmark) else corpus


def convert_to_recording(audio: AudioSource) -> Recording:
    """Return `audio` as a `Recording` without labels, unless it is one already."""
    if isinstance(audio, Recording):
        return audio
    if isinstance(audio, np.ndarray):
        raise AudioError("an array of samples has no sample rate; pass speakerlab.Audio(samples, rate)")
    name = os.fspath(audio) if isinstance(audio, str | os.PathLike) else "the recording"
    return Recording("", "", "", name, lambda: audio if isinstance(audio, Audio) else read_audio(audio, name=name))


def _is_working_verifier(path: Path) -> bool:
    with suppress(SpeakerlabError):
        return bool(Verifier.load(path).ready)
    return False


def _get_file_state(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
