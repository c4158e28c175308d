"""A source-filter formant synthesiser for English digits, and a microphone model.

Each segment has a target for every parameter column. Smoothing the targets over time models coarticulation. Glottal
pulses and aspiration pass through a cascade of formant resonators, and frication through a parallel resonator.
"""

import math

import numpy as np

from speakerlab.corpus.audio import WIDE_RATE
from speakerlab.support.jit import kernel

HOP = 80  # samples between updates of the resonators: 5 ms
FORMANTS = 7  # the first columns of a target, in Hz
DAMPING, VOICING, ASPIRATION, FRICATION, FRICATION_HZ, FRICATION_WIDTH, PITCH = range(FORMANTS, FORMANTS + 7)

# A male voice. Stops have a closure, a burst and an aspiration segment; diphthongs have two targets.
# phoneme  ms   F1   F2   F3 damping voicing aspiration frication Hz width
_TABLE = """
pause      30  450 1500 2500  2.0  0.00  0.00  0.00  4000 3000
breath    150  650 1450 2500  3.5  0.00  0.10  0.00  4000 3000
iy        200  280 2250 2950  1.0  1.00  0.00  0.00  4000 3000
ih        100  420 1850 2570  1.0  1.00  0.00  0.00  4000 3000
eh        110  560 1750 2500  1.0  1.00  0.00  0.00  4000 3000
ah        150  640 1200 2500  1.0  1.00  0.00  0.00  4000 3000
ax         55  480 1400 2450  1.2  0.65  0.00  0.00  4000 3000
ao        170  500  800 2450  1.0  1.00  0.00  0.00  4000 3000
uw         95  340 1550 2250  1.0  1.00  0.00  0.00  4000 3000
uw        135  310 1000 2250  1.0  0.85  0.00  0.00  4000 3000
ow         85  520 1100 2300  1.0  0.90  0.00  0.00  4000 3000
ow         85  410  820 2350  1.0  0.70  0.00  0.00  4000 3000
ay        150  730 1180 2500  1.0  1.00  0.00  0.00  4000 3000
ay         85  450 1900 2550  1.0  0.80  0.00  0.00  4000 3000
ey        115  480 1950 2550  1.0  1.00  0.00  0.00  4000 3000
ey         90  330 2200 2800  1.0  0.85  0.00  0.00  4000 3000
w          95  300  620 2250  1.2  0.60  0.00  0.00  4000 3000
r          85  400 1150 1550  1.2  0.70  0.00  0.00  4000 3000
n         100  260 1550 2600  2.2  0.85  0.00  0.00  4000 3000
f         110  350 1050 2200  2.0  0.00  0.03  0.04  4500 6000
v          65  260 1100 2250  2.0  0.30  0.00  0.03  4500 6000
th        105  350 1400 2600  2.0  0.00  0.03  0.03  5800 6000
s         115  330 1550 2650  2.0  0.00  0.00  0.35  5200 1300
z          90  260 1550 2600  2.0  0.30  0.00  0.20  5000 1300
t          55  300 1750 2650  2.0  0.00  0.00  0.00  4300 2000
t          20  330 1750 2650  2.0  0.00  0.05  0.45  4300 2000
t          45  380 1700 2500  3.0  0.00  0.14  0.06  4000 2500
k          70  280 2150 2500  2.0  0.00  0.00  0.00  2400  700
k          20  300 2050 2500  2.0  0.00  0.05  0.22  2400  700
"""
_NAMES, *_COLUMNS = zip(*(line.split() for line in _TABLE.strip().splitlines()), strict=True)
_VALUES = np.array(_COLUMNS, dtype=float).T
SECONDS = _VALUES[:, 0] / 1000
TARGETS = np.insert(_VALUES[:, 1:], [3, 3, 3, 3, 9], [3400, 4400, 5600, 6900, 1], axis=1)  # F4 to F7, and pitch

_WORDS = ("z ih r ow", "w ah n", "t uw", "th r iy", "f ao r", "f ay v", "s ih k s", "s eh v ax n", "ey t", "n ay n")
PHONEMES = {str(digit): word.split() for digit, word in enumerate(_WORDS)}


def find_segments(phonemes: list[str]) -> list[int]:
    """Return the row indices of `phonemes` in `TARGETS` and `SECONDS`."""
    return [row for phoneme in phonemes for row, name in enumerate(_NAMES) if name == phoneme]


