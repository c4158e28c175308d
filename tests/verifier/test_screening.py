from dataclasses import replace

import numpy as np
import pytest

import speakerlab as sl
from speakerlab.verifier.screening import find_outlier_takes


def enrol_group(digits, misfiled=()):
    """Enrol six speakers of one word, with the `misfiled` takes in place of the first speaker's first takes."""
    takes = digits.select(speakers=digits.speakers[:6], phrases=["eight"], takes=slice(4)).recordings[len(misfiled) :]
    misfiled = [replace(take, speaker=digits.speakers[0], phrase="eight") for take in misfiled]
    return sl.Verifier.enroll(replace(digits, recordings=(*takes, *misfiled)))


def count_other_clients_accepted(verifier, digits):
    tests = digits.select(speakers=digits.speakers[2:6], phrases=["eight"], takes=slice(4, None))
    return verifier.score(tests).trials().query("target")["accepted"].sum()


@pytest.fixture(scope="module")
def clean_verifier(digits):
    return enrol_group(digits)


def test_outlier_in_hand_worked_cosines():
    def find_outliers(cosine, others=None, matches_phrase=True, impostor_limit=0.3, trusted_count=0):
        cosines = np.array([[1, 0.5, 0.5, cosine], [0.5, 1, 0.5, cosine], [0.5, 0.5, 1, cosine], [*[cosine] * 3, 1]])
        return find_outlier_takes(cosines, others or {}, lambda *_: matches_phrase, impostor_limit, trusted_count)

    assert find_outliers(0.1) == {3: "does not sound like this speaker's other takes"}
    assert find_outliers(0.23) == find_outliers(0.1, trusted_count=4) == {}
    assert list(find_outliers(0.19)) == [3] and find_outliers(0.19, impostor_limit=0.15) == {}
    assert "more like 'bo'" in find_outliers(0.23, {"bo": np.array([0, 0, 0, 0.5])})[3]
    assert "the same words" in find_outliers(0.23, matches_phrase=False)[3]
    assert len(find_outlier_takes(np.eye(4), {}, lambda *_: False, 0.3)) == 1  # a majority stays


def test_added_takes_in_one_voice_are_judged_together():
    def find_outliers(*added_cosines):
        cosines = np.full((5, 5), 0.5) + np.eye(5) / 2
        cosines[:2, 2:], cosines[2:, :2] = added_cosines, np.c_[list(added_cosines)]
        return sorted(find_outlier_takes(cosines, {}, lambda *_: True, 0.3, 2))

    assert find_outliers(0.1, 0.1, 0.25) == [2, 3, 4]
    assert find_outliers(0.2, 0.28, 0.28) == []


@pytest.mark.parametrize(("speaker_index", "word"), [(1, "eight"), (10, "eight"), (0, "one")])
def test_misfiled_take_is_left_out_and_affects_no_other_client(digits, clean_verifier, speaker_index, word):
    misfiled, *attempts = digits.takes(digits.speakers[speaker_index], word)[4:]
    verifier = enrol_group(digits, [misfiled])
    assert [entry.path for entry in verifier.left_out] == [misfiled.path]
    assert not any(verifier.verify(digits.speakers[0], "eight", take) for take in attempts)
    assert (
        count_other_clients_accepted(verifier, digits) >= count_other_clients_accepted(clean_verifier, digits) - 1 >= 20
    )


def test_take_that_scores_near_the_threshold_is_kept_and_affects_no_other_client(digits, clean_verifier):
    similar_voice = digits.takes(digits.speakers[9], "eight")[4]
    decision = clean_verifier.verify(digits.speakers[0], "eight", similar_voice)
    assert decision.score > 0.9 * decision.threshold  # as a client's take from another day does
    verifier = enrol_group(digits, [similar_voice])
    assert not verifier.left_out
    assert count_other_clients_accepted(verifier, digits) >= count_other_clients_accepted(clean_verifier, digits) - 1


