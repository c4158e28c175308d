"""Own passphrases, pairs, prompts and identification on real speech: `python -m benchmarks.jobs DATA [TABLE...]`.

DATA is a directory with `asc-digits.csv`, `asc-commands.csv` and `fsdd/`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import click
import numpy as np
import pandas as pd

import speakerlab as sl
from benchmarks.rates import format_decisions, format_eer, format_rate
from benchmarks.timing import print_table

type Rows = Iterator[tuple[str, ...]]

ENROLMENT, TESTS = slice(4), slice(4, None)
RATE_COLUMNS = "EER", "clients rejected", "impostors accepted"


def measure_own_phrases(data: Path, digits: sl.Corpus) -> Rows:
    """Half of the speakers enrol the commands. Every impostor says the client's word."""
    yield "backend", *RATE_COLUMNS
    commands, fsdd = sl.load_corpus(data / "asc-commands.csv"), sl.load_corpus(data / "fsdd")
    words = commands.phrases[::2]
    for name, source in {"matched": commands, "other words": digits, "FSDD: English, 8 kHz": fsdd}.items():
        tables = []
        for half in (0, 1):
            clients = commands.select(speakers=commands.speakers[half::2], phrases=words)
            others = None if source is fsdd else commands.speakers[1 - half :: 2]
            background = source.select(speakers=others, takes=ENROLMENT)
            verifier = sl.Verifier.enroll(clients.select(takes=ENROLMENT), background=background)
            tables.append(verifier.score(clients.select(takes=TESTS)).trials())
        yield name, *format_rates(pd.concat(tables))
    for label in ("", "password"):
        tables, named_count = [], 0
        for fold in range(3):
            phrases = dict(zip(commands.speakers[fold::3], commands.phrases, strict=True))
            takes = [take for speaker, word in phrases.items() for take in commands.takes(speaker, word)[ENROLMENT]]
            verifier = sl.Verifier.enroll(relabel_phrases(replace(commands, recordings=tuple(takes)), label))
            named_count += len(verifier.registry.store.own_words)
            tests = commands.select(takes=TESTS)
            trials = verifier.score(relabel_phrases(tests, label)).trials()
            is_unseen = trials["target"] | ~trials["speaker"].isin(phrases)
            spoken = trials["path"].map({take.path: take.phrase for take in tests.recordings})
            tables.append(trials[is_unseen & (spoken == trials["claim"].map(phrases))])
        scope = f"one label ({named_count} of 30 named)" if label else "own labels"
        yield f"classes of ten, no background, {scope}", *format_rates(pd.concat(tables))


