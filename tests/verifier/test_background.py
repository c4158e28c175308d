from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.systems import hmm_cohort

CORPUS = synthetic_corpus(14, ["25", "94"], 5)
PHRASE = CORPUS.select(phrases=["25"])
BACKGROUND = PHRASE.select(speakers=CORPUS.speakers[3:], takes=slice(1))
TESTS = PHRASE.select(speakers=CORPUS.speakers[:3], takes=slice(4, None))


class MeanFrame(sl.System):
    def enrol(self, takes):
        means = np.array([np.vstack(speaker_takes).mean(axis=0) for speaker_takes in takes])
        return means - means.mean(axis=0)

    def score(self, models, tests):
        return np.array([(models * test.mean(axis=0)).sum(axis=1) for test in tests]).T


def select_clients(*names):
    return PHRASE.select(speakers=names, takes=slice(3))


def enrol_clients(corpus, system="default", background=BACKGROUND):
    return sl.Verifier.enroll(corpus, system, background=background, false_accept_rate=0.05)


@pytest.fixture(scope="module")
def single_client():
    return enrol_clients(select_clients("s02"))


@pytest.mark.parametrize(
    "system",
    ["default", "gmm-ubm", "dtw-weighted", sl.make_system("hmm-cohort", selection="covering"), MeanFrame()],
    ids=["default", "gmm-ubm", "dtw-weighted", "covering", "own"],
)
def test_decisions_do_not_depend_on_the_other_clients(system, tmp_path):
    def verify_tests(verifier):
        return [verifier.verify("s02", "25", take) for take in TESTS.recordings]

    first, together = (
        enrol_clients(select_clients("s02"), system),
        enrol_clients(select_clients("s01", "s02", "s03"), system),
    )
    expected = verify_tests(first)
    assert verify_tests(together) == expected
    if not isinstance(system, MeanFrame):
        first.save(tmp_path / "v")
        first = sl.Verifier.load(tmp_path / "v")
    first.add(select_clients("s01", "s03"))
    assert verify_tests(first) == expected
    assert first.score(TESTS).trials().equals(together.score(TESTS).trials())


def test_one_person_enrols_alone_against_single_takes(single_client):
    assert [bool(single_client.verify("s02", "25", take)) for take in TESTS.recordings] == [False, True, False]
    assert single_client.speakers == ("s02",)
    with pytest.raises(sl.SpeakerlabError, match="unknown speaker 's05'"):
        single_client.verify("s05", "25", TESTS.recordings[0])


def test_a_background_of_six_speakers_keeps_the_false_accept_rate(real_speech):
    digits, rng, tables = sl.load_corpus(real_speech / "asc-digits.csv", check=False), np.random.default_rng(0), []
    for phrase in digits.phrases[:6]:
        names, part = rng.permutation(digits.speakers).tolist(), digits.select(phrases=[phrase])
        clients, background = (part.select(speakers=group, takes=slice(4)) for group in (names[6:14], names[:6]))
        verifier = sl.Verifier.enroll(clients, background=background)
        tables.append(verifier.score(part.select(speakers=names[6:], takes=slice(4, 6))).trials())
    accepted = pd.concat(tables).groupby("target")["accepted"].mean()
    assert accepted[False] < 0.016 and accepted[True] > 0.9


def test_single_takes_in_the_background_keep_the_false_accept_rate(real_speech):
    """Models of one take give impostors lower scores than the clients' models do. Uncorrected, a fifth of them pass."""
    digits = sl.load_corpus(real_speech / "asc-digits.csv", check=False)
    background, names = digits.select(speakers=digits.speakers[:18], takes=slice(1)), digits.speakers[18:]
    verifier = sl.Verifier.enroll(digits.select(speakers=names, takes=slice(4)), background=background)
    trials = verifier.score(digits.select(speakers=names, takes=slice(4, 7))).trials()
    accepted = trials.groupby("target")["accepted"].mean()
    assert accepted[False] < 0.04 and accepted[True] > 0.8


def test_a_narrow_band_client_changes_nothing_for_the_others(single_client):
    caller = select_clients("s01").transformed(lambda samples, rate: sl.Audio(samples, rate).resample(8000))
    both = enrol_clients(replace(caller, recordings=caller.recordings + select_clients("s02").recordings))
    assert both.verify("s02", "25", TESTS.recordings[1]) == single_client.verify("s02", "25", TESTS.recordings[1])
    client, impostor = (both.verify("s01", "25", take) for take in TESTS.recordings[:2])
    assert client.score > impostor.score and not client.is_narrowed


def test_speaker_or_audio_in_the_background_is_refused(single_client):
    copied = replace(BACKGROUND, recordings=(replace(BACKGROUND.recordings[0], speaker="new", path="copy.wav"),))
    for corpus, message in (
        (select_clients("s05"), "'s05' is both a client and in the background"),
        (copied, "copy.wav is the same sound as a take of 's04'"),
    ):
        with pytest.raises(sl.SpeakerlabError, match=message):
            single_client.add(corpus)
    assert single_client.speakers == ("s02",)


def test_system_without_a_phrase_independent_backend_needs_the_phrase_in_the_background():
    with pytest.raises(sl.SpeakerlabError, match="needs a background that says '94'"):
        enrol_clients(CORPUS.select(speakers=["s01"], phrases=["94"]), "dtw")


def test_saved_covering_cohort_scores_only_its_members(tmp_path, monkeypatch):
    system = sl.make_system("hmm-cohort", selection="covering", cohort_size=2, mixtures=2)
    sl.Verifier.enroll(PHRASE.select(speakers=CORPUS.speakers[:8], takes=slice(4)), system).save(tmp_path / "v")
    verifier, sizes, bank = sl.Verifier.load(tmp_path / "v"), [], hmm_cohort.HmmBank
    expected = verifier.score(TESTS).trials().query("target")["score"].tolist()
    monkeypatch.setattr(hmm_cohort, "HmmBank", lambda models: sizes.append(len(models)) or bank(models))
    assert [round(verifier.verify(take.speaker, "25", take).score, 7) for take in TESTS.recordings] == expected
    assert (sizes, verifier.system.cohort.selection) == ([3, 3, 3], "covering")