@kernel
def smooth_tracks(tracks: np.ndarray, poles: np.ndarray) -> None:
    """Filter (frames, columns) in place, forwards and backwards, with a one-pole low-pass for each column."""
    for frame in range(1, len(tracks)):
        for column in range(len(poles)):
            tracks[frame, column] += poles[column] * (tracks[frame - 1, column] - tracks[frame, column])
    for frame in range(len(tracks) - 2, -1, -1):
        for column in range(len(poles)):
            tracks[frame, column] += poles[column] * (tracks[frame + 1, column] - tracks[frame, column])


@kernel
def _design_resonator(frequency: float, bandwidth: float) -> tuple[float, float]:
    """Return the two feedback coefficients of a two-pole filter."""
    radius = math.exp(-math.pi * bandwidth / WIDE_RATE)
    return 2 * radius * math.cos(2 * math.pi * frequency / WIDE_RATE), -radius * radius


@kernel
def synthesise_speech(tracks: np.ndarray, samples: np.ndarray, duty_cycle: float, tilt: float, jitter: float) -> None:
    """Replace `samples`, (frames * HOP,) of uniform noise in [-1, 1], with the speech that `tracks` describes.

    `duty_cycle` is the glottal open quotient, and `tilt` the pole of the glottal low-pass. Each period deviates by up
    to `jitter` in length, and by five times that in amplitude.
    """
    filters = np.zeros((FORMANTS, 4))  # two coefficients and the last two outputs
    phase = flow = pulse = deviation = frication = previous_frication = previous_noise = 0.0
    for frame in range(len(tracks)):
        target = tracks[frame]
        for formant in range(FORMANTS):
            bandwidth = (45 + 0.025 * target[formant] + 8 * formant**2) * target[DAMPING]
            filters[formant, 0], filters[formant, 1] = _design_resonator(target[formant], bandwidth)
        c1, c2 = _design_resonator(target[FRICATION_HZ], target[FRICATION_WIDTH])
        frication_gain = 0.3 * target[FRICATION] * math.sqrt(1 + c2)
        step = target[PITCH] / WIDE_RATE
        for index in range(frame * HOP, (frame + 1) * HOP):
            noise = samples[index]
            phase += step * (1 + deviation)
            if phase >= 1:
                phase, deviation = phase - 1, jitter * noise
            open_phase = min(phase / duty_cycle, 1.0)
            flow, previous_flow = open_phase * open_phase * (1 - open_phase), flow
            slope = (flow - previous_flow) * duty_cycle / step  # lip radiation differentiates the flow
            pulse = tilt * pulse + (1 - tilt) * slope * (1 + 5 * deviation) * target[VOICING]
            # The 1e-9 of noise keeps idle resonators out of the slow denormal range.
            value = pulse + noise * (target[ASPIRATION] * (1 + 4 * flow * target[VOICING]) + 1e-9)
            for formant in range(FORMANTS - 1, -1, -1):  # highest first, to avoid ringing at coefficient updates
                a1, a2, previous = filters[formant, 0], filters[formant, 1], filters[formant, 2]
                value = (1 - a1 - a2) * value + a1 * previous + a2 * filters[formant, 3]
                filters[formant, 2], filters[formant, 3] = value, previous
            output = (frication_gain + 1e-9) * (noise - previous_noise) + c1 * frication + c2 * previous_frication
            frication, previous_frication, previous_noise = output, frication, noise
            samples[index] = value + frication


@kernel
def simulate_microphone(
    samples: np.ndarray, noise: np.ndarray, noise_pole: float, emphasis: float, peak_hz: float, peak_gain: float
) -> None:
    """Add low-pass `noise` to `samples` in place, then apply pre-`emphasis` and a one-octave peaking filter."""
    a1, a2 = _design_resonator(peak_hz, 0.7 * peak_hz)
    ambient = x1 = x2 = band = previous_band = 0.0
    for index in range(len(samples)):
        ambient = noise_pole * ambient + math.sqrt(1 - noise_pole * noise_pole) * noise[index]
        x = samples[index] + ambient
        band, previous_band = 0.5 * (1 + a2) * (x - x2) + a1 * band + a2 * previous_band, band
        samples[index] = x - emphasis * x1 + (peak_gain - 1) * band
        x1, x2 = x, x1
