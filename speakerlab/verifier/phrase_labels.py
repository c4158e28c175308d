"""Find the clients whose takes hold other words than the other speakers' takes under the same phrase label.

Each speaker's takes are averaged to one template of low cepstra. The similarity of two speakers is the cosine of their
templates along the DTW path. Short words and accents overlap, so the limits are cautious: of the speakers who say
another single word they find about half, or three in four against a background.
"""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import product

import numpy as np

from speakerlab.models.streams import convert_to_energies
from speakerlab.support.workers import map_parallel
from speakerlab.systems.base import sample_evenly
from speakerlab.verifier.groups import Claim, TakeStore
from speakerlab.verifier.phrase_templates import align_states, average_by_state, extract_features, normalise_rows
from speakerlab.verifier.preprocessing import Take

# The mean similarity is about 0.6 for speakers of one word, and 0.3 if all words differ. Both rise with the quality of
# the takes, so the limit rises to a fraction of the speakers' similarity to themselves, which is about 0.8.
_GROUP_LIMIT, _GROUP_FRACTION = 0.35, 0.46
# Fractions of the median speaker's score, which is the upper quartile of their similarities. A background of other
# words passes many impostors, and a false detection there costs only accuracy, so its limit is higher.
_CLIENT_FRACTION, _BACKGROUND_FRACTION = 0.6, 0.68
_MIN_SPEAKERS, _MAX_REFERENCES, _MAX_TAKES, _CEPSTRUM_COUNT = 4, 12, 4, 9


def update_own_words(store: TakeStore, changed: Collection[Claim]) -> frozenset[Claim]:
    """Return `store.own_words` after the takes of the `changed` claims were added, extended or removed.

    With a background, each client is compared with the background alone, and otherwise with the other clients.
    """
    jobs = list(product(sorted({claim.phrase for claim in changed}), store.clients))
    results = map_parallel(lambda job: _find_mismatches(store, changed, *job), jobs)
    tested = {claim for is_mismatch in results for claim in is_mismatch}
    return (store.own_words - tested - set(changed)).union(*(filter(each.get, each) for each in results))


def _find_mismatches(store: TakeStore, changed: Collection[Claim], phrase: str, rate: int) -> dict[Claim, bool]:
    """Test the clients of `phrase` whose highest sample rate is `rate`."""
    clients = {claim: takes for claim, takes in store.clients[rate].items() if claim.phrase == phrase}
    speakers = {c: takes for c, takes in store.background.get(rate, clients).items() if c.phrase == phrase}
    wider = {claim for other_rate, claims in store.clients.items() if other_rate > rate for claim in claims}
    tested = [claim for claim in clients if claim not in wider and (claim in changed or not store.background)]
    if not tested or len(speakers) < _MIN_SPEAKERS:
        return dict.fromkeys(tested, False)
    references = {claim: _build_template(speakers[claim]) for claim in sample_evenly(_MAX_REFERENCES, list(speakers))}

    @cache
    def list_similarities(claim: Claim) -> list[float]:
        template = references[claim] if claim in references else _build_template(clients[claim])
        return [_compare_templates(template, other) for name, other in references.items() if name != claim]

    similarities = np.array(list(map(list_similarities, references)))
    if _is_mixed_group(similarities.mean(), [speakers[claim] for claim in references]):
        return dict.fromkeys(tested, True)
    limit = (_BACKGROUND_FRACTION if store.background else _CLIENT_FRACTION) * np.median(
        np.quantile(similarities, 0.75, axis=1)
    )
    return {claim: bool(np.quantile(list_similarities(claim), 0.75) < limit) for claim in tested}


def _is_mixed_group(mean_similarity: float, speakers: Sequence[Sequence[Take]]) -> bool:
    """Whether most `speakers` say different words, given the `mean_similarity` between them."""
    if mean_similarity >= _GROUP_FRACTION:
        return False
    halves = [(takes[::2], takes[1::2]) for takes in speakers if len(takes) > 1]
    self_similarities = [_compare_templates(*map(_build_template, pair)) for pair in halves]
    return bool(mean_similarity < max(_GROUP_LIMIT, _GROUP_FRACTION * np.mean(self_similarities or 0)))


def _build_template(takes: Sequence[Take]) -> np.ndarray:
    """Return the (states, dimensions) mean of `takes`, aligned to every second frame of the take of median length."""
    recordings = [
        extract_features(convert_to_energies(take.spectrogram), _CEPSTRUM_COUNT)
        for take in sample_evenly(_MAX_TAKES, takes)
    ]
    reference = normalise_rows(sorted(recordings, key=len)[len(recordings) // 2][::2])
    paths = [align_states(normalise_rows(features) @ reference.T) for features in recordings]
    means = [average_by_state(each[frames], states) for each, (frames, states) in zip(recordings, paths, strict=True)]
    return np.mean(means, axis=0)


def _compare_templates(first: np.ndarray, second: np.ndarray) -> float:
    rows, columns = align_states(normalise_rows(first) @ normalise_rows(second).T)
    return float(normalise_rows(first[rows].ravel()) @ normalise_rows(second[columns].ravel()))
