"""Supervectors: one vector for each recording, with its offset from the background at each Gaussian.

`docs/default-system.md` has the equations. `posteriors` are (frames, Gaussians) arrays from a background HMM.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.jit import kernel

_COUNT_EXPONENT = 0.75  # 1 would be MAP adaptation with relevance 1
_WITHIN_WEIGHT = 0.75  # of the measured within-speaker covariance; the rest is the identity
_NAP_RANK = 64
_MAX_INTEGER_NORM = 4000  # up to this norm, every partial sum of an integer dot product is exact in float32


@dataclass(frozen=True, eq=False)
class Space:
    """The parameters that map the frames of one stream to a part of the supervector.

    Attributes
    ----------
    means, scales : (Gaussians, dimensions) the background's means and inverse standard deviations
    transform : (dimensions, directions) the WCCN projection
    """

    means: np.ndarray
    scales: np.ndarray
    transform: np.ndarray

    @classmethod
    def fit_gaussians(cls, posteriors: np.ndarray, frames: np.ndarray) -> Self:
        """Estimate `means` and `scales` from background `frames`. Each variance is averaged with the pooled one."""
        counts = posteriors.sum(axis=0)[:, None] + 1e-3
        means = posteriors.T @ frames / counts
        variances = np.maximum(posteriors.T @ frames**2 / counts - means**2, 0)
        variances = (variances + np.average(variances, 0, counts[:, 0])) / 2 + 1e-6
        return cls(means, variances**-0.5, np.eye(means.shape[1], dtype=np.float32))

    def offsets(self, posteriors: np.ndarray, frames: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Return (recordings, Gaussians, dimensions) scaled offsets from `means`, shrunk where the count is small.

        Recording r is rows `bounds[r]` to `bounds[r + 1]` of `posteriors` and `frames`.
        """
        if self.means.shape != self.scales.shape or self.means.shape != (posteriors.shape[1], frames.shape[1]):
            raise SpeakerlabError("the shape of the features does not match the background's means")
        sums = np.empty((len(bounds) - 1, *self.means.shape), frames.dtype)
        for recording_sums, (start, end) in zip(sums, pairwise(bounds.tolist()), strict=True):
            np.matmul(posteriors[start:end].T, frames[start:end], out=recording_sums)
        counts = np.add.reduceat(posteriors[: bounds[-1]], bounds[:-1])
        _convert_to_offsets(sums, counts, (counts + 1) ** -_COUNT_EXPONENT, self.means, self.scales)
        return sums

    def split_by_frame(self, posteriors: np.ndarray, frames: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Split by frame the dot product of one recording's offsets with (Gaussians, dimensions) `weights`."""
        weights = weights * self.scales * (posteriors.sum(axis=0)[:, None] + 1) ** -_COUNT_EXPONENT
        return np.vecdot(posteriors, frames @ weights.T - np.vecdot(self.means, weights))


@kernel
def _convert_to_offsets(
    sums: np.ndarray, counts: np.ndarray, gains: np.ndarray, means: np.ndarray, scales: np.ndarray
) -> None:
    """Centre and scale the first-order statistics `sums` in place. `counts` and `gains` are (recordings, Gaussians)."""
    for r in range(len(sums)):
        for g in range(len(means)):
            row, count, gain = sums[r, g], counts[r, g], gains[r, g]
            for d in range(len(row)):
                row[d] = (row[d] - count * means[g, d]) * scales[g, d] * gain


def joined(streams: Sequence[np.ndarray], weights: Sequence[float] = (1,)) -> np.ndarray:
    """Concatenate each stream's (recordings, ...) array to (recordings, size), with `weights` as squared norms."""
    parts = zip(streams, weights, strict=True)
    return np.hstack([normalise_length(offsets.reshape(len(offsets), -1), weight**0.5) for offsets, weight in parts])


def normalise_length(rows: np.ndarray, norm: float = 1) -> np.ndarray:
    """Scale each row to the Euclidean `norm`."""
    return rows * (norm / (np.sqrt(np.vecdot(rows, rows))[..., None] + 1e-12))


def fit_wccn(speakers: Sequence[np.ndarray], directions: int, whitening: float) -> np.ndarray:
    """Return the (dimensions, directions) WCCN projection of each speaker's (takes, Gaussians, dimensions) offsets.

    It keeps the `directions` with the most variance, each divided by its variance to the power `whitening`.
    """
    size = speakers[0].shape[-1]
    total, between = np.zeros((2, size, size))
    for offsets in speakers:
        rows, mean = offsets.reshape(-1, size), offsets.mean(axis=0)
        total += rows.T @ rows
        between += len(offsets) * (mean.T @ mean)
    within = total - between
    within *= _WITHIN_WEIGHT / max(within.diagonal().mean(), 1e-4 * total.diagonal().mean(), 1e-12)
    inverse_root = np.linalg.inv(np.linalg.cholesky(within + (1 - _WITHIN_WEIGHT) * np.eye(size))).T
    variances, axes = np.linalg.eigh(inverse_root.T @ total @ inverse_root)
    gains = (variances / max(variances.mean(), 1e-12) + 0.02) ** -whitening
    return (inverse_root @ axes * gains)[:, -directions:].astype(np.float32)


def nuisance_basis(deviations: np.ndarray, strength: float, known: np.ndarray) -> np.ndarray:
    """Return the basis B of a soft nuisance attribute projection (NAP), in the directions of most variance.

    I - B'B is the inverse of I + strength * D'D, where D is the (recordings, size) `deviations` from their speakers'
    means. B starts with `known`, which is the basis of other deviations and may have no rows.
    """
    if not strength:
        return known
    residuals = projected(deviations, known) if len(known) else deviations
    variances, axes = np.linalg.eigh((residuals @ deviations.T).astype(float))
    axes = (axes / np.sqrt(np.abs(variances) + 1 / strength))[:, -_NAP_RANK:]
    return np.vstack([known, axes.T.astype(np.float32) @ residuals])


def projected(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Apply the projection I - B'B to the rows of `vectors`, where B is `basis`."""
    return vectors - vectors @ basis.T @ basis


def quantise_rows(vectors: np.ndarray, max_norm: float = _MAX_INTEGER_NORM) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows as int8 with a norm of at most about `max_norm`, and the scale factor that restores each."""
    scales = np.maximum(np.abs(vectors).max(axis=-1) / 127, np.sqrt(np.vecdot(vectors, vectors)) / max_norm) + 1e-30
    return np.rint(vectors / scales[..., None]).astype(np.int8), scales


def compute_dot_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the exact (left rows, right rows) dot products of int8 vectors, independent of the summation order."""
    total = np.zeros((len(left), len(right)), np.float32)
    for start in range(0, left.shape[1], step := 512):
        total += left[:, start : start + step].astype(np.float32) @ right[:, start : start + step].astype(np.float32).T
    return total
