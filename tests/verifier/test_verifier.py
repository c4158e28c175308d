from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile

import speakerlab as sl
from speakerlab.support.settings import SYSTEM_NAMES
from speakerlab.systems.catalogue import list_settings
from speakerlab.verifier.decisions import find_reasons


def test_clients_are_accepted_and_impostors_are_rejected(verifier, test_corpus):
    trials = verifier.score(test_corpus).trials()
    assert len(trials) == 8 * 24
    assert trials.accepted[trials.target].mean() >= 0.8
    assert trials.accepted[~trials.speaker.isin(verifier.speakers)].mean() <= 0.04


def test_accept_rule_on_hand_worked_trials():
    scores, thresholds = [1, 1, 0.5, 1, 0.5, -np.inf, 1], [1, 0, 1, 0, 1, 0, np.inf]
    reasons = find_reasons(scores, thresholds, [0, 1, 1, -0.1, -0.1, np.nan, 1])
    assert reasons.tolist() == ["accepted", "accepted", "voice", "phrase", "voice", "unusable", "unusable"]


def test_client_with_other_words_fails_the_phrase_check(verifier, corpus):
    takes = corpus.select(speakers=verifier.speakers, phrases=["947"]).recordings
    decisions = [verifier.verify(take.speaker, "258", take) for take in takes]
    assert all(decision.phrase_score < 0 and not decision for decision in decisions)
    assert str(decisions[0]).endswith("phrase check")


@pytest.mark.parametrize("name", [name for name in SYSTEM_NAMES if "model" not in list_settings(name)])
def test_every_system_reloads_to_identical_scores_and_rejects_noise(name, enrolment, test_corpus, take, tmp_path):
    original = sl.Verifier.enroll(enrolment, name)
    original.save(tmp_path / "v")
    loaded, trials = sl.Verifier.load(tmp_path / "v"), original.score(test_corpus).trials()
    assert loaded.score(test_corpus).trials().equals(trials)
    row = trials[(trials.claim == "s07") & (trials.path == take.path)].iloc[0]
    decision = loaded.verify("s07", "258", take)
    assert (round(decision.score, 7), decision.accepted, decision.reason) == (row.score, row.accepted, row.reason)
    assert decision.phrase_score == pytest.approx(row.phrase_score, abs=1e-5)
    rng = np.random.default_rng(0)
    for pole in (0, 0.9, 0.99):
        noise = scipy.signal.lfilter([1], [1, -pole], rng.normal(size=32_000)) * np.repeat(rng.random(10) ** 3, 3200)
        audio = sl.Audio((noise / np.abs(noise).max()).astype(np.float32), 16_000)
        assert not any(loaded.verify(speaker, "258", audio) for speaker in loaded.speakers)


@pytest.mark.parametrize("samples", [np.zeros(16_000), np.random.default_rng(0).normal(size=16_000)])
def test_silence_and_steady_noise_are_errors(verifier, samples):
    audio = sl.Audio(samples.astype(np.float32), 16_000)
    with pytest.raises(sl.AudioError, match=r"^the recording: "):
        verifier.verify("s07", "258", audio)
    with pytest.raises(sl.AudioError, match=r"^the recording: "):
        verifier.identify(audio, "258")


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "gain"),
    [
        ("a.wav", 44_100, "PCM_24", 1),
        ("a.wav", 48_000, "FLOAT", 0.001),
        ("a.wav", 8_000, "ULAW", 1),
        ("a.wav", 11_025, "PCM_16", 1),
        ("a.flac", 22_050, "PCM_16", 1),
        ("a.ogg", 44_100, "VORBIS", 1),
        ("a.mp3", 44_100, "MPEG_LAYER_III", 1),
    ],
)
def test_file_format_does_not_change_the_decision(verifier, take, tmp_path, name, rate, subtype, gain):
    samples = np.pad(take.read().resample(rate).samples, 2 * rate) * gain
    soundfile.write(tmp_path / name, np.column_stack([0 * samples, samples]), rate, subtype)
    decisions = [verifier.verify(speaker, "258", tmp_path / name) for speaker in verifier.speakers]
    assert [decision.speaker for decision in decisions if decision] == ["s07"]
    assert decisions[0].is_narrowed == (rate < 16_000)


