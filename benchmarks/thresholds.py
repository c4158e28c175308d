"""Fit and measure the threshold estimator on random groups: `python -m benchmarks.thresholds DATA fit|report`.

DATA is a directory with `asc-digits.csv`, `asc-commands.csv`, `asc/`, `fsdd/`, `speech-commands/`, `telephone/` and
`rooms/`. `fit` prints `speakerlab.verifier.threshold.PRIOR`. `report` uses no recording that `fit` uses. Rates are
those of the voice check alone. `demo` is synthetic speech.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import ndtri

import speakerlab as sl
from benchmarks.timing import print_table
from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.conditions import Conditions
from speakerlab.corpus.takes import Recording
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.systems.backend import train_backend
from speakerlab.verifier.impostor_trials import ClientStatistics, ImpostorTrials, measure_clients, score_impostor_trials
from speakerlab.verifier.threshold import PRIOR, Prior, describe_missing_trials, estimate_threshold

type Speakers = dict[str, list[tuple[Any, np.ndarray]]]  # each take's features and spectrogram
type Phrases = list[Speakers]

RATES, SPEAKER_COUNTS, CLIENT_COUNT, TEST_COUNT = (0.05, 0.01), (3, 4, 6, 8, 12, 20, 35, 100), 8, 60
MISMATCHES = {
    "ASC": ["ASC in a room", "ASC in noise"],
    "ASC by telephone": ["ASC at 8 kHz"],
    "Speech Commands": ["ASC"],
    "FSDD": ["ASC at 8 kHz"],
    "telephone": ["ASC at 8 kHz"],
}
OTHER_SYSTEMS = "dtw", "gmm-ubm", "hmm-cohort"  # only small groups without a background
SIZE_LABELS = "3-5", "6-11", "12-100"
ANY_PHRASE_CASES = "other phrases", "one other phrase", "one phrase each"


class Group(NamedTuple):
    """One simulated enrolment, and (clients, tests) scores of unseen takes, NaN for the other kind of trial."""

    case: str
    corpus: str
    rates: list[float]
    trials: ImpostorTrials
    clients: ClientStatistics | None
    impostor_scores: np.ndarray
    target_scores: np.ndarray


def load_corpora(data: Path, system: sl.System, is_fit: bool) -> dict[str, Phrases]:
    """Return the corpora of the fit, or those of the report."""

    def extract_takes(recordings: Sequence[Recording], rate: int = 16_000) -> Phrases:
        phrases: dict[str, Speakers] = {}
        for recording in recordings:
            with suppress(sl.SpeakerlabError):
                spectrogram = compute_log_spectrogram(audio := recording.read().declip_and_resample(rate))
                take = system.extract_features(recording, audio, spectrogram), spectrogram
                phrases.setdefault(recording.phrase, {}).setdefault(recording.speaker, []).append(take)
        return list(phrases.values())

    def list_recordings(name: str) -> list[Recording]:
        benchmark = sl.load_corpus(data / name, check=False)
        assert isinstance(benchmark, Benchmark)
        parts = benchmark.part("enrol"), benchmark.part("background"), benchmark
        return list({take.path: take for part in parts for take in part.recordings}.values())

    asc = sl.load_corpus(data / ("asc-digits.csv" if is_fit else "asc-commands.csv"), check=False).select(
        takes=slice(6)
    )
    subset, demo = asc.select(phrases=asc.phrases[:3]).recordings, sl.load_corpus("demo-80").select(takes=slice(5))
    room, noise = data / "rooms/living-room.flac", data / "asc/background_noise/boiler.flac"
    calls = [take for take in list_recordings("telephone/one-call") if (take.phrase != "wildfire") == is_fit]
    corpora = {
        "ASC": extract_takes(asc.recordings),
        "ASC at 8 kHz": extract_takes(subset, 8000),
        "ASC by telephone": extract_takes(list(map(Conditions.from_settings(None, None, "telephone"), subset)), 8000),
        "ASC in a room": extract_takes(list(map(Conditions.from_settings(None, None, str(room)), subset))),
        "ASC in noise": extract_takes(list(map(Conditions.from_settings(str(noise), 10, None), subset))),
        "telephone": extract_takes(calls, 8000),
        "demo": extract_takes(demo.select(speakers=demo.speakers[is_fit::2]).recordings),
    }
    if not is_fit:
        corpora["Speech Commands"] = extract_takes(list_recordings("speech-commands"))
        corpora["FSDD"] = extract_takes(
            sl.load_corpus(data / "fsdd", check=False).select(takes=slice(8)).recordings, 8000
        )
    return corpora


def simulate_groups(
    corpora: dict[str, Phrases], system: sl.System, seed: int, has_all_cases: bool = True
) -> Iterator[Group]:
    """Yield one random group of each corpus, size and case."""
    random = np.random.default_rng(seed)
    for name in [name for name in corpora if name in MISMATCHES or name == "demo"]:
        for speaker_count in SPEAKER_COUNTS if has_all_cases else SPEAKER_COUNTS[:5]:
            phrases = [corpora[name][index] for index in random.permutation(len(corpora[name]))]
            take_count = int(random.choice([1, 2] if name == "telephone" else [1, 2, 4]))
            names = [speaker for speaker, takes in phrases[0].items() if len(takes) >= take_count]
            rates = [r for r in RATES if not describe_missing_trials([take_count] * speaker_count, r, True)]
            if not rates or speaker_count > min(len(names), len(phrases[0]) - 2):
                continue
            names = random.permutation(names)[:speaker_count].tolist()
            training = {speaker: phrases[0][speaker][:take_count] for speaker in names}
            cases = [("no background", name, phrases[0]), ("background", name, phrases[0])]
            if not has_all_cases:
                yield from _score_cases(system, training, None, cases[:1], rates, random)
                continue
            if name in MISMATCHES:
                other = str(random.choice(MISMATCHES[name]))
                cases.append(("mismatch", f"{name} for {other}", corpora[other][random.integers(len(corpora[other]))]))
            yield from _score_cases(system, training, None, cases, rates, random)
            if (
                name in MISMATCHES
                and len(phrases) > 1
                and speaker_count > 4
                and (any_system := system.for_any_phrase())
            ):
                case, others = str(random.choice(ANY_PHRASE_CASES)), range(1, len(phrases))
                any_cases = [(case, label, speakers) for _, label, speakers in cases[1:]]
                indices = [
                    dict(zip(ANY_PHRASE_CASES, (others[:2], [1], [others[row % len(others)]]), strict=True))[case]
                    for row in range(speaker_count)
                ]
                pairs = [
                    [(i, take) for i in row for take in phrases[i].get(speaker, [])[:take_count]]
                    for speaker, row in zip(names, indices, strict=True)
                ]
                training = {
                    speaker: [take for _, take in row] for speaker, row in zip(names, pairs, strict=True) if row
                }
                phrase_ids = [[index for index, _ in row] for row in pairs if row]
                if len(training) > 3:
                    yield from _score_cases(any_system, training, phrase_ids, any_cases, rates, random)


def _score_cases(
    system: sl.System,
    training: Speakers,
    phrase_ids: list[list[int]] | None,
    cases: list[tuple[str, str, Speakers]],
    rates: list[float],
    random: np.random.Generator,
) -> Iterator[Group]:
    """Train one backend, and yield a group for each case, corpus name and speakers who are tested."""
    backend, spectrograms = train_backend(system, _get_part(training, 0)), _get_part(training, 1)
    background_trials = cache(partial(score_impostor_trials, backend, spectrograms, True, phrase_ids))
    for case, name, speakers in cases:
        outsiders = [speaker for speaker in random.permutation(list(speakers)).tolist() if speaker not in training]
        if case == "no background":
            clients, statistics, models = training, None, backend.get_training_models()
            trials = score_impostor_trials(backend, spectrograms, False)
        else:
            take_count = int(random.choice([1, 2] if name == "telephone" else [1, 2, 4, 4]))
            eligible = [speaker for speaker in outsiders if len(speakers[speaker]) >= take_count]
            if not (clients := {speaker: speakers[speaker][:take_count] for speaker in eligible[:CLIENT_COUNT]}):
                continue
            trials, models = background_trials(), backend.enrol(_get_part(clients, 0))
            statistics = measure_clients(backend, spectrograms, models, _get_part(clients, 1))
        tests = [(s, speakers[s][~index]) for index in range(6) for s in outsiders if index < len(speakers[s])][
            :TEST_COUNT
        ]
        targets = [(s, speakers[s][-1]) for s, takes in clients.items() if len(speakers[s]) > len(takes)]
        scores = models.score([take[0] for _, take in tests + targets])
        is_own, is_test = (
            np.c_[list(clients)] == [s for s, _ in tests + targets],
            np.arange(scores.shape[1]) < len(tests),
        )
        yield Group(
            case,
            name,
            rates,
            trials,
            statistics,
            np.where(is_test & ~is_own, scores, np.nan),
            np.where(~is_test & is_own, scores, np.nan),
        )


def _get_part(speakers: Speakers, index: int) -> list[list[Any]]:
    return [[take[index] for take in takes] for takes in speakers.values()]


def measure_groups(groups: Sequence[Group], prior: Prior) -> pd.DataFrame:
    """Return a row for each group and rate. An interval covers if it holds the accepted count, to the nearest trial."""
    rows = []
    for group in groups:
        threshold = estimate_threshold(group.trials, prior)
        offsets = threshold.compute_offsets(group.clients, prior)[:, None] if group.clients else 0
        trial_count, target_count = (np.count_nonzero(~np.isnan(scores)) for scores in group[-2:])
        for rate in group.rates:
            limits, (low, high) = threshold.get_value(rate) + offsets, threshold.get_rate_interval(rate)
            accepted = np.count_nonzero(group.impostor_scores >= limits)
            rejected = np.count_nonzero(group.target_scores < limits) / (target_count or np.nan)
            probits = ndtri([low, high, (accepted + 0.5) / (trial_count + 1)])
            error = (probits[1] - probits[0]) / 3.92
            row = {"case": group.case, "corpus": group.corpus, "takes": round(group.trials.take_count), "rate": rate}
            row["client takes"] = group.clients.take_counts[0] if group.clients else row["takes"]
            row["size"] = SIZE_LABELS[bisect([6, 12], len(group.trials.scores))]
            mismatch = threshold.estimate_mismatch(group.clients, prior) if group.clients else np.zeros(1)
            row["mismatch_loss"] = -np.log((mismatch if group.case == "mismatch" else 1 - mismatch) + 1e-6).mean()
            excess = np.nansum(np.fmax(group.impostor_scores - limits, 0)) / trial_count
            row["quantile_loss"] = (np.mean(limits) + excess / rate) / group.trials.separation
            row["covered"] = low * trial_count - 0.5 <= accepted <= high * trial_count + 0.5
            row["interval_loss"] = np.log(error) + ((probits[2] - probits[:2].mean()) / error) ** 2 / 2
            rows.append(row | {"ratio": accepted / trial_count / rate, "rejected": rejected})
    return pd.DataFrame(rows)


def fit_prior(groups: Sequence[Group]) -> Prior:
    """Fit the mismatch model by maximum likelihood, the thresholds by quantile regression, and then the interval."""

    def compute_rate_loss(table: pd.DataFrame) -> float:
        weights = np.where(table["corpus"].str.contains(" for "), 0.25, 1)  # a background that matches has priority
        return float(np.average(table["quantile_loss"], weights=weights))

    stages: list[tuple[Sequence[str], Sequence[str], Callable[[pd.DataFrame], float]]] = [
        (
            ["background", "mismatch"],
            ["warp_weight", "spectrum_weight", "mismatch_bias"],
            lambda table: table["mismatch_loss"].mean(),
        ),
        (["no background", "other systems"], ["deviation"], compute_rate_loss),
        (["background"], ["fold_bias", "take_gain"], compute_rate_loss),
        (["mismatch"], ["warp_gain"], compute_rate_loss),
        (ANY_PHRASE_CASES, ["phrase_mean", "phrase_deviation", "phrase_take_gain", "trial_weight"], compute_rate_loss),
        (["no background", "background"], Prior._fields[-2:], lambda table: table["interval_loss"].mean()),
    ]
    prior = PRIOR
    for cases, fields, compute_loss in stages:
        prior = _minimise_loss([group for group in groups if group.case in cases], prior, fields, compute_loss)
    return prior


def _minimise_loss(
    groups: Sequence[Group], prior: Prior, fields: Sequence[str], compute_loss: Callable[[pd.DataFrame], float]
) -> Prior:
    def scale_prior(log_factors: np.ndarray) -> Prior:
        values = np.exp(log_factors) * [getattr(prior, field) for field in fields]
        return prior._replace(**{field: float(f"{value:.2g}") for field, value in zip(fields, values, strict=True)})

    simplex = np.vstack([np.zeros(len(fields)), np.eye(len(fields)) / 2])
    options: Any = {"initial_simplex": simplex, "maxfev": 40 * len(fields)}
    result = minimize(
        lambda x: compute_loss(measure_groups(groups, scale_prior(x))),
        simplex[0],
        method="Nelder-Mead",
        options=options,
    )
    return scale_prior(result.x)


def print_results(table: pd.DataFrame) -> None:
    """Print the mean rate as a multiple of the stated one, the clients rejected and the coverage."""
    for key in ("corpus", "size", "client takes", "rate"):
        rows = [
            (
                *labels,
                len(part),
                f"{part['ratio'].mean():.2f} ± {part['ratio'].sem():.2f}",
                f"{part['rejected'].mean():.0%}",
                f"{part['covered'].mean():.0%}",
            )
            for labels, part in table.groupby(["case", key])
        ]
        print_table(["case", key, "thresholds", "accepted / stated", "clients rejected", "interval covers"], rows)


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("job", type=click.Choice(["fit", "report"]))
@click.option("--repeats", default=10, help="The number of groups of each corpus, size and case.")
def main(data: Path, job: str, repeats: int) -> None:
    corpora = load_corpora(data, system := sl.make_system(), job == "fit")
    groups = list(chain(*(simulate_groups(corpora, system, seed) for seed in range(repeats))))
    for name in OTHER_SYSTEMS:
        corpora = load_corpora(data, system := sl.make_system(name), job == "fit")
        simulated = chain(*(simulate_groups(corpora, system, seed, False) for seed in range(repeats // 2)))
        groups += [group._replace(case="other systems", corpus=name) for group in simulated]
    prior = fit_prior(groups) if job == "fit" else PRIOR
    print(prior)
    print_results(measure_groups(groups, prior))


if __name__ == "__main__":
    main()