def test_first_speaker_of_a_phrase_is_screened_when_the_others_are_added(digits, clean_verifier):
    verifier, first = replace(clean_verifier), digits.speakers[0]
    misfiled, *attempts = digits.takes(digits.speakers[10], "one")[4:]
    verifier.add(replace(digits, recordings=(*digits.takes(first, "one")[:3], replace(misfiled, speaker=first))))
    left_out = verifier.left_out
    verifier.add(digits.select(speakers=digits.speakers[1:6], phrases=["one"], takes=slice(4)))
    assert [entry.recording.speaker for entry in left_out + verifier.left_out] == [first]
    assert not any(verifier.verify(first, "one", take) for take in attempts)
    assert verifier.verify(first, "one", digits.takes(first, "one")[4])


@pytest.mark.parametrize(("competitors", "max_accepted"), [(["zero"], 9), (["four", "nine"], 1)])
def test_rhyming_words_are_rejected_more_often_if_they_are_enrolled(digits, competitors, max_accepted):
    words = digits.select(speakers=digits.speakers[:6])
    verifier = sl.Verifier.enroll(words.select(phrases=["seven", *competitors], takes=slice(4)))
    others = words.select(phrases=["four", "nine"], takes=slice(4, 7)).recordings
    assert sum(verifier.verify(take.speaker, "seven", take).accepted for take in others) <= max_accepted


def test_similar_word_is_left_out(digits):
    detected_count = 0
    for first in range(5):
        group = digits.speakers[first::5]
        misfiled = replace(digits.takes(group[0], "six")[5], phrase="seven")
        takes = digits.select(speakers=group, phrases=["seven"], takes=slice(4)).recordings[1:]
        verifier = sl.Verifier.enroll(replace(digits, recordings=(*takes, misfiled)))
        detected_count += [entry.path for entry in verifier.left_out] == [misfiled.path]
    assert detected_count >= 4


@pytest.mark.parametrize(("first", "word", "is_shared"), [(8, "six", True), (20, "four", False)])
def test_shared_voice_is_detected_among_similar_and_dissimilar_voices(digits, first, word, is_shared):
    group = digits.speakers[first : first + 6]
    takes = list(digits.select(speakers=group, phrases=[word], takes=slice(4)).recordings)
    if is_shared:
        takes[:4] = [replace(take, speaker=group[0]) for take in digits.takes(group[1], word)[4:8]]
    assert len(sl.Verifier.enroll(replace(digits, recordings=tuple(takes))).notes) == is_shared


def test_one_person_under_two_names_is_reported_and_affects_no_other_client(digits, clean_verifier):
    verifier = enrol_group(digits, digits.takes(digits.speakers[1], "eight")[4:8])
    assert f"{digits.speakers[0]!r} and {digits.speakers[1]!r}" in verifier.notes[0]
    assert not clean_verifier.notes and not clean_verifier.left_out
    assert count_other_clients_accepted(verifier, digits) >= count_other_clients_accepted(clean_verifier, digits) - 1


@pytest.mark.parametrize(("speaker_index", "word", "gain"), [(20, "one", 0.3), (20, "eight", 0.3), (None, "eight", 1)])
def test_phrase_is_located_beside_other_speech(digits, clean_verifier, speaker_index, word, gain):
    accepted = []
    for order, speaker in zip([1, -1] * 3, clean_verifier.speakers, strict=True):
        phrase = digits.takes(speaker, "eight")[4].read().samples
        other = digits.takes(digits.speakers[speaker_index] if speaker_index else speaker, word)[5].read().samples
        audio = sl.Audio(np.concatenate([phrase, gain * other * phrase.std() / other.std()][::order]), 16_000)
        accepted.append([claim for claim in clean_verifier.speakers if clean_verifier.verify(claim, "eight", audio)])
    assert accepted == [[speaker] for speaker in clean_verifier.speakers]
