"""Error rates of the phrase check alone: `python -m benchmarks.phrase_check DATA [TABLE...]`.

DATA is a directory with `asc-digits.csv`, `asc-commands.csv`, `asc/`, `fsdd/`, `speech-commands/`, `telephone/` and
`rooms/`. Every trial is a client under their own name. A cell gives the per cent of wrong decisions with the phrase
enrolled alone, then with the corpus's other phrases as competitors, then the number of trials.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
import scipy.signal

import speakerlab as sl
from benchmarks.timing import print_table
from speakerlab.corpus.joining import join_digits
from speakerlab.corpus.recordings import DIGIT_WORDS, Corpus
from speakerlab.corpus.takes import Recording
from speakerlab.models.streams import compute_log_spectrogram
from speakerlab.verifier.phrase_check import PROMPT_MARGIN, PhraseBackend, align_words, train_phrase_backend

PINS = ("2580", "1479", "3061", "9352")
RIGHT_KINDS, WRONG_KINDS = ("right phrase", "in a room", "in noise"), ("other word", "wrong digit", "swapped digits")
CLIENT_COUNT = 18


class Client(NamedTuple):
    """The spectrograms of one speaker and phrase: enrolment `takes`, and `tests` by kind of trial."""

    takes: list[np.ndarray]
    tests: dict[str, list[np.ndarray]]


type Clients = dict[str, list[Client]]  # by phrase
type Group = dict[str, tuple[list[list[np.ndarray]], list[Client]]]  # each phrase's background and clients


def read_spectrograms(recordings: Iterable[Recording]) -> list[np.ndarray]:
    return [compute_spectrogram(recording.read()) for recording in recordings]


def compute_spectrogram(audio: sl.Audio) -> np.ndarray:
    return compute_log_spectrogram(audio.declip_and_resample(audio.rate))


def degrade_takes(data: Path, corpus: Corpus, speaker: str, phrase: str) -> dict[str, list[np.ndarray]]:
    """Return one test take in each room, and one in each recorded noise at 5 dB SNR."""
    own = corpus.select(speakers=[speaker], phrases=[phrase])
    rooms = [partial(convolve_response, room.samples) for room in read_directory(data / "rooms")]
    reverberant = [own.transformed(room).recordings[4 + index] for index, room in enumerate(rooms)]
    noises = read_directory(data / "asc/background_noise")
    noisy = [sl.with_noise(own, 5, noise=noise).recordings[7 + index] for index, noise in enumerate(noises)]
    return {"in a room": read_spectrograms(reverberant), "in noise": read_spectrograms(noisy)}


@cache
def read_directory(directory: Path) -> list[sl.Audio]:
    return [sl.read_audio(path) for path in sorted(directory.glob("*.flac"))]


def convolve_response(response: np.ndarray, samples: np.ndarray, rate: int) -> np.ndarray:
    return scipy.signal.fftconvolve(samples, response)


def load_words(corpus: Corpus, data: Path | None = None) -> Clients:
    """Return clients who enrol four takes and say every word. With `data`, they also speak in rooms and noise."""
    speakers = corpus.speakers[:CLIENT_COUNT]
    takes = {(s, p): read_spectrograms(corpus.takes(s, p)) for s in speakers for p in corpus.phrases}
    clients = defaultdict(list)
    for index, ((speaker, phrase), own) in enumerate(takes.items()):
        others = [takes[speaker, other][4 + index % 5] for other in corpus.phrases if other != phrase]
        degraded = degrade_takes(data, corpus, speaker, phrase) if data else {}
        clients[phrase].append(Client(own[:4], {"right phrase": own[4:], "other word": others} | degraded))
    return clients


def load_pins(digits: Corpus, data: Path | None = None) -> Clients:
    """Return clients who enrol joined `PINS`, and also say them with a random digit replaced or two swapped."""
    random, clients = np.random.default_rng(0), defaultdict(list)
    for speaker in digits.speakers[:CLIENT_COUNT]:
        for pin in PINS:
            join = partial(join_digits, digits.select(speakers=[speaker]), 4)
            own = read_spectrograms(join([pin]).recordings)
            tests = {"right phrase": own[4:], "wrong digit": [], "swapped digits": []}
            for take in range(4, len(own), 2):
                replaced, swapped, (i, j) = list(pin), list(pin), random.choice(4, 2, replace=False)
                replaced[i], swapped[i], swapped[j] = str((int(pin[i]) + random.integers(1, 10)) % 10), pin[j], pin[i]
                for kind, spoken in (("wrong digit", replaced), ("swapped digits", swapped)):
                    tests[kind] += read_spectrograms([join(["".join(spoken)]).recordings[take]])
            degraded = degrade_takes(data, join([pin]), speaker, pin) if data else {}
            clients[pin].append(Client(own[:4], tests | degraded))
    return clients


def load_lists(directory: Path) -> Group:
    """Return the background and the clients of a benchmark under the listed protocol."""
    enrolment, background, trials = (pd.read_csv(directory / f"{n}.csv") for n in ("enrol", "background", "trials"))

    def read_rows(rows: pd.DataFrame) -> list[np.ndarray]:
        return [compute_spectrogram(sl.read_audio(directory / path)) for path in rows["path"].unique()]

    group: Group = {
        str(phrase): ([read_rows(takes) for _, takes in rows.groupby("speaker")], [])
        for phrase, rows in background.groupby("phrase")
    }
    for (phrase, speaker), takes in enrolment.groupby(["phrase", "speaker"]):
        own = trials[trials["speaker"] == speaker]
        right = own[(own["spoken"] == phrase) & (own["claim"] == speaker)]
        tests = {"right phrase": read_rows(right), "other word": read_rows(own[own["spoken"] != phrase])}
        group[str(phrase)][1].append(Client(read_rows(takes), tests))
    return group


def split_groups(clients: Clients, size: int, take_count: int = 4) -> list[Group]:
    """Return groups of `size` clients without a background, who each enrol `take_count` takes."""
    groups: dict[int, Group] = defaultdict(dict)
    for phrase, everyone in clients.items():
        for start in range(0, len(everyone), size):
            members = [Client(client.takes[:take_count], client.tests) for client in everyone[start : start + size]]
            groups[start][phrase] = [member.takes for member in members], members
    return list(groups.values())


def load_cases(data: Path) -> Iterator[tuple[str, list[Group]]]:
    digits, fsdd = sl.load_corpus(data / "asc-digits.csv"), sl.load_corpus(data / "fsdd")
    loaders = {
        "ASC digits": lambda: load_words(digits, data),
        "ASC commands": lambda: load_words(sl.load_corpus(data / "asc-commands.csv")),
        "FSDD": lambda: load_words(fsdd),
        "ASC PINs": lambda: load_pins(digits, data),
        "FSDD PINs": lambda: load_pins(fsdd),
        "demo (synthetic speech)": lambda: load_words(sl.load_corpus("demo")),
    }
    for name, load_clients in loaders.items():
        clients = load_clients()
        yield name, split_groups(clients, CLIENT_COUNT)
        yield f"{name}, three speakers", split_groups(clients, 3)
        yield f"{name}, one speaker", split_groups(clients, 1)
        yield f"{name}, one speaker, one take", split_groups(clients, 1, 1)
    for name in ("speech-commands", "telephone/one-call", "telephone/two-calls"):
        group = load_lists(data / name)
        yield name, [group]
        yield f"{name}, one speaker", split_groups({phrase: members for phrase, (_, members) in group.items()}, 1)


def score_groups(groups: Sequence[Group]) -> dict[str, np.ndarray]:
    """Return the (2, trials) phrase scores of each kind of trial, without and with competitors."""
    scores = defaultdict(list)
    for group in groups:
        backends = {phrase: train_phrase_backend(background) for phrase, (background, _) in group.items()}
        for phrase, backend in backends.items():
            competitors = [other for other in backends.values() if other is not backend]
            for client in group[phrase][1]:
                model = backend.enrol(client.takes)
                for kind, tests in client.tests.items():
                    scores[kind].append([backend.score([model] * len(tests), tests, c) for c in ([], competitors)])
    return {kind: np.hstack(parts) for kind, parts in scores.items()}


def format_errors(scores: dict[str, np.ndarray]) -> list[str]:
    errors = {kind: (values >= 0) == (kind in WRONG_KINDS) for kind, values in scores.items()}
    cells = {k: " / ".join(f"{100 * row.mean():.1f}" for row in e) + f" of {e.shape[1]:,}" for k, e in errors.items()}
    return [cells.get(kind, "") for kind in RIGHT_KINDS + WRONG_KINDS]


def measure_phrases(data: Path) -> Iterator[tuple[str, ...]]:
    for name, groups in load_cases(data):
        yield name, *format_errors(score_groups(groups))


def score_prompts(words: Clients, pins: Clients) -> dict[str, np.ndarray]:
    """Return the (2, trials, 4) scores of each word of the PINs as prompts, for clients who enrolled single digits."""
    clients = [words.get(str(digit)) or words[word] for digit, word in enumerate(DIGIT_WORDS)]
    backends = [train_phrase_backend([client.takes for client in everyone]) for everyone in clients]

    def score_word(digit: int, speaker: int, spectrogram: np.ndarray) -> list[float]:
        competitors: list[PhraseBackend] = backends[:digit] + backends[digit + 1 :]
        return [backends[digit].score([models[digit][speaker]], [spectrogram], c)[0] for c in ([], competitors)]

    models = [[b.enrol(client.takes) for client in everyone] for b, everyone in zip(backends, clients, strict=True)]
    scores = defaultdict(list)
    for pin, everyone in pins.items():
        for speaker, client in enumerate(everyone):
            for kind, tests in client.tests.items():
                for test in tests:
                    spans = zip(pin, align_words([backends[int(digit)] for digit in pin], test), strict=True)
                    scores[kind].append([score_word(int(d), speaker, test[start:stop]) for d, (start, stop) in spans])
    return {kind: np.transpose(values, (2, 0, 1)) for kind, values in scores.items()}


def measure_prompts(data: Path) -> Iterator[tuple[str, ...]]:
    for name, path, conditions in (("ASC prompts", "asc-digits.csv", data), ("FSDD prompts", "fsdd", None)):
        digits = sl.load_corpus(data / path)
        scores = score_prompts(load_words(digits), load_pins(digits, conditions))
        yield name, *format_errors({kind: values.min(axis=2) + PROMPT_MARGIN for kind, values in scores.items()})


TABLES = {"phrases": measure_phrases, "prompts": measure_prompts}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
def main(data: Path, tables: tuple[str, ...]) -> None:
    header = ["corpus", *(f"{kind}: rejected" for kind in RIGHT_KINDS), *(f"{kind}: passed" for kind in WRONG_KINDS)]
    for name in tables or TABLES:
        print_table(header, TABLES[name](data))


if __name__ == "__main__":
    main()
