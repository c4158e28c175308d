"""Large jobs on synthetic words: each command at 10 and 1,000 speakers, and a million listed trials."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import speakerlab as sl
from benchmarks.timing import format_duration, time_command, time_function
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.support.tables import write_table

HEADER = ("job", "measured")
_SPEAKER_COUNTS, _BACKGROUND_SIZE = (10, 1000), 40
_WORDS, _OWN_PHRASE = ["2", "5", "8", "0"], "7"


def generate_rows(directory: Path) -> Iterator[tuple[str, object]]:
    for speaker_count in _SPEAKER_COUNTS:
        for job, cost in time_commands(directory / f"scale-{speaker_count}", speaker_count):
            yield f"{speaker_count:,} speakers: {job}", cost
    yield from _time_trial_list(directory / "scale-list")
    experiment = sl.run_experiment(synthetic_corpus(800, ["25"], 5), "hmm-cohort", protocol="closed")

    def select_members() -> object:  # on a copy of the matrix without the cached order
        return sl.Cohort(selection="covering").members_of(replace(experiment.folds[0].matrix, _cache={}))

    yield "covering cohorts for 800 speakers", format_duration(time_function(select_members, 1))


def time_commands(directory: Path, speaker_count: int) -> Iterator[tuple[str, object]]:
    """Time the commands with `speaker_count` clients. For `compare`, those speakers are the background."""
    corpus = synthetic_corpus(speaker_count + _BACKGROUND_SIZE, [*_WORDS, _OWN_PHRASE], 5)
    clients, others, voices = corpus.speakers[:speaker_count], corpus.speakers[speaker_count:], directory / "all.voices"

    def write_takes(name: str, speakers: tuple[str, ...], phrases: list[str], takes: slice = slice(4)) -> Path:
        return sl.write_corpus(corpus.select(speakers=speakers, phrases=phrases, takes=takes), directory / name)

    enrolment, background = write_takes("clients", clients, _WORDS), write_takes("background", others, _WORDS)
    own_phrase = write_takes("own-phrase", clients, [_OWN_PHRASE])
    claims = write_takes("claims", clients[:1], [_WORDS[0], _OWN_PHRASE], slice(4, 5)) / clients[0]
    prompt = sl.write_corpus(synthetic_corpus(1, ["".join(_WORDS)], 1), directory / "prompt")
    enrol = partial(time_command, "enroll", "--background", background, "--out", voices)
    run_command = partial(time_command, repeats=3)

    yield f"`enroll` {len(_WORDS)} words, with a background of {_BACKGROUND_SIZE}", enrol(enrolment)
    yield "`verify`", run_command("verify", voices, clients[0], _WORDS[0], claims / _WORDS[0] / "5.wav")
    yield "`verify` a prompt", run_command("verify", voices, clients[0], " ".join(_WORDS), min(prompt.rglob("*.wav")))
    yield "`identify`", run_command("identify", voices, _WORDS[0], claims / _WORDS[0] / "5.wav")
    yield "`enroll` a phrase that the background lacks", enrol(own_phrase)
    yield "`verify` that phrase", run_command("verify", voices, clients[0], _OWN_PHRASE, claims / _OWN_PHRASE / "5.wav")
    pair = sorted((background / others[0] / _WORDS[0]).iterdir())[:2]
    yield "`compare`, with these speakers as background", time_command("compare", *pair, "--background", own_phrase)


def _time_trial_list(directory: Path, client_count: int = 100) -> Iterator[tuple[str, object]]:
    corpus = synthetic_corpus(client_count + _BACKGROUND_SIZE, _WORDS, 29)
    clients, others = corpus.speakers[:client_count], corpus.speakers[client_count:]
    enrolment = sl.write_corpus(corpus.select(speakers=clients, takes=slice(4)), directory / "clients")
    background = sl.write_corpus(corpus.select(speakers=others, takes=slice(4)), directory / "background")
    tests = corpus.select(speakers=clients, takes=slice(4, None))
    sl.write_corpus(tests, directory / "tests")
    voices, trial_list, file_count = directory / "all.voices", directory / "trials.csv", len(tests.recordings)
    trials = ((claim, take.phrase, f"tests/{take.path}.wav") for claim in clients for take in tests.recordings)
    write_table(trial_list, ("claim", "phrase", "path"), trials)
    cost = time_command("enroll", enrolment, "--background", background, "--out", voices)
    yield f"{client_count} speakers: `enroll` {len(_WORDS)} words, with a background of {_BACKGROUND_SIZE}", cost
    cost = time_command("score", voices, "--trials", trial_list, "--out", directory / "scores.csv")
    yield f"`score --trials`, {client_count * file_count:,} trials of {file_count:,} files", cost
