"""A verifier's stored takes with their trained groups, and the look-up of a claim in them."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from speakerlab.corpus.audio import NARROW_RATE
from speakerlab.corpus.recordings import parse_digits
from speakerlab.corpus.takes import find_names
from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.verifier.groups import Claim, GroupKey, TakeStore
from speakerlab.verifier.phrase_check import PhraseBackend, train_phrase_backend
from speakerlab.verifier.phrase_verifier import GroupTrainer, PhraseVerifier, get_spectrograms
from speakerlab.verifier.preprocessing import CopyIndex

MAX_PROMPT_WORDS = 20
_TRAINING_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False, repr=False)
class Registry:
    """`store` and the verifiers of its groups. A narrow-band group that is not in `verifiers` is trained on demand.

    `phrase_backends` caches those of the phrases that compete in the phrase check and are not in `verifiers`.
    """

    store: TakeStore
    verifiers: dict[GroupKey, PhraseVerifier] = field(default_factory=dict)
    phrase_backends: dict[GroupKey, PhraseBackend] = field(default_factory=dict)
    _trained_on_demand: dict[GroupKey, PhraseVerifier] = field(default_factory=dict)

    def get_verifier(self, key: GroupKey) -> PhraseVerifier:
        """Return the verifier of the group `key`, and train it first if necessary."""
        if key in self.verifiers:
            return self.verifiers[key]
        with _TRAINING_LOCK:
            if key not in self._trained_on_demand:
                self._trained_on_demand[key] = GroupTrainer(self.store.groups[key]).build_verifier()
        return self._trained_on_demand[key]

    def get_phrase_backend(self, key: GroupKey) -> PhraseBackend:
        """Return the shared phrase backend of `key`, one of `store.phrase_takes`, and train it first if necessary."""
        if key in self.verifiers:
            return self.verifiers[key].phrase_backends[0]
        if key not in self.phrase_backends:
            self.phrase_backends[key] = train_phrase_backend(get_spectrograms(self.store.phrase_takes[key]))
        return self.phrase_backends[key]

    def list_competitors(self, key: GroupKey, client_index: int) -> list[PhraseBackend]:
        """Return the backends of the phrases that compete with that of a client in the group `key`.

        A client's own words compete only with that client's other words, since any other label could hold them too.
        """
        if not key.phrase:
            claims = list(self.store.groups[key].clients)
            pairs = enumerate(zip(claims, self.get_verifier(key).phrase_backends, strict=True))
            return [
                each
                for i, (claim, each) in pairs
                if claim.speaker == claims[client_index].speaker and i != client_index
            ]
        words = parse_digits(key.phrase) or key.phrase.casefold()
        others = [
            other
            for other in self.store.phrase_takes
            if (parse_digits(other.phrase) or other.phrase.casefold()) != words
        ]
        return [self.get_phrase_backend(other) for other in others if other.rate == key.rate]

    @cached_property
    def speakers_by_phrase(self) -> dict[str, list[str]]:
        """The clients' names for each phrase, both in sorted order."""
        speakers: dict[str, list[str]] = {}
        for speaker, phrase in sorted(self.store.clients[NARROW_RATE]):
            speakers.setdefault(phrase, []).append(speaker)
        return dict(sorted(speakers.items()))

    @cached_property
    def speakers(self) -> tuple[str, ...]:
        return tuple(sorted({claim.speaker for claim in self.store.clients[NARROW_RATE]}))

    @cached_property
    def copy_index(self) -> CopyIndex[Claim]:
        """An index of the takes of the background and of the clients, at all rates."""
        by_rate = (*self.store.background.values(), *self.store.clients.values())
        return CopyIndex((claim, take) for claims in by_rate for claim, takes in claims.items() for take in takes)

    def split_prompt(self, phrase: str, speaker: str | None = None) -> list[str]:
        """Return the enrolled phrases that `phrase` consists of: itself or, for a prompt, its words.

        An enrolled phrase may hold spaces, so the longest match, among those of `speaker`, is taken at each position.
        """
        phrases, tokens, words = tuple(self.speakers_by_phrase), phrase.split(), list[str]()
        if len(tokens) < 2:
            return find_names("phrase", phrase, phrases)
        while tokens:
            if len(words) == MAX_PROMPT_WORDS:
                raise SpeakerlabError(f"a prompt can have at most {MAX_PROMPT_WORDS} words")
            starts = [" ".join(tokens[:length]) for length in range(len(tokens), 0, -1)]
            matches = [start for start in starts if (speaker, start) in self.store.group_keys]
            word = (matches or [start for start in starts if start in self.speakers_by_phrase] or tokens)[0]
            try:
                words += find_names("word", word, phrases)
            except SpeakerlabError as error:
                raise SpeakerlabError(f"{phrase!r} is neither an enrolled phrase nor a prompt: {error}") from None
            tokens = tokens[len(word.split()) :]
        return words

    def find_models(self, speaker: str, phrase: str) -> tuple[Claim, ...]:
        """Return the model of each word of a claim. `speaker` must match exactly: 7 is not 007."""
        if Claim(speaker, phrase) in self.store.group_keys:
            return (Claim(speaker, phrase),)
        claims = tuple(Claim(speaker, word) for word in self.split_prompt(phrase, speaker))
        if missing := [claim for claim in claims if claim not in self.store.group_keys]:
            if enrolled := [repr(name) for name, speakers in self.speakers_by_phrase.items() if speaker in speakers]:
                raise SpeakerlabError(
                    f"{speaker!r} is not enrolled for {missing[0].phrase!r}, only for {', '.join(enrolled)}"
                )
            raise make_unknown_name_error("speaker", speaker, self.speakers)
        return claims

    def find_speakers(self, phrase: str) -> list[str]:
        """Return the clients who are enrolled for `phrase`, or for every word of that prompt."""
        keys = self.store.group_keys
        if speakers := [s for s in self.speakers if all((s, word) in keys for word in self.split_prompt(phrase, s))]:
            return speakers
        raise SpeakerlabError(f"no speaker is enrolled for every word of {phrase!r}")
