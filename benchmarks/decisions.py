"""A verifier's decisions in hard conditions: `python -m benchmarks.decisions DATA [TABLE...]`.

DATA is a directory with `asc-digits.csv`, `asc/`, `fsdd/`, `speech-commands/` and `rooms/`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
import pandas as pd
import scipy.signal

import speakerlab as sl
from benchmarks.rates import format_decisions
from benchmarks.timing import print_table

type Rows = Iterator[tuple[str, ...]]

WORDS = ["one", "four", "six", "eight"]
ENROLMENT, TESTS = slice(4), slice(4, None)
RATE_COLUMNS = "clients rejected", "impostors accepted", "other words accepted"


def measure_small_groups(data: Path, digits: sl.Corpus) -> Rows:
    yield "six clients", *RATE_COLUMNS
    fsdd = sl.load_corpus(data / "fsdd")
    trials = sl.Verifier.enroll(fsdd.select(takes=ENROLMENT)).score(fsdd.select(takes=TESTS)).trials()
    yield "FSDD; the impostors are the other clients", *format_decisions(trials)
    verifiers = (sl.Verifier.enroll(digits.select(speakers=digits.speakers[i::5], takes=ENROLMENT)) for i in range(5))
    yield "ASC", *format_decisions(pd.concat(score_tests(each, digits.select(takes=slice(4, 6))) for each in verifiers))


def measure_rooms(data: Path, digits: sl.Corpus) -> Rows:
    yield "test takes", *RATE_COLUMNS
    responses = {room.stem: sl.read_audio(room).samples for room in sorted(data.glob("rooms/*.flac"))}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in ("as recorded", *responses)}
    for fold in range(3):
        clients = set(digits.speakers) - set(digits.speakers[fold::3])
        verifier = sl.Verifier.enroll(digits.select(speakers=clients, takes=ENROLMENT))
        tests = digits.select(takes=slice(4 + 2 * fold, 6 + 2 * fold))
        tables["as recorded"].append(score_tests(verifier, tests))
        for name, response in responses.items():
            tables[name].append(score_tests(verifier, tests.transformed(partial(convolve_samples, response))))
    for name, trials in tables.items():
        yield name, *format_decisions(pd.concat(trials))


def measure_shared_conditions(data: Path, digits: sl.Corpus) -> Rows:
    yield "one client of 13 enrols, and all are tested", *RATE_COLUMNS[:2]
    noise, low_pass = sl.read_audio(data / "asc/background_noise/boiler.flac"), scipy.signal.butter(2, 1500, fs=16_000)
    conditions = {
        "beside a boiler, 10 dB SNR": sl.with_noise(digits, 10, noise=noise, takes=slice(None)),
        "low-pass at 1.5 kHz": digits.transformed(lambda samples, rate: scipy.signal.lfilter(*low_pass, samples)),
    }
    for name, degraded in conditions.items():
        tables = []
        for index, client in enumerate(digits.speakers[:6]):
            others, impostors = digits.speakers[6 + index % 2 :: 2], digits.speakers[7 - index % 2 :: 2]
            takes = digits.select(speakers=others, takes=ENROLMENT).recordings
            takes += degraded.select(speakers=[client], takes=ENROLMENT).recordings
            tests = degraded.select(speakers=[client, *impostors], takes=slice(4, 7))
            trials = sl.Verifier.enroll(replace(digits, recordings=takes)).score(tests).trials()
            tables.append(trials[trials["claim"] == client])
        yield name, *format_decisions(pd.concat(tables))[:2]


def measure_backgrounds(data: Path, digits: sl.Corpus) -> Rows:
    """The English backgrounds are relabelled with the clients' Arabic words, which is the worst case."""
    yield "background of 15 ASC clients", *RATE_COLUMNS[:2], "a mismatch is reported"
    clients, others = (digits.select(speakers=digits.speakers[half::2]) for half in (0, 1))
    response, low_pass = sl.read_audio(data / "rooms/living-room.flac").samples, scipy.signal.butter(8, 3400, fs=16_000)
    commands = sl.load_corpus(data / "speech-commands/background.csv")
    cases = {
        "matching": (clients, others),
        "band-limited": (clients, others.transformed(lambda samples, rate: scipy.signal.lfilter(*low_pass, samples))),
        "FSDD": (clients, relabel_words(sl.load_corpus(data / "fsdd"))),
        "Speech Commands": (clients, relabel_words(commands)),
        "clean; the clients share a room": (clients.transformed(partial(convolve_samples, response)), others),
    }
    for name, (corpus, background) in cases.items():
        verifier = sl.Verifier.enroll(corpus.select(takes=ENROLMENT), background=background.select(takes=ENROLMENT))
        trials = verifier.score(corpus.select(takes=TESTS)).trials()
        is_reported = any(note.startswith("Clients") for note in verifier.notes)
        yield name, *format_decisions(trials)[:2], "yes" if is_reported else "no"