def test_upsampled_telephone_audio_is_judged_at_narrow_band(verifier, take):
    decision = verifier.verify("s07", "258", take.read().resample(8000).resample(16_000))
    assert decision.accepted and decision.is_narrowed


def test_enrolment_take_is_reported_also_at_another_level(verifier, enrolment, take):
    audio = enrolment.takes("s07", "258")[1].read()
    for copy in (audio, sl.Audio(audio.samples / 3, audio.rate)):
        assert "this is an enrolment take" in str(verifier.verify("s07", "258", copy))
    assert not verifier.verify("s07", "258", take).is_enrolment_take


def test_unknown_names_list_the_near_matches(verifier, take):
    with pytest.raises(sl.SpeakerlabError, match=r"unknown speaker 'S7'; did you mean 's07'"):
        verifier.verify("S7", "258", take)
    with pytest.raises(sl.SpeakerlabError, match=r"unknown phrase '2580'; did you mean '258'"):
        verifier.verify("s07", "2580", take)


def test_unreadable_file_is_listed_and_the_batch_continues(verifier, test_corpus, tmp_path):
    directory = sl.write_corpus(test_corpus.select(speakers=["s07"]), tmp_path)
    (directory / "s07" / "258" / "9.wav").write_bytes(b"not audio")
    (directory / "s07" / "258").rename(directory / "s07" / "0258")
    scores = verifier.score(directory)
    trials = scores.trials()
    assert [entry.path for entry in scores.left_out] == ["s07/0258/9.wav"]
    assert trials[trials.target].reason.tolist() == ["accepted", "accepted", "unusable"]
    assert np.isneginf(trials[trials.path == "s07/0258/9.wav"].score).sum() == 8


def test_speaker_label_is_copied_and_never_used(verifier, test_corpus):
    renamed = replace(test_corpus, recordings=tuple(replace(take, speaker="?") for take in test_corpus.recordings))
    first, second = (
        verifier.score(c).trials().set_index(["claim", "path"]).sort_index() for c in (test_corpus, renamed)
    )
    assert first[["score", "phrase_score", "reason"]].equals(second[["score", "phrase_score", "reason"]])


def test_too_few_speakers_give_a_message_with_the_required_number(enrolment, test_corpus, take):
    few = sl.Verifier.enroll(enrolment.select(speakers=enrolment.speakers[:4]))
    with pytest.raises(sl.SpeakerlabError, match=r"speakers with 4 takes each, or \d+ takes from each"):
        few.verify("s01", "258", take)
    trials = few.score(test_corpus).trials()
    assert np.isfinite(trials.score).all() and set(trials.reason) == {"unusable"}
    with pytest.raises(sl.SpeakerlabError, match=r"speakers with 4 takes each.*or give a background"):
        sl.Verifier.enroll(enrolment.select(speakers=["s01"]))


def test_default_value_of_a_setting_does_not_change_the_threshold(verifier, enrolment, take):
    models = verifier.registry.get_verifier(max(verifier.registry.verifiers)).speaker_models.models
    explicit = sl.Verifier.enroll(enrolment, sl.make_system(states=len(models["background.stay"])))
    assert explicit.verify("s07", "258", take).threshold == pytest.approx(
        verifier.verify("s07", "258", take).threshold, abs=0.01
    )


def test_summary_states_the_expected_rate_and_its_interval(verifier):
    low, high = verifier.rate_intervals["258"]
    assert 0 < low < 0.01 < high < 0.5
    assert f"expected rate 1% (95% interval {100 * low:.2g} to {100 * high:.2g}%)" in repr(verifier)


