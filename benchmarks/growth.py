"""Time and memory of a whole experiment, at the default size and with each dimension ten times larger."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import time_process

SYSTEMS = {
    "`default`": "'default'",
    "`dtw`": "'dtw'",
    "`hmm-cohort`, 12 states": "sl.make_system('hmm-cohort', states=12)",
}
HEADER = ("size", "trials x frames", *SYSTEMS)
_SIZES = {  # speakers, digits and takes
    "80 speakers, 4 digits, 6 test takes": (80, 4, 10),
    "800 speakers": (800, 4, 10),
    "60 test takes": (80, 4, 64),
    "48 digits, about 20 s": (80, 48, 10),
}
_EXPERIMENT_PROGRAM = """
import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
sl.run_experiment(synthetic_corpus({}, [{!r}], {}), {}, protocol="closed").eer()
"""


def generate_rows(directory: Path) -> Iterator[tuple[object, ...]]:
    for name, (speaker_count, digit_count, take_count) in _SIZES.items():
        relative_size = speaker_count**2 * (take_count - 4) * digit_count / (80**2 * 6 * 4)
        programs = [
            _EXPERIMENT_PROGRAM.format(speaker_count, ("2580194736" * 5)[:digit_count], take_count, system)
            for system in SYSTEMS.values()
        ]
        yield (
            name,
            f"{relative_size:g}x",
            *(time_process("-c", program, SPEAKERLAB_CACHE_GB="0") for program in programs),
        )
