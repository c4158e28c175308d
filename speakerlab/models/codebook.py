"""Vector quantisation by Linde, Buzo and Gray: split every codeword, refine, and repeat."""

import numpy as np

from speakerlab.support.errors import SpeakerlabError


def lbg(frames: np.ndarray, size: int = 32, *, tolerance: float = 1e-3) -> np.ndarray:
    """Return a (size, dimensions) codebook for (frames, dimensions) `frames`. `size` must be a power of two.

    Refinement stops when the squared error falls by less than the fraction `tolerance`.

    >>> sorted(lbg(np.array([[0.0], [2], [10], [12]]), 2).ravel().tolist())
    [1.0, 11.0]
    """
    if size < 1 or size & (size - 1):
        raise SpeakerlabError(f"a codebook's size must be a power of two, not {size}")
    frames = np.asarray(frames, float)
    codebook, step = frames.mean(axis=0, keepdims=True), 0.01 * frames.std(axis=0)
    while len(codebook) < size:
        codebook, previous_error = np.vstack([codebook - step, codebook + step]), np.inf
        while True:
            nearest = quantise(frames, codebook)
            errors = ((frames - codebook[nearest]) ** 2).sum(axis=1)
            if errors.sum() >= previous_error * (1 - tolerance):
                break
            previous_error, counts = errors.sum(), np.bincount(nearest, minlength=len(codebook))
            sums = np.column_stack([np.bincount(nearest, column, len(codebook)) for column in frames.T])
            codebook = sums / np.maximum(counts, 1)[:, None]
            if (is_empty := counts == 0).any():  # an unused codeword moves to the frame with the largest error
                codebook[is_empty] = frames[np.resize(np.argsort(-errors), is_empty.sum())]
    return codebook


def quantise(frames: np.ndarray, codebook: np.ndarray) -> np.ndarray:
    """Return the (frames,) index of the nearest row of `codebook` for each row of `frames`."""
    return np.argmax(frames @ codebook.T - 0.5 * (codebook**2).sum(axis=1), axis=1)