def test_each_file_is_decoded_once(verifier, enrolment, test_corpus):
    paths = []

    def count_reads(corpus):
        takes = (
            replace(each, read=lambda each=each: paths.append(each.path) or each.read()) for each in corpus.recordings
        )
        return replace(corpus, recordings=tuple(takes))

    sl.Verifier.enroll(count_reads(enrolment))
    verifier.score(count_reads(test_corpus))
    assert sorted(paths) == sorted(take.path for take in enrolment.recordings + test_corpus.recordings)


def test_held_out_scores_lie_on_either_side_of_the_threshold(verifier, take):
    clients, impostors = verifier.held_out_scores("258")
    threshold = verifier.verify("s07", "258", take).threshold
    assert len(clients) == 16 and (clients >= threshold).mean() > 0.7
    assert len(impostors) >= 100 and np.quantile(impostors, 0.9) < threshold


def test_user_system_verifies_but_cannot_be_saved(enrolment, take, tmp_path):
    system = sl.Embedding(lambda samples, rate: sl.PAPER_A(sl.Audio(samples, rate)).mean(0))
    verifier = sl.Verifier.enroll(enrolment, system)
    assert verifier.verify("s07", "258", take).score > verifier.verify("s01", "258", take).score
    with pytest.raises(sl.SpeakerlabError, match="not a built-in system"):
        verifier.save(tmp_path / "v")


def test_error_rates_on_real_speech(digits):
    trials, _ = sl.held_out_trials(digits.select(phrases=["one", "four", "eight"]))
    is_client, is_phrase = trials.claim == trials.speaker, trials.spoken == trials.phrase
    assert trials.accepted[~is_client].mean() <= 0.015
    assert trials.accepted[is_client & ~is_phrase].mean() <= 0.02
    assert trials.accepted[is_client & is_phrase].mean() >= 0.96


def test_six_clients_are_accepted_on_much_later_takes(real_speech):
    fsdd = sl.load_corpus(real_speech / "fsdd", check=False)
    trials = sl.Verifier.enroll(fsdd.select(takes=slice(4))).score(fsdd.select(takes=slice(4, None))).trials()
    assert trials.accepted[trials.target].mean() >= 0.82


@pytest.mark.parametrize(
    ("system", "speaker_count", "take_count", "rate"),
    [
        ("default", 5, 7, 0.01),
        ("default", 8, 4, 0.01),
        ("default", 3, 4, 0.05),
        ("dtw", 8, 4, 0.05),
        ("dtw", 8, 4, 0.25),
    ],
)
def test_unseen_impostors_pass_at_about_the_stated_rate(digits, system, speaker_count, take_count, rate):
    rng, passed = np.random.default_rng(7), []
    for phrase in digits.phrases:
        clients, impostors = (part.tolist() for part in np.split(rng.permutation(digits.speakers), [speaker_count]))
        enrolment = digits.select(speakers=clients, phrases=[phrase], takes=slice(take_count))
        verifier = sl.Verifier.enroll(enrolment, system, false_accept_rate=rate)
        trials = verifier.score(digits.select(speakers=impostors, phrases=[phrase], takes=slice(8, None))).trials()
        passed += list(trials.reason != "voice")
    assert rate / 4 < np.mean(passed) < 2.2 * rate  # the mean of ten groups has a standard error of about 0.4 * rate


def test_short_english_words_under_the_listed_protocol(real_speech):
    corpus = sl.load_corpus(real_speech / "speech-commands")
    trials = sl.Verifier.enroll(corpus).score(corpus).trials()
    is_client, is_phrase = trials.claim == trials.speaker, trials.spoken == trials.phrase
    assert trials.accepted[is_client & is_phrase].mean() >= 0.94
    assert trials.accepted[is_client & ~is_phrase].mean() <= 0.04
    assert trials.accepted[~is_client].mean() <= 0.015
