"""Set a background, and add and remove takes. Each function returns a new registry and leaves the old one intact."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from speakerlab.corpus.audio import NARROW_RATE, Audio
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import LeftOut, Recording
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.workers import map_steps
from speakerlab.systems.adapter import adapt_system
from speakerlab.systems.base import System
from speakerlab.verifier.groups import Claim, Group, GroupKey, TakeStore
from speakerlab.verifier.phrase_labels import update_own_words
from speakerlab.verifier.phrase_verifier import GroupTrainer, PhraseVerifier
from speakerlab.verifier.preprocessing import CopyIndex, Take, extract_takes
from speakerlab.verifier.registry import Registry

_MAX_ON_DEMAND_TAKES = 400  # a narrow-band group up to this size is trained when a recording needs it, and not saved

type _TakesByRecording = dict[Recording, dict[int, Take]]
type _RecordingsByClaim = dict[Claim, list[Recording]]
type _Outliers = dict[tuple[Claim, int], str]


def create_registry(
    system: System, false_accept_rate: float, background: Corpus | None
) -> tuple[Registry, Corpus | None]:
    """Return a registry without clients, and `background` with the recordings that were not used in `left_out`."""
    store = TakeStore(system, false_accept_rate)
    if background is None:
        return Registry(store), None
    background, takes = extract_takes(adapt_system(system), background)
    if not takes:
        raise SpeakerlabError(
            f"{background.name}: the background has no usable recordings{describe_left_out(background.left_out)}"
        )
    by_rate = {
        rate: {claim: tuple(takes[each][rate] for each in group) for claim, group in _group_by_claim(takes).items()}
        for rate in {NARROW_RATE, background.rate}
    }
    systems = {phrase: system.for_phrase(background.about(phrase)) for phrase in background.phrases}
    return Registry(replace(store, phrase_systems=systems, background=by_rate)), background


def add_corpus(registry: Registry, corpus: Corpus) -> tuple[Registry, Corpus]:
    """Return `registry` with the takes of `corpus`, and `corpus` with the takes that were not used in `left_out`."""
    old = registry.store
    corpus, takes = extract_takes(adapt_system(old.system), corpus)
    _validate_claims(old, corpus, _group_by_claim(takes))
    rejected = _find_copies(registry, takes)

    def build_store(base: TakeStore, stored_claims: Iterable[Claim] = ()) -> tuple[TakeStore, _RecordingsByClaim]:
        if not (recordings := _group_by_claim(each for each in takes if each not in rejected)):
            left_out = (*_list_left_out(replace(corpus, left_out=()), rejected), *corpus.left_out)
            raise SpeakerlabError(f"{corpus.name}: nothing to enrol{describe_left_out(left_out)}")
        store = _append_takes(base, corpus, recordings, takes)
        return replace(store, own_words=update_own_words(store, {*recordings, *stored_claims})), recordings

    store, recordings = build_store(old)
    verifiers, outliers = _train_groups(store, registry.verifiers, _count_trusted_takes(old, store, recordings))
    if outliers:  # the store is built again without them, so that they have no effect on it
        for (claim, index), reason in outliers.items():
            new_index = index - len(old.clients[NARROW_RATE].get(claim, ()))
            rejected[recordings[claim][new_index] if new_index >= 0 else _name_stored_take(claim, index)] = reason
        store, _ = build_store(_remove_takes(old, outliers), (claim for claim, _ in outliers))
        verifiers, _ = _train_groups(store, registry.verifiers | verifiers, {})
    used = tuple(recording for recording in takes if recording not in rejected)
    corpus = replace(corpus, recordings=used, left_out=_list_left_out(corpus, rejected))
    return _update_registry(registry, store, verifiers), corpus


def remove_speaker(registry: Registry, speaker: str) -> Registry:
    """Return `registry` without the client `speaker`. Every model that their takes trained is trained again."""
    old = registry.store
    clients = {
        rate: {claim: takes for claim, takes in claims.items() if claim.speaker != speaker}
        for rate, claims in old.clients.items()
    }
    phrases = {claim.phrase for claim in (*clients[NARROW_RATE], *old.background.get(NARROW_RATE, ()))}
    systems = {phrase: system for phrase, system in old.phrase_systems.items() if phrase in phrases}
    store = replace(old, phrase_systems=systems, clients=clients)
    removed = old.clients[NARROW_RATE].keys() - clients[NARROW_RATE].keys()
    store = replace(store, own_words=update_own_words(store, removed))
    return _update_registry(registry, store, _train_groups(store, registry.verifiers, {})[0])


def train_registry(store: TakeStore) -> Registry:
    """Train the groups of `store`, whose takes are screened already."""
    return Registry(store, _train_groups(store, {}, {})[0])


def describe_left_out(left_out: Sequence[LeftOut]) -> str:
    """Return the end of an error message: the number of entries in `left_out`, and the first with its reason."""
    return "".join(f"; {len(left_out)} left out, such as {entry.path}: {entry.reason}" for entry in left_out[:1])


def _update_registry(old: Registry, store: TakeStore, verifiers: dict[GroupKey, PhraseVerifier]) -> Registry:
    return Registry(store, verifiers, old.phrase_backends if store.background else {})


def _train_groups(
    store: TakeStore, previous: Mapping[GroupKey, PhraseVerifier], trusted_counts: Mapping[Claim, int]
) -> tuple[dict[GroupKey, PhraseVerifier], _Outliers]:
    """Return the verifiers of the groups that are saved and have no outlier takes, and the outliers."""
    screened: dict[GroupKey, dict[Claim, int]] = defaultdict(dict)
    for claim, count in trusted_counts.items():
        key = store.primary_keys[claim]
        has_all_takes = len(store.clients[key.rate][claim]) == len(store.clients[NARROW_RATE][claim])
        screened[key if has_all_takes else store.group_keys[claim][NARROW_RATE]][claim] = count
    large_keys = [key for key, group in store.groups.items() if _count_takes(group) > _MAX_ON_DEMAND_TAKES]
    keys = sorted({*large_keys, *store.primary_keys.values(), *screened})

    def train_group(key: GroupKey) -> tuple[PhraseVerifier | None, _Outliers]:
        trainer = GroupTrainer(store.groups[key], previous.get(key))
        outliers = trainer.find_outliers(screened.get(key, {}))
        return None if outliers else trainer.build_verifier(), outliers

    results = map_steps(train_group, keys, "Enrolling")
    verifiers = {key: verifier for key, (verifier, _) in zip(keys, results, strict=True) if verifier}
    return verifiers, {take: reason for _, outliers in results for take, reason in outliers.items()}


def _count_takes(group: Group) -> int:
    return sum(map(len, (*group.clients.values(), *(group.background or ()))))


def _find_copies(registry: Registry, takes: _TakesByRecording) -> dict[Recording, str]:
    """Return the reason for each of `takes` that is a copy of another take. A background's take is an error."""
    copies, new_takes = {}, defaultdict[str, CopyIndex[Recording]](CopyIndex)
    for recording, take in takes.items():
        if original := registry.copy_index.find_original(take[NARROW_RATE].spectrogram):
            if original not in registry.store.clients[NARROW_RATE]:
                raise SpeakerlabError(
                    f"{recording.path} is the same sound as a take of {original.speaker!r} in the background"
                )
            copies[recording] = f"a copy of an enrolled take of {original.speaker!r} saying {original.phrase!r}"
        elif earlier := new_takes[recording.phrase].find_original(take[NARROW_RATE].spectrogram):
            copies[recording] = f"a copy of {earlier.path}"
        else:
            new_takes[recording.phrase].add_take(recording, take[NARROW_RATE])
    return copies


