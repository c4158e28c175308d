import itertools

import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def make_word():
    """Return a factory for a wide-band test signal: a burst of coloured noise over a low noise floor."""

    def make_samples(seed=0, rate=16_000, seconds=0.5):
        rng = np.random.default_rng(seed)
        sample_count = round(seconds * rate)
        burst = (
            np.convolve(rng.standard_normal(sample_count), 0.8 ** np.arange(12), "same") * np.hanning(sample_count) ** 2
        )
        return (0.5 * burst / np.abs(burst).max() + 1e-3 * rng.standard_normal(sample_count)).astype(np.float32)

    return make_samples


@pytest.fixture
def write_files(tmp_path, make_word):
    """Return a function that writes a distinct WAV file at each path, and returns their root directory."""
    seeds = itertools.count()

    def write_paths(*paths, rate=16_000):
        for path in (tmp_path / "voices" / name for name in paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                soundfile.write(file, make_word(next(seeds), rate), rate, format="WAV")
        return tmp_path / "voices"

    return write_paths