def relabel_words(corpus: sl.Corpus) -> sl.Corpus:
    labels = dict(zip(corpus.phrases, WORDS, strict=False))
    takes = corpus.select(phrases=labels).recordings
    return replace(corpus, recordings=tuple(replace(take, phrase=labels[take.phrase]) for take in takes))


def measure_screening(data: Path, digits: sl.Corpus) -> Rows:
    yield "six speakers enrol", "detected", "good takes left out", "other clients accepted", "intruder accepted"
    counts: dict[str, np.ndarray] = {}
    for first in range(0, 24, 4):
        (client, second, *others), impostor = digits.speakers[first : first + 6], digits.speakers[first - 1]
        phrase, other_phrase = WORDS[first // 4 % 4], WORDS[(first // 4 + 1) % 4]
        group = digits.select(speakers=[client, second, *others], phrases=[phrase])
        sources = {
            "no mistake": ([], 0),
            "one take is another client's": (digits.takes(second, phrase)[4:], 1),
            "one take is an impostor's": (digits.takes(impostor, phrase)[4:], 1),
            "one take is another word": (digits.takes(client, other_phrase)[4:], 1),
            "one person has two names": (digits.takes(second, phrase)[4:8], 4),
        }
        for name, (takes, count) in sources.items():
            misfiled = [replace(take, speaker=client, phrase=phrase) for take in takes[:count]]
            good = group.select(takes=ENROLMENT).recordings[count:]
            verifier = sl.Verifier.enroll(replace(group, recordings=(*good, *misfiled)))
            left_out = {entry.path for entry in verifier.left_out}
            trials = verifier.score(group.select(speakers=others, takes=TESTS)).trials().query("target")
            counts[name] = counts.get(name, 0) + np.array(
                [
                    [bool(verifier.notes or left_out & {take.path for take in misfiled}), 1],
                    [len(left_out & {take.path for take in good}), len(good)],
                    [trials["accepted"].sum(), len(trials)],
                    [sum(verifier.verify(client, phrase, take).accepted for take in takes[count:]), len(takes[count:])],
                ]
            )
    for name, pairs in counts.items():
        yield name, *(f"{count} of {total}" if total else "" for count, total in pairs)


def measure_other_speech(data: Path, digits: sl.Corpus) -> Rows:
    yield "the recording also holds", *RATE_COLUMNS
    verifier = sl.Verifier.enroll(digits.select(speakers=digits.speakers[:12], takes=ENROLMENT))
    tests = digits.select(speakers=digits.speakers[:24], takes=slice(4, 6))
    talkers, rng = digits.select(speakers=digits.speakers[24:]).recordings, np.random.default_rng(0)

    def append_speech(take: sl.Recording, decibels: int) -> sl.Recording:
        extra = talkers[rng.integers(len(talkers))] if decibels else digits.takes(take.speaker, take.phrase)[7]
        phrase, other = take.read().samples, extra.read().samples
        parts = [phrase, other * phrase.std() / other.std() * 10 ** (-decibels / 20)][:: rng.choice([-1, 1])]
        return replace(take, read=partial(sl.Audio, np.concatenate(parts), 16_000))

    for decibels in (10, 20, 0):
        longer = replace(tests, recordings=tuple(append_speech(take, decibels) for take in tests.recordings))
        name = f"another talker, {decibels} dB lower" if decibels else "the phrase a second time"
        yield name, *format_decisions(score_tests(verifier, longer))


def convolve_samples(response: np.ndarray, samples: np.ndarray, rate: int) -> np.ndarray:
    return scipy.signal.fftconvolve(samples, response)


def score_tests(verifier: sl.Verifier, tests: sl.Corpus) -> pd.DataFrame:
    """Score clients under their own name, as the right phrase and as the next one, and impostors under every name."""
    next_phrases = dict(zip(verifier.phrases, np.roll(verifier.phrases, 1).tolist(), strict=True))
    takes = [replace(take, columns={"spoken": take.phrase}) for take in tests.recordings]
    takes += [replace(take, phrase=next_phrases[take.phrase]) for take in takes if take.speaker in verifier.speakers]
    trials = verifier.score(replace(tests, recordings=tuple(takes))).trials()
    return trials[(trials["claim"] == trials["speaker"]) | ~trials["speaker"].isin(verifier.speakers)]


TABLES = {
    "small": measure_small_groups,
    "rooms": measure_rooms,
    "conditions": measure_shared_conditions,
    "backgrounds": measure_backgrounds,
    "screening": measure_screening,
    "other-speech": measure_other_speech,
}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
def main(data: Path, tables: tuple[str, ...]) -> None:
    digits = sl.load_corpus(data / "asc-digits.csv", phrases=WORDS)
    for name in tables or TABLES:
        rows = TABLES[name](data, digits)
        print_table(next(rows), rows)


main()
