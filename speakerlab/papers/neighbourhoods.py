"""Each client's nearest neighbours in one fold."""

import numpy as np
import pandas as pd

from speakerlab.corpus.takes import find_names
from speakerlab.evaluation.experiment import Fold
from speakerlab.systems.cohorts import Cohort, advised_distance, sort_neighbours

_CROWDING_NEIGHBOURS = 3


class Neighbourhood:
    """A fold's distance matrix, sorted for each client.

    The candidates for a client's cohort are the other clients, or the background speakers if the fold has any.

    Attributes
    ----------
    names : tuple of str
        The clients.
    rows : slice
        The clients' rows in the fold's matrix, which starts with the background speakers.
    distances : ndarray, shape (models, models)
    nearest, apart : ndarray, shape (clients, candidates)
        Each client's candidates by rising distance, as rows of the matrix, and those distances.
    advice : float
        The radius that paper A recommends.
    by_crowding : ndarray, shape (clients,)
        The client indices, by rising mean distance to their three nearest neighbours.
    """

    def __init__(self, fold: Fold, *, measure: str = "ratio") -> None:
        background = fold.matrix.background
        self.fold, self.distances, self.rows = fold, fold.matrix.distances(measure), slice(background, None)
        self.names = fold.clients[self.rows]
        self.nearest, self.apart = (array[self.rows] for array in sort_neighbours(self.distances, background))
        self.advice = advised_distance(self.distances, background)
        self.by_crowding = np.argsort(self.apart[:, :_CROWDING_NEIGHBOURS].mean(axis=1), kind="stable")
        self.crowded, self.lonely = (self.names[row] for row in self.by_crowding[[0, -1]])

    def get_index(self, speaker: str) -> int:
        """Return the index of `speaker` in `names`."""
        return self.names.index(find_names("speaker", speaker, self.names)[0])

    def neighbour(self, speaker: str) -> tuple[str, float]:
        """Return the name and distance of the nearest neighbour of `speaker`."""
        row = self.get_index(speaker)
        return self.fold.clients[self.nearest[row, 0]], float(self.apart[row, 0])

    def radius(self, cohort: Cohort) -> float:
        """Return the radius D of `cohort` in this fold."""
        return cohort.radius(self.distances, self.fold.matrix.background)

    def members(self, cohort: Cohort) -> np.ndarray:
        """Return the mask of the entries of `nearest` that are in each client's cohort."""
        return np.take_along_axis(cohort.members_of(self.fold.matrix)[self.rows], self.nearest, axis=1)

    def table(self, *, ends: int = 4, count: int = 5) -> pd.DataFrame:
        """Tabulate the `count` nearest neighbours of the `ends` most crowded and the `ends` least crowded clients."""
        rows, names = list(dict.fromkeys([*self.by_crowding[:ends], *self.by_crowding[-ends:]])), self.fold.clients
        columns = {
            f"neighbour {rank + 1}": [f"{names[self.nearest[r, rank]]}: {self.apart[r, rank]:.1f}" for r in rows]
            for rank in range(min(count, self.apart.shape[1]))
        }
        return pd.DataFrame({"speaker": [self.names[row] for row in rows], **columns})

    def find_best_member_ranks(self) -> np.ndarray:
        """Return the index in each client's `nearest` of each test's best-scoring candidate, shape (clients, tests)."""
        return np.array([self.fold.matrix.tests[candidates].argmax(axis=0) for candidates in self.nearest])

    def rivals_within(self) -> np.ndarray:
        """Return, for K = 1, 2, ..., the fraction of target trials whose best other model is among the K nearest."""
        aligned = np.isfinite(self.fold.matrix.tests).any(axis=0)
        ranks = self.find_best_member_ranks()[self.fold.targets[self.rows] & aligned]
        return np.bincount(ranks, minlength=self.nearest.shape[1]).cumsum() / max(len(ranks), 1)