def _validate_claims(store: TakeStore, corpus: Corpus, recordings: _RecordingsByClaim) -> None:
    background = store.background.get(NARROW_RATE, {})
    background_speakers, background_phrases = {c.speaker.casefold() for c in background}, {c.phrase for c in background}
    wide_phrases = {claim.phrase for rate, claims in store.clients.items() if rate > corpus.rate for claim in claims}
    for speaker, phrase in recordings:
        if speaker.casefold() in background_speakers:
            raise SpeakerlabError(f"{speaker!r} is both a client and in the background; take them out of one")
        if background and phrase not in background_phrases and not store.system.for_any_phrase():
            raise SpeakerlabError(f"this system needs a background that says {phrase!r}; use the default system")
        if not background and phrase in wide_phrases:
            raise SpeakerlabError(
                f"{corpus.name}: its bandwidth is narrower than that of the speakers enrolled for {phrase!r}; "
                "record at 16 kHz or more, or enrol all takes together"
            )


def _append_takes(store: TakeStore, corpus: Corpus, added: _RecordingsByClaim, takes: _TakesByRecording) -> TakeStore:
    """Return `store` with the `added` recordings after each client's stored takes.

    With a background, a client's narrow-band recordings are missing from their wide-band model.
    """
    clients = defaultdict(dict, {rate: dict(claims) for rate, claims in store.clients.items()})
    phrase_rates = {claim.phrase: rate for rate, claims in sorted(store.clients.items()) for claim in claims}
    for claim, recordings in added.items():
        by_rate = {max(store.background or [phrase_rates.get(claim.phrase, corpus.rate)]): recordings}
        if store.background and Corpus("", tuple(recordings)).rate == NARROW_RATE:
            by_rate = {rate: [r for r in recordings if rate in takes[r] and not r.is_narrow_band] for rate in by_rate}
        for rate, supported in (by_rate | {NARROW_RATE: recordings}).items():
            if supported:
                clients[rate][claim] = (*clients[rate].get(claim, ()), *(takes[each][rate] for each in supported))
    # With a background, new clients follow the stored ones, whose models can then be kept.
    ordered = {rate: claims if store.background else dict(sorted(claims.items())) for rate, claims in clients.items()}
    systems = {phrase: store.system.for_phrase(corpus.about(phrase)) for phrase in corpus.phrases}
    return replace(store, phrase_systems=systems | store.phrase_systems, clients=ordered)


