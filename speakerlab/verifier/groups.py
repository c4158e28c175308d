"""The takes that a verifier stores, and their division into groups of clients who share a backend.

A client normally belongs to the group of their phrase, whose backend is trained on that phrase: on the background's
takes of it, or else on the clients'. If too few other speakers say the client's words, the client belongs to a group
with a phrase-independent backend. That is trained on other words: the background's, or else other clients'.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, compress
from typing import NamedTuple

from speakerlab.corpus.audio import NARROW_RATE
from speakerlab.systems.base import System, sample_evenly
from speakerlab.verifier.preprocessing import Take
from speakerlab.verifier.threshold import describe_missing_trials

_FOLD_COUNT = 5  # without a background, the clients of one fold use the other folds as a phrase-independent one
_MAX_POOLED_TAKES, _MAX_POOLED_SPEAKERS, _TAKES_PER_PHRASE = 300, 40, 3  # of a phrase-independent background


class Claim(NamedTuple):
    """A speaker and a phrase: the name of one model."""

    speaker: str
    phrase: str


class GroupKey(NamedTuple):
    """The name of a group. `phrase` is empty for a phrase-independent group, of which `fold` tells several apart."""

    rate: int
    phrase: str
    fold: int = 0


type TakesByClaim = dict[Claim, tuple[Take, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Group:
    """Clients who share a backend, at one sample rate.

    Attributes
    ----------
    background : each background speaker's takes; None if the clients train the backend
    phrase_ids : for a phrase-independent backend, a number for the phrase of each `background[speaker][take]`
    own_words : as in `TakeStore`
    """

    system: System
    false_accept_rate: float
    clients: TakesByClaim
    background: list[tuple[Take, ...]] | None
    phrase_ids: list[list[int]] | None = None
    own_words: frozenset[Claim] = frozenset()

    @property
    def has_background(self) -> bool:
        return self.background is not None

    @property
    def is_phrase_independent(self) -> bool:
        return self.phrase_ids is not None

    @property
    def training_takes(self) -> list[tuple[Take, ...]]:
        """The takes that train the backend, by speaker."""
        return list(self.clients.values()) if self.background is None else self.background

    @cached_property
    def client_indices(self) -> dict[Claim, int]:
        """Each client's row in the group's models."""
        return {claim: index for index, claim in enumerate(self.clients)}

    @cached_property
    def shortage(self) -> str:
        """The reason why no threshold can be set; empty if one can."""
        take_counts = [len(takes) for takes in self.training_takes]
        return describe_missing_trials(take_counts, self.false_accept_rate, self.has_background)


@dataclass(frozen=True, eq=False, repr=False)
class TakeStore:
    """All the data from which a verifier is trained.

    Attributes
    ----------
    phrase_systems : `system` with the settings of each phrase
    background, clients : the takes by sample rate. `NARROW_RATE` holds every speaker
    own_words : the clients whose takes hold other words than the other speakers' takes of the same phrase label
    """

    system: System
    false_accept_rate: float
    phrase_systems: dict[str, System] = field(default_factory=dict)
    background: dict[int, TakesByClaim] = field(default_factory=dict)
    clients: dict[int, TakesByClaim] = field(default_factory=lambda: {NARROW_RATE: {}})
    own_words: frozenset[Claim] = frozenset()

    @cached_property
    def groups(self) -> dict[GroupKey, Group]:
        """Every group that has a client, at each rate at which it can be trained."""
        groups, separated = self._build_phrase_groups(NARROW_RATE, set(self.own_words)), set(self.own_words)
        for key, whole in self._build_phrase_groups(NARROW_RATE, set()).items():
            # One speaker's other words are often a variant, which must not cost all the others their threshold.
            if len(whole.clients.keys() & separated) == 1 and not whole.shortage and groups.get(key, whole).shortage:
                groups[key], separated = whole, separated - whole.clients.keys()
        candidates = [claim for group in groups.values() if group.shortage for claim in group.clients]
        pooled = self._build_pooled_groups(NARROW_RATE, {*candidates, *separated})
        # A client without a threshold moves to a phrase-independent group if that has one, or if nothing else exists.
        usable = {claim for group in pooled.values() if not group.shortage for claim in group.clients}
        moved = separated if pooled else set()
        for group in groups.values():
            if pooled and group.shortage and (usable >= group.clients.keys() or not group.training_takes):
                moved.update(group.clients)
        groups = {}
        for rate in self.clients:
            groups |= self._build_phrase_groups(rate, moved) | self._build_pooled_groups(rate, moved)
        return groups

    @cached_property
    def group_keys(self) -> dict[Claim, dict[int, GroupKey]]:
        """Each client's group at each rate. Wide band is omitted if it lacks a threshold or most of the takes."""
        keys: dict[Claim, dict[int, GroupKey]] = defaultdict(dict)
        for key, group in sorted(self.groups.items()):
            for claim, takes in group.clients.items():
                is_deficient = group.shortage or 2 * len(takes) < len(self.clients[NARROW_RATE][claim])
                if not (keys[claim] and is_deficient and not self.groups[keys[claim][NARROW_RATE]].shortage):
                    keys[claim][key.rate] = key
        return dict(keys)

    @cached_property
    def primary_keys(self) -> dict[Claim, GroupKey]:
        """Each client's group at their highest rate."""
        return {claim: keys[max(keys)] for claim, keys in sorted(self.group_keys.items())}

    @cached_property
    def phrase_takes(self) -> dict[GroupKey, list[tuple[Take, ...]]]:
        """For each phrase and rate, the takes that train its shared models: the background's, or else the clients'."""
        if not self.background:
            return {key: group.training_takes for key, group in sorted(self.groups.items()) if key.phrase}
        takes = defaultdict(list)
        for rate, claims in self.background.items():
            for claim, speaker_takes in claims.items():
                takes[GroupKey(rate, claim.phrase)].append(speaker_takes)
        return dict(sorted(takes.items()))

    def _build_phrase_groups(self, rate: int, excluded: set[Claim]) -> dict[GroupKey, Group]:
        clients: dict[str, TakesByClaim] = defaultdict(dict)
        for claim, takes in self.clients[rate].items():
            if claim not in excluded:
                clients[claim.phrase][claim] = takes
        return {
            GroupKey(rate, phrase): Group(
                self.phrase_systems[phrase],
                self.false_accept_rate,
                members,
                self.phrase_takes.get(GroupKey(rate, phrase), []) if self.background else None,
                own_words=self.own_words,
            )
            for phrase, members in clients.items()
        }

    def _build_pooled_groups(self, rate: int, members: set[Claim]) -> dict[GroupKey, Group]:
        if not members or not (system := self.system.for_any_phrase()):
            return {}
        speakers = sorted({claim.speaker for claim in self.clients[NARROW_RATE]})
        folds = {speaker: 0 if self.background else index % _FOLD_COUNT for index, speaker in enumerate(speakers)}
        groups = {}
        for fold in sorted({folds[claim.speaker] for claim in members}):
            in_fold = [folds[claim.speaker] == fold for claim in self.clients[rate]]
            clients = {c: takes for c, takes in compress(self.clients[rate].items(), in_fold) if c in members}
            others = {c: takes for c, takes in self.clients[rate].items() if folds[c.speaker] != fold}
            if clients:
                pooled = _pool_takes(self.background.get(rate, others))
                groups[GroupKey(rate, "", fold)] = Group(system, self.false_accept_rate, clients, *pooled)
        return groups


def _pool_takes(takes: TakesByClaim) -> tuple[list[tuple[Take, ...]], list[list[int]]]:
    """Return a sample of each speaker's takes over all phrases, and the number of each sampled take's phrase."""
    phrase_ids = {phrase: index for index, phrase in enumerate(sorted({claim.phrase for claim in takes}))}
    claims_by_speaker = defaultdict(list)
    for claim in sorted(takes):
        claims_by_speaker[claim.speaker].append(claim)
    speakers = sample_evenly(_MAX_POOLED_SPEAKERS, list(claims_by_speaker.values()))
    pooled_takes, pooled_ids = [], []
    for claims in speakers:
        budget = _MAX_POOLED_TAKES // len(speakers)
        claims = sample_evenly(budget // _TAKES_PER_PHRASE, claims)
        samples = [sample_evenly(budget // len(claims), takes[claim]) for claim in claims]
        pooled_takes.append(tuple(chain(*samples)))
        pooled_ids.append([phrase_ids[c.phrase] for c, sample in zip(claims, samples, strict=True) for _ in sample])
    return pooled_takes, pooled_ids
