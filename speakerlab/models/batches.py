"""Concatenate recordings into one array, so that a kernel processes a whole batch in one call."""

from collections.abc import Sequence

import numpy as np

from speakerlab.models.kernels.lanes import WIDTH
from speakerlab.support.errors import SpeakerlabError


def stack_recordings(recordings: Sequence[np.ndarray], dimensions: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Validate (frames, dimensions) `recordings`, and return them concatenated as `frames, bounds`.

    Recording r is `frames[bounds[r] : bounds[r + 1]]`, in float32. Zero rows follow, for kernels that read ahead.
    """
    shapes = [np.shape(recording) for recording in recordings]
    if any(len(shape) != 2 or 0 in shape for shape in shapes):
        raise SpeakerlabError("each recording must be a (frames, dimensions) array with at least one frame")
    widths = {shape[1] for shape in shapes} | ({dimensions} if dimensions else set())
    if len(widths) != 1:
        raise SpeakerlabError(f"features must have one number of dimensions, not {sorted(widths) or 'none at all'}")
    frames = np.concatenate([*recordings, np.zeros((WIDTH, *widths))], dtype=np.float32)
    if not np.isfinite(frames).all():
        raise SpeakerlabError("features hold NaN or infinity")
    return np.ascontiguousarray(frames), np.cumsum([0, *(shape[0] for shape in shapes)])