def measure_pairs(data: Path, digits: sl.Corpus) -> Rows:
    yield "pairs of recordings", *RATE_COLUMNS, "Cllr"
    commands, rng, rows = sl.load_corpus(data / "asc-commands.csv"), np.random.default_rng(0), []
    background = digits.select(speakers=digits.speakers[::2], phrases=digits.phrases[:3], takes=slice(3))
    for index in range(100):
        first, second = rng.choice(commands.speakers[1::2], 2, replace=False).tolist()
        phrase, second = commands.phrases[index // 10], first if index % 2 else second
        a, b = commands.takes(first, phrase)[rng.integers(5)], commands.takes(second, phrase)[rng.integers(5, 10)]
        result = sl.compare_recordings(a, b, background=background)
        rows.append((first, second, phrase, first == second, result.score, result.accepted, result.llr))
    trials = pd.DataFrame(rows, columns=["claim", "speaker", "phrase", "target", "score", "accepted", "llr"])
    cllr = np.logaddexp(0, np.where(trials["target"], -1, 1) * trials["llr"]).mean() / np.log(2)
    yield "100 pairs, background of other words", *format_rates(trials), f"{cllr:.2f}"


def measure_prompts(data: Path, digits: sl.Corpus) -> Rows:
    """Also report the correlation that `WORD_CORRELATION` stands for."""
    yield "claim", *RATE_COLUMNS, "one wrong digit accepted", "two swapped accepted"
    rng, word_tables, prompt_tables = np.random.default_rng(0), [], []
    for verifier in enrol_folds(digits):
        word_tables.append(select_unseen(verifier.score(digits.select(takes=TESTS)).trials(), verifier))
        takes = []
        for speaker in digits.speakers:
            for index in range(4, 10):
                *prompt, other = rng.permutation(digits.phrases)[:5].tolist()
                wrong, swapped, (i, j) = list(prompt), list(prompt), rng.choice(4, 2, replace=False)
                wrong[i], swapped[i], swapped[j] = other, prompt[j], prompt[i]
                sequences = (
                    {"right": prompt} | {"wrong": wrong, "swapped": swapped}
                    if speaker in verifier.speakers
                    else {"right": prompt}
                )
                for kind, words in sequences.items():
                    read = partial(join_takes, [digits.takes(speaker, word)[index] for word in words])
                    path = f"{speaker}/{index}/{kind}"
                    takes.append(sl.Recording(speaker, " ".join(prompt), path, path, read, columns={"kind": kind}))
        prompt_tables.append(select_unseen(verifier.score(sl.Corpus("prompts", tuple(takes))).trials(), verifier))
    words, prompts = pd.concat(word_tables), pd.concat(prompt_tables, ignore_index=True)
    yield f"one digit (correlation {measure_correlation(words):.2f})", *format_rates(words), "", ""
    errors = (format_rate(prompts[prompts["kind"] == kind], prompts["accepted"]) for kind in ("wrong", "swapped"))
    yield "a prompt of four joined digits", *format_rates(prompts[prompts["kind"] == "right"]), *errors


def measure_identification(data: Path, digits: sl.Corpus) -> Rows:
    yield "enrolled", "rank-1 accuracy", "clients not named", "impostors named"
    words, rows = sl.load_corpus(data / "asc-commands.csv", phrases=["cancel", "forward", "open", "start"]), []
    for verifier in enrol_folds(words):
        for take in words.select(takes=TESTS).recordings:
            result = verifier.identify(take, take.phrase)
            rows.append((take.speaker, take.speaker in verifier.speakers, result.ranking[0].speaker, result.speaker))
    results = pd.DataFrame(rows, columns=["speaker", "is_client", "best", "answer"]).eval("claim = speaker")
    clients, impostors = results[results["is_client"]], results[~results["is_client"]]
    yield (
        "20 speakers",
        format_rate(clients, results["best"] == results["speaker"]),
        format_rate(clients, results["answer"] != results["speaker"]),
        format_rate(impostors, results["answer"].notna()),
    )


def measure_correlation(trials: pd.DataFrame) -> float:
    """Return the mean correlation between one impostor's scores for two words of one client."""
    impostors = trials[~trials["target"]].assign(
        take=lambda table: table.groupby(["claim", "speaker", "phrase"]).cumcount()
    )
    scores = impostors.pivot_table("score", ["claim", "speaker", "take"], "phrase")
    return float(np.mean([scores[a].corr(scores[b]) for a, b in combinations(scores.columns, 2)]))


def enrol_folds(corpus: sl.Corpus) -> Iterator[sl.Verifier]:
    for fold in range(3):
        clients = set(corpus.speakers) - set(corpus.speakers[fold::3])
        yield sl.Verifier.enroll(corpus.select(speakers=clients, takes=ENROLMENT))


def select_unseen(trials: pd.DataFrame, verifier: sl.Verifier) -> pd.DataFrame:
    """Return the trials of clients under their own names, and of impostors who are not enrolled."""
    return trials[(trials["claim"] == trials["speaker"]) | ~trials["speaker"].isin(verifier.speakers)]


def relabel_phrases(corpus: sl.Corpus, label: str) -> sl.Corpus:
    return replace(corpus, recordings=tuple(replace(take, phrase=label or take.phrase) for take in corpus.recordings))


def join_takes(takes: list[sl.Recording]) -> sl.Audio:
    return sl.Audio(np.concatenate([take.read().samples for take in takes]), 16_000)


def format_rates(trials: pd.DataFrame) -> tuple[str, ...]:
    return format_eer(trials), *format_decisions(trials)[:2]


TABLES = {
    "own": measure_own_phrases,
    "pairs": measure_pairs,
    "prompts": measure_prompts,
    "identify": measure_identification,
}


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.argument("tables", nargs=-1, type=click.Choice(list(TABLES)))
def main(data: Path, tables: tuple[str, ...]) -> None:
    digits = sl.load_corpus(data / "asc-digits.csv")
    for name in tables or TABLES:
        rows = TABLES[name](data, digits)
        print_table(next(rows), rows)


main()
