"""Own passphrases, pairs of recordings, prompts, identification and explanations."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus

WORDS = ["one", "four", "six", "eight", "nine"]


@pytest.fixture(scope="module")
def fsdd(real_speech):
    return sl.load_corpus(real_speech / "fsdd", check=False).select(takes=slice(6))


@pytest.fixture(scope="module")
def word_verifier(digits):
    return sl.Verifier.enroll(digits.select(speakers=digits.speakers[:10], phrases=WORDS, takes=slice(4)))


def join_takes(corpus, speaker, words, take_index):
    return sl.Audio(np.concatenate([corpus.takes(speaker, word)[take_index].read().samples for word in words]), 16_000)


def test_one_person_enrols_words_that_the_background_lacks(digits, fsdd, tmp_path):
    accepted = []
    for client, word in zip(digits.speakers[:2], WORDS, strict=False):
        sl.Verifier.enroll(digits.select(speakers=[client], phrases=[word], takes=slice(4)), background=fsdd).save(
            tmp_path / "v"
        )
        verifier = sl.Verifier.load(tmp_path / "v")
        assert "phrase-independent backend" in repr(verifier)
        trials = verifier.score(digits.select(phrases=[word], takes=slice(4, None))).trials()
        accepted.append(trials.groupby("target").accepted.mean())
    impostor_rate, client_rate = np.mean(accepted, axis=0)
    assert impostor_rate <= 0.04 and client_rate >= 0.5


@pytest.mark.parametrize("label", [None, "password"])
def test_class_with_own_words_enrols_without_a_background(digits, label):
    words = dict(zip(digits.speakers[:10], digits.phrases, strict=True))
    takes = [
        replace(take, phrase=label or word) for name, word in words.items() for take in digits.takes(name, word)[:4]
    ]
    verifier = sl.Verifier.enroll(replace(digits, recordings=tuple(takes)))
    assert ("say different words" in " ".join(verifier.notes)) == bool(label)
    clients, impostors = [], []
    for name, word in words.items():
        clients += [verifier.verify(name, label or word, take).accepted for take in digits.takes(name, word)[4:8]]
        impostors += [
            verifier.verify(name, label or word, digits.takes(other, word)[4]).accepted
            for other in digits.speakers[10:]
        ]
    assert np.mean(clients) >= 0.75 and np.mean(impostors) <= 0.03


@pytest.mark.parametrize("first_speaker", [0, 1, 2])
def test_similar_words_under_one_label_are_named(digits, first_speaker):
    pairs = zip(digits.speakers[first_speaker::3], digits.phrases, strict=True)
    takes = [replace(take, phrase="password") for speaker, word in pairs for take in digits.takes(speaker, word)[:4]]
    assert "under that phrase label (10)" in sl.Verifier.enroll(replace(digits, recordings=tuple(takes))).notes[0]


def test_one_speaker_with_other_words_is_named(corpus, enrolment):
    other_words = [replace(take, phrase="258") for take in corpus.takes("s09", "947")[:4]]
    verifier = sl.Verifier.enroll(replace(enrolment, recordings=(*enrolment.recordings, *other_words)))
    assert verifier.notes == [
        "Speakers who seem to say different words from the others under that phrase label (1): 's09' in '258'."
    ]
    assert "phrase-independent backend for 1" in repr(verifier)
    assert verifier.verify("s09", "258", corpus.takes("s09", "947")[4])
    assert not verifier.verify("s09", "258", corpus.takes("s09", "258")[4])


def test_a_variant_of_the_word_does_not_cost_six_speakers_their_threshold(digits):
    group = digits.select(speakers=digits.speakers[:6], phrases=["two"])
    verifier = sl.Verifier.enroll(group.select(takes=slice(4)))
    assert "under that phrase label (1)" in verifier.notes[0] and not verifier.shortages
    assert all(verifier.verify(speaker, "two", group.takes(speaker, "two")[5]) for speaker in group.speakers)


def test_impostors_who_know_the_other_word_of_one_of_six_speakers_are_rejected(digits):
    client, *others = digits.speakers[6:12]
    takes = digits.select(speakers=others, phrases=["nine"], takes=slice(4)).recordings
    takes += tuple(replace(take, phrase="nine") for take in digits.takes(client, "four")[:4])
    verifier = sl.Verifier.enroll(replace(digits, recordings=takes))
    assert (
        sum(bool(verifier.verify(client, "nine", digits.takes(name, "four")[5])) for name in digits.speakers[12:]) <= 1
    )


def test_comparison_errors_name_the_cause(corpus, take):
    with pytest.raises(sl.SpeakerlabError, match=r"^missing\.wav: cannot be read"):
        sl.compare_recordings(take, "missing.wav", background=corpus)
    with pytest.raises(sl.SpeakerlabError, match="no phrase-independent backend"):
        sl.compare_recordings(take, take, background=corpus, system="dtw")
    with pytest.raises(sl.SpeakerlabError, match=r"Audio\(samples, rate\)"):
        sl.compare_recordings(take, take.read().samples, background=corpus)
    with pytest.raises(sl.SpeakerlabError, match=r"^the background has too few"):
        sl.compare_recordings(take, corpus.takes("s07", "258")[5], background=corpus.select(speakers=["s01", "s02"]))


def test_comparison_is_symmetric_and_bounded(digits):
    background = digits.select(speakers=digits.speakers[10:22], phrases=["two", "seven"], takes=slice(3))
    first, second, other = (*digits.takes(digits.speakers[0], "four")[:2], digits.takes(digits.speakers[5], "four")[0])
    same, different = (sl.compare_recordings(first, each, background=background) for each in (second, other))
    assert same == sl.compare_recordings(second, first, background=background)
    assert same.accepted and different.reason == "voice"
    assert -np.log(1000) < different.llr < 0 < same.llr < np.log(1000)  # the background gives under 1,000 trials
    assert "not forensic evidence" in str(same)
    with pytest.raises(sl.SpeakerlabError, match="copies of one recording"):
        sl.compare_recordings(first, first, background=background)
    with pytest.raises(sl.SpeakerlabError, match="in the background"):
        sl.compare_recordings(first, background.recordings[0], background=background)


def test_prompt_accepts_the_client_with_the_right_words_only(digits, word_verifier):
    prompt, results = ["six", "one", "nine", "four"], []
    for speaker, impostor in zip(word_verifier.speakers, digits.speakers[10:], strict=False):
        spoken = [
            (speaker, prompt),
            (impostor, prompt),
            (speaker, ["six", "eight", "nine", "four"]),
            (speaker, ["one", "six", "nine", "four"]),
        ]
        results.append(
            [word_verifier.verify(speaker, " ".join(prompt), join_takes(digits, *each, 5)).accepted for each in spoken]
        )
    client_count, *error_counts = np.sum(results, axis=0)
    assert client_count >= 9 and sum(error_counts) <= 1


@pytest.mark.parametrize("prompt", ["six one nine", "one nine four", "six nine four"])
def test_prompt_rejects_a_recording_with_one_more_word(digits, word_verifier, prompt):
    decisions = [
        word_verifier.verify(speaker, prompt, join_takes(digits, speaker, ["six", "one", "nine", "four"], 5))
        for speaker in word_verifier.speakers
    ]
    assert sum(map(bool, decisions)) <= 1
    for decision in decisions:
        assert decision.explain().phrase_scores.min() == pytest.approx(decision.phrase_score, abs=1e-5)


def test_trial_list_takes_prompts(digits, word_verifier, tmp_path):
    speaker = digits.speakers[0]
    audio = join_takes(digits, speaker, ["nine", "one"], 6)
    sl.write_corpus(sl.Corpus("prompt", (sl.Recording("a", "b", "1", "1", lambda: audio),)), tmp_path)
    rows = [f"{speaker},{phrase},a/b/1.wav" for phrase in ("nine one", "one nine", "nine ten")]
    (tmp_path / "trials.csv").write_text("\n".join(["claim,phrase,path", *rows]))
    trials = word_verifier.score(trials=tmp_path / "trials.csv").trials()
    assert trials.accepted.tolist() == [True, False, False] and trials.reason[2] == "unusable"
    assert trials.score[0] == pytest.approx(word_verifier.verify(speaker, "nine one", tmp_path / "a/b/1.wav").score)


def test_prompt_errors_name_the_word_and_the_limit(verifier, take):
    with pytest.raises(sl.SpeakerlabError, match="unknown word 'ten'"):
        verifier.verify("s07", "258 ten", take)
    with pytest.raises(sl.SpeakerlabError, match="at most 20 words"):
        verifier.verify("s07", "258 " * 21, take)


def test_identification_names_clients_and_holds_the_rate_for_the_whole_search(digits, word_verifier):
    answers = {
        take: word_verifier.identify(take, take.phrase).speaker
        for take in digits.select(phrases=WORDS, takes=slice(4, 6)).recordings
    }
    assert (
        np.mean([name == take.speaker for take, name in answers.items() if take.speaker in word_verifier.speakers])
        >= 0.85
    )
    assert np.mean([bool(name) for take, name in answers.items() if take.speaker not in word_verifier.speakers]) <= 0.03


def test_identification_ranks_every_speaker_under_a_higher_threshold(verifier, take):
    result = verifier.identify(take, "258")
    scores = [decision.score for decision in result.ranking]
    assert len(scores) == 8 and scores == sorted(scores, reverse=True) and str(result).startswith("s07\n")
    assert result.ranking[0].threshold > verifier.verify("s07", "258", take).threshold


@pytest.mark.parametrize("spoken", [["25", "94"], ["25", "25"]])
def test_explanation_sums_to_the_scores_and_marks_the_failing_word(spoken):
    corpus = synthetic_corpus(7, ["25", "94"], 5)
    decision = sl.Verifier.enroll(corpus.select(takes=slice(4))).verify(
        "s03", "25 94", join_takes(corpus, "s03", spoken, 4)
    )
    explanation = decision.explain()
    assert explanation.voice_scores.sum() == pytest.approx(decision.score, abs=1e-5)
    assert explanation.phrase_scores.min() == pytest.approx(decision.phrase_score, abs=1e-5)
    failing = {word for word, score in zip(explanation.words, explanation.phrase_scores, strict=True) if score < 0}
    assert failing == set() if spoken[1] == "94" else "94" in failing
    axes = decision.plot()
    assert ("failing segment" in axes[-1].get_legend_handles_labels()[1]) == bool(failing)
    plt.close(axes[0].figure)


def test_supervectors_are_exported_from_a_background(corpus, enrolment, test_corpus, tmp_path):
    assert sl.save_features(test_corpus, tmp_path / "v.npz", background=enrolment) == []
    with np.load(tmp_path / "v.npz") as vectors:
        first, second = (np.array([vectors[f"{name}/258/{take}"] for name in corpus.speakers]) for take in (5, 6))
    assert np.linalg.norm(first, axis=1) == pytest.approx(1, abs=1e-4)
    assert ((first @ second.T).argmax(axis=1) == range(12)).sum() >= 11


def test_supervectors_of_a_benchmark_are_trained_on_its_background_alone(real_speech, tmp_path):
    benchmark = sl.load_corpus(real_speech / "telephone/two-calls", phrases=["voyager"])
    clients = benchmark.part("enrol").select(takes=slice(1))
    for name, background in (("whole", benchmark), ("part", benchmark.part("background"))):
        sl.save_features(clients, tmp_path / f"{name}.npz", background=background)
    with np.load(tmp_path / "whole.npz") as whole, np.load(tmp_path / "part.npz") as part:
        np.testing.assert_equal(dict(whole), dict(part))


def test_prompt_is_split_by_the_claimed_speakers_own_phrases(corpus):
    takes = corpus.select(speakers=corpus.speakers[:6], takes=slice(4)).recordings
    sentence = tuple(replace(take, phrase="258 947") for take in corpus.takes("s09", "258")[:4])
    verifier = sl.Verifier.enroll(replace(corpus, recordings=takes + sentence))
    assert verifier.identify(join_takes(corpus, "s03", ["258", "947"], 4), "258 947").ranking[0].speaker == "s03"


@pytest.mark.parametrize("system", ["default", "dtw", "hmm-cohort"])
def test_prompt_that_is_much_longer_than_the_recording_is_rejected(enrolment, take, system):
    audio = take.read()
    short = sl.Audio(audio.samples[len(audio.samples) // 3 :][:4000], audio.rate)
    assert not sl.Verifier.enroll(enrolment, system).verify("s07", "258 " * 20, short)