def _count_trusted_takes(old: TakeStore, new: TakeStore, added: Mapping[Claim, object]) -> dict[Claim, int]:
    """Return, for each client to screen, the number of leading takes that need no screening.

    A client whose group gets its first threshold is screened again, because few voices were there to compare with.
    """
    counts = {claim: len(old.clients[NARROW_RATE].get(claim, ())) for claim in added}
    for claim, key in old.primary_keys.items():
        if old.groups[key].shortage and not new.groups[new.primary_keys[claim]].shortage:
            counts[claim] = 0
    return counts


def _remove_takes(store: TakeStore, outliers: _Outliers) -> TakeStore:
    clients = {
        rate: {
            claim: tuple(take for index, take in enumerate(takes) if (claim, index) not in outliers)
            for claim, takes in claims.items()
        }
        for rate, claims in store.clients.items()
    }
    return replace(store, clients=clients)


def _group_by_claim(takes: Iterable[Recording]) -> _RecordingsByClaim:
    recordings = defaultdict(list)
    for recording in takes:
        recordings[Claim(recording.speaker, recording.phrase)].append(recording)
    return dict(recordings)


def _list_left_out(corpus: Corpus, rejected: Mapping[Recording, str]) -> tuple[LeftOut, ...]:
    return (*corpus.left_out, *(LeftOut(recording.path, reason, recording) for recording, reason in rejected.items()))


def _name_stored_take(claim: Claim, index: int) -> Recording:
    def read_audio() -> Audio:
        raise AudioError("a verifier stores no audio")

    return Recording(
        *claim, str(index + 1), f"stored take {index + 1} of {claim.speaker!r} in {claim.phrase!r}", read_audio
    )
