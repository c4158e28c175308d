"""Describe a verifier to its user: its phrases, its expected error rates, and findings about its enrolment."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress

import numpy as np

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE
from speakerlab.corpus.health import format_notes
from speakerlab.systems.base import sample_evenly
from speakerlab.systems.catalogue import get_system_name
from speakerlab.verifier.groups import Claim
from speakerlab.verifier.phrase_verifier import PhraseVerifier
from speakerlab.verifier.registry import Registry

_MAX_CROSS_CHECK_CLIENTS = 30
_LARGE_OFFSET = 2  # in standard deviations of the impostor scores


def list_verifiers(registry: Registry) -> dict[str, list[PhraseVerifier]]:
    """Return, for each phrase, the verifiers that decide its clients at their highest sample rate."""
    keys = defaultdict(set)
    for claim, key in registry.store.primary_keys.items():
        keys[claim.phrase].add(key)
    return {phrase: list(map(registry.get_verifier, sorted(keys[phrase], reverse=True))) for phrase in sorted(keys)}


def list_shortages(registry: Registry) -> dict[str, str]:
    """Return a message for each phrase that has a client without a threshold."""
    store, messages = registry.store, {}
    for phrase, verifiers in list_verifiers(registry).items():
        for shortage in filter(None, (verifier.group.shortage for verifier in verifiers)):
            if store.background:
                shortage = f"the background has {shortage}"
            else:
                is_alone = len(registry.speakers_by_phrase[phrase]) == 1 and store.system.for_any_phrase()
                shortage += "; or enrol more speakers of any phrase" if is_alone else ""
                shortage += "; or give a background of other speakers"
            if speaker := min((claim.speaker for claim in store.own_words if claim.phrase == phrase), default=""):
                shortage = f"{speaker!r} seems to say other words and is counted separately, so {shortage}"
            messages[phrase] = f"phrase {phrase!r}: {shortage}"
    return messages


def list_rate_intervals(registry: Registry) -> dict[str, tuple[float, float]]:
    """Return the 95% interval of the false accept rate of each phrase that has a threshold."""
    intervals, rate = {}, registry.store.false_accept_rate
    for phrase, verifiers in list_verifiers(registry).items():
        if ends := [each.threshold.get_rate_interval(rate) for each in verifiers if each.threshold]:
            intervals[phrase] = min(low for low, _ in ends), max(high for _, high in ends)
    return intervals


def list_notes(registry: Registry, extended_claims: Sequence[Claim]) -> list[str]:
    """Return a sentence for each kind of finding about the enrolment, and on `extended_claims`, who got takes."""
    shared_voices, mismatches, raised = [], [], []
    for phrase, verifiers in list_verifiers(registry).items():
        for verifier in verifiers:
            speakers = [claim.speaker for claim in verifier.group.clients]
            shared_voices += [f"{speakers[i]!r} and {speakers[j]!r} in {phrase!r}" for i, j in verifier.shared_voices]
            if verifier.threshold:
                is_raised = verifier.offsets > _LARGE_OFFSET * verifier.threshold.deviation
                raised += [
                    f"{c.speaker!r} in {phrase!r}"
                    for c in compress(verifier.group.clients, is_raised)
                    if c.phrase == phrase
                ]
            if rate := _measure_excess_rate(verifier, phrase):
                mismatches.append(f"{rate:.1%} in {phrase!r}")
    own_words, extended = (
        [f"{speaker!r} in {phrase!r}" for speaker, phrase in claims]
        for claims in (sorted(registry.store.own_words), extended_claims)
    )
    return format_notes(
        {
            "Takes were added to names that were enrolled already, so they must be of the same person": extended,
            "Names that seem to share a voice, so that each may pass as the other": shared_voices,
            "Speakers who seem to say different words from the others under that phrase label": own_words,
            "Clients whose takes are unlike the other speakers'; their thresholds are raised, but the stated rate is "
            "less certain for them": raised,
            "Clients pass as each other more often than stated; use a background that is recorded as they are, "
            "and check that no person has two names": mismatches,
        }
    )


def describe_registry(registry: Registry, is_synthetic: bool) -> str:
    """Return a line on the system and a line on each phrase."""
    store, intervals = registry.store, list_rate_intervals(registry)
    name = get_system_name(store.system) or type(store.system).__name__
    lines = [
        f"{name} verifier{' of synthetic speech' * is_synthetic}: "
        f"{_format_count(len(registry.speakers), 'speaker')}, "
        f"false accept rate {100 * store.false_accept_rate:g}%"
    ]
    for phrase, verifiers in list_verifiers(registry).items():
        keys = {claim: key for claim, key in store.primary_keys.items() if claim.phrase == phrase}
        take_count = sum(len(store.clients[NARROW_RATE][claim]) for claim in keys)
        band = "wide" if any(key.rate == WIDE_RATE for key in keys.values()) else "narrow"
        facts = [_format_count(len(keys), "speaker"), _format_count(take_count, "take"), f"{band} band"]
        if pooled_count := sum(not key.phrase for key in keys.values()):
            facts.append("phrase-independent backend" + f" for {pooled_count}" * (pooled_count < len(keys)))
        if phrase in intervals:
            low, high = intervals[phrase]
            facts.append(
                f"expected rate {100 * store.false_accept_rate:g}% (95% interval {100 * low:.2g} to {100 * high:.2g}%)"
            )
        else:
            facts.append("no threshold")
        if store.background:
            facts.append(f"from {len(verifiers[0].group.training_takes)} background speakers")
        lines.append(f"  {phrase}: {', '.join(facts)}")
    return "\n".join(lines)


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _measure_excess_rate(verifier: PhraseVerifier, phrase: str) -> float:
    """Return the rate at which a background's clients pass as each other, if that is clearly too high, or else 0."""
    group, threshold = verifier.group, verifier.threshold
    claims = sample_evenly(_MAX_CROSS_CHECK_CLIENTS, [claim for claim in group.clients if claim.phrase == phrase])
    if not (group.has_background and threshold and len(claims) > 1):
        return 0
    indices, (rows, tests) = np.array([group.client_indices[c] for c in claims]), np.nonzero(1 - np.eye(len(claims)))
    scores = verifier.score_voices(indices[rows], [group.clients[claim][0] for claim in claims], tests)
    accept_count = np.sum(scores >= threshold.get_value(group.false_accept_rate) + verifier.offsets[indices[rows]])
    expected = threshold.get_rate_interval(group.false_accept_rate)[1] * len(scores)
    return accept_count / len(scores) if accept_count > expected + 2 * expected**0.5 + 1 else 0
