"""Find enrolment takes that do not belong to their speaker, and names that share a voice.

Both use the cosines between the takes' supervectors, whichever system the verifier has. The cosines are shifted so
that the median impostor's is 0, and each limit is relative to the corpus's own target or impostor cosines.
"""

from collections.abc import Callable, Sequence

import numpy as np

# Fractions of the typical cosine between the speaker's other takes.
_OTHER_VOICE_LIMIT, _SUSPECT_LIMIT, _OTHER_CLIENT_MARGIN = 0.44, 0.6, 0.4
_IMPOSTOR_QUANTILE = 0.95
# Two names share a voice if their cosine is an outlier among all pairs. It varies more with few takes, and the
# nearest pair of different speakers is nearer in a larger group.
_SHARED_VOICE_LIMIT, _PER_TAKE_MARGIN, _SPREAD_WEIGHT, _MAX_SHARED_VOICE_LIMIT = 0.27, 0.15, 0.9, 0.83


def find_outlier_takes(
    cosines: np.ndarray,
    other_clients: dict[str, np.ndarray],
    matches_phrase: Callable[[int, list[int]], bool],
    impostor_limit: float,
    trusted_count: int = 0,
) -> dict[int, str]:
    """Return the indices of one speaker's takes to leave out, with the reasons.

    Parameters
    ----------
    cosines : (takes, takes), between the speaker's takes
    other_clients : for each other client's name, the (takes,) mean cosines with that client's takes
    matches_phrase : whether the take with an index passes the phrase check of the takes with other indices
    impostor_limit : a cosine that few impostors reach. A take above it is never taken for an unknown voice, so a
        take from another day, which is less similar than the takes of one day are, stays
    trusted_count : the number of leading takes that are enrolled already. If there are two or more, each new take is
        compared with those, together with the new takes in its voice. Otherwise each take is compared with the
        others, and a majority always stays
    """
    kept, reasons = list(range(len(cosines))), {}
    for index in (trusted_count + np.argsort(cosines[trusted_count:].sum(axis=1), kind="stable")).tolist():
        references = [other for other in kept if other != index]
        if trusted_count > 1:
            references = references[:trusted_count]
        elif 2 * len(references) <= len(cosines):
            break
        reference_cosines = cosines[np.ix_(references, references)][np.triu_indices(len(references), 1)]
        typical = max(reference_cosines.mean(), 0.7 * reference_cosines.max(), 1e-6)
        similarities = (cosines[:, references].mean(axis=1) + cosines[:, references].max(axis=1)) / 2
        is_peer = (cosines[index, trusted_count:] >= _SUSPECT_LIMIT * typical) & (trusted_count > 1)
        peers = np.union1d(trusted_count + np.flatnonzero(is_peer), [index])
        similarity = similarities[peers].mean()
        nearest = max(other_clients, key=lambda name: other_clients[name][index], default="")
        if similarity >= _SUSPECT_LIMIT * typical:
            continue
        if nearest and similarity < other_clients[nearest][index] - _OTHER_CLIENT_MARGIN * typical:
            reasons[index] = f"sounds more like {nearest!r} than like this speaker's other takes"
        elif not matches_phrase(index, references):
            reasons[index] = "does not hold the same words, in the same voice, as this speaker's other takes"
        elif similarity < min(_OTHER_VOICE_LIMIT * typical, impostor_limit) or np.isin(peers, [*reasons]).mean() > 0.5:
            reasons[index] = "does not sound like this speaker's other takes"
        if index in reasons:
            kept.remove(index)
    return reasons


class VoiceSimilarities:
    """The shifted cosines among the takes of a group of speakers.

    Parameters
    ----------
    vectors : (takes, size) unit-length supervectors, ordered by speaker
    take_counts : each speaker's number of takes

    Attributes
    ----------
    within : for each speaker, the (takes, takes) cosines between their takes
    impostor_limit : a high quantile of the mean cosine between a take and another speaker's takes
    """

    def __init__(self, vectors: np.ndarray, take_counts: Sequence[int]) -> None:
        self._counts, self._owner = np.array(take_counts), np.repeat(np.arange(len(take_counts)), take_counts)
        speakers = np.split(vectors, np.cumsum(take_counts)[:-1])
        means = np.array([takes.mean(axis=0) for takes in speakers]) @ vectors.T
        is_impostor = np.arange(len(speakers))[:, None] != self._owner
        self._centre = np.median(means[is_impostor])  # negative, and more so for fewer speakers
        self._means = (means - self._centre) / (1 - self._centre)
        self.within = list(map(self.compare_vectors, speakers))
        correction = 1 + (4 / len(speakers)) ** 2  # a few training speakers are less alike than unseen impostors are
        self.impostor_limit = correction * float(np.quantile(self._means[is_impostor], _IMPOSTOR_QUANTILE))

    def compare_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (takes, takes) shifted cosines between (takes, size) supervectors."""
        return (vectors @ vectors.T - self._centre) / (1 - self._centre)

    def get_columns(self, speaker_index: int) -> np.ndarray:
        """Return the (speakers, takes) mean cosines of one speaker's takes with each speaker's takes."""
        return self._means[:, self._owner == speaker_index]

    def find_shared_voices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (pairs, 2) speakers who share a voice, and a (speakers, takes) mask of same-voice trials."""
        counts, owner, means = self._counts, self._owner, self._means
        between = np.add.reduceat(means, np.cumsum(counts) - counts, axis=1) / counts
        within = (counts * np.diag(between) - 1) / np.maximum(counts - 1, 1)  # without a take's cosine with itself
        typical = np.median(within[counts > 1]) if counts.max() > 1 else 1
        within = np.maximum(np.where(counts > 1, within, typical), max(0.7 * typical, 1e-6))
        similarity = between / np.sqrt(np.outer(within, within))
        spread = np.median(np.abs(similarity[np.triu_indices(len(counts), 1)])) * np.log(len(counts))
        limit = min(_SHARED_VOICE_LIMIT + _SPREAD_WEIGHT * spread, _MAX_SHARED_VOICE_LIMIT)
        limit += _PER_TAKE_MARGIN * np.sqrt(1 / counts + 1 / counts[:, None])
        is_shared = (similarity > limit) | np.eye(len(counts), dtype=bool)
        target_cosines = (counts[owner] * means[owner, range(len(owner))] - 1) / np.maximum(counts[owner] - 1, 1)
        is_misfiled = (means > np.maximum(_SUSPECT_LIMIT * within[:, None], 2 * target_cosines)) & (counts[owner] > 1)
        return np.argwhere(np.triu(is_shared, 1)), is_shared[:, owner] | is_misfiled
