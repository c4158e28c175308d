"""The listed protocol, and test conditions."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.conditions import Conditions
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.corpus.lists import read_trials
from speakerlab.evaluation.comparison import by_takes
from speakerlab.systems.gmm_ubm import GmmUbm

CLIENTS, BACKGROUND = ["s01", "s02", "s03"], [f"s{n:02d}" for n in range(5, 11)]


@pytest.fixture(scope="module")
def audio_directory(tmp_path_factory):
    return sl.write_corpus(synthetic_corpus(10, ["25", "94"], 4), tmp_path_factory.mktemp("sounds"))


@pytest.fixture
def write_benchmark(audio_directory, tmp_path):
    """Return a function that writes the lists. s04 is an impostor, and most background speakers have one take."""

    def write_lists(clients=CLIENTS, background=BACKGROUND, change=lambda trials: trials):
        directory = shutil.copytree(audio_directory, tmp_path / "lists", dirs_exist_ok=True)
        for name, speakers, takes in (
            ("enrol", clients, lambda s: 3),
            ("background", background, lambda s: 1 + (s > "s08")),
        ):
            rows = [(f"{s}/{p}/{t + 1}.wav", s, p) for s in speakers for p in ("25", "94") for t in range(takes(s))]
            pd.DataFrame(rows, columns=["path", "speaker", "phrase"]).to_csv(directory / f"{name}.csv", index=False)
        rows = [
            (claim, phrase, f"{speaker}/{spoken}/4.wav", speaker, spoken, "fm"[claim == "s01"])
            for claim in clients
            for phrase in ("25", "94")
            for speaker, spoken in [*((s, phrase) for s in (*CLIENTS, "s04")), *[(claim, "94")] * (phrase == "25")]
        ]
        trials = pd.DataFrame(rows, columns=["claim", "phrase", "path", "speaker", "spoken", "gender"])
        change(trials).to_csv(directory / "trials.csv", index=False)
        return directory

    return write_lists


def get_scores(experiment):
    return experiment.trials(wrong_phrases=True).set_index(["claim", "phrase", "path"])["score"].to_dict()


class Centred(sl.System):
    """A system whose models and rule both depend on every enrolled speaker."""

    def enrol(self, takes):
        means = np.array([np.vstack(each).mean(axis=0) for each in takes])
        return means - means.mean(axis=0)

    def score(self, models, tests):
        return models @ np.array([test.mean(axis=0) for test in tests]).T

    def rule(self, matrix):
        return matrix.tests - matrix.tests.mean(axis=0)


def test_experiment_has_exactly_listed_trials_and_columns(write_benchmark):
    directory = write_benchmark()
    experiment, listed = sl.run_experiment(directory, "dtw"), pd.read_csv(directory / "trials.csv", dtype=str)
    actual = experiment.trials(wrong_phrases=True)
    assert sorted(actual[list(listed)].astype(str).values.tolist()) == sorted(listed.values.tolist())
    assert actual["target"].tolist() == [r.claim == r.speaker and r.phrase == r.spoken for r in actual.itertuples()]
    assert experiment.protocol == "listed" and tuple(map(len, experiment.scores())) == (6, 18)
    assert "3 trials of a wrong phrase" in repr(experiment)


@pytest.mark.parametrize("system", ["default", "hmm-cohort", "dtw-weighted", "gmm-ubm", Centred()])
def test_score_is_independent_of_other_clients(write_benchmark, system):
    together, alone = (sl.run_experiment(write_benchmark(clients), system) for clients in (CLIENTS, ["s02"]))
    covering = sl.Cohort(selection="covering", cohort_size=2)
    for rule in (None, sl.s_norm, sl.adaptive_s_norm, sl.best_of_cohort, sl.Cohort(), covering):
        joint_scores = together.trials(rule).query("claim == 's02'").sort_values("path")["score"].to_numpy()
        assert joint_scores == pytest.approx(
            alone.trials(rule).sort_values("path")["score"].to_numpy(), rel=1e-5, abs=1e-4
        )
        if rule:  # called as a user's function is: one client at a time
            assert together.trials(partial(rule))["score"].to_numpy() == pytest.approx(
                together.trials(rule)["score"].to_numpy(), abs=1e-4
            )


def test_custom_cohort_receives_one_client_at_a_time(write_benchmark):
    seen = set()

    class RecordingCohort(sl.Cohort):
        def __call__(self, matrix):
            seen.add(len(matrix.tests) - matrix.background)
            return super().__call__(matrix)

    sl.run_experiment(write_benchmark(), sl.make_system("hmm-cohort", cohort=RecordingCohort())).eer()
    assert seen == {1}


@pytest.mark.parametrize("file", ["s04/94/4.wav", "s01/25/1.wav"])
def test_narrow_file_changes_only_its_own_trials(write_benchmark, file):
    directory = write_benchmark()
    before = get_scores(sl.run_experiment(directory, "gmm-ubm"))
    soundfile.write(directory / file, sl.read_audio(directory / file).resample(8000).samples, 8000)
    after = get_scores(sl.run_experiment(directory, "gmm-ubm"))
    narrow = get_scores(sl.run_experiment(directory, sl.make_system("gmm-ubm", front=replace(GmmUbm.front, rate=8000))))
    affected = {trial for trial in before if trial[2] == file or file.startswith(f"{trial[0]}/{trial[1]}/1")}
    assert affected and after == pytest.approx(before | {trial: narrow[trial] for trial in affected}, abs=1e-4)


def test_phrase_and_column_filters_keep_background(write_benchmark):
    directory = write_benchmark()
    enrolment = pd.read_csv(directory / "enrol.csv", dtype=str)
    enrolment["session"] = np.where(enrolment["path"].str.endswith("1.wav"), "may", "june")
    enrolment.to_csv(directory / "enrol.csv", index=False)
    all_scores = get_scores(sl.run_experiment(directory, "dtw"))
    subset = sl.run_experiment(sl.load_corpus(directory, phrases=["25"], where="gender=m"), "dtw")
    assert get_scores(subset) == {trial: score for trial, score in all_scores.items() if trial[:2] == ("s01", "25")}
    assert subset.corpus.phrases == ("25",) and "not made" not in repr(subset)

    first, may = get_scores(sl.run_experiment(directory, "dtw", takes=1)), "session=may"
    assert get_scores(sl.run_experiment(sl.load_corpus(directory, where=may), "dtw")) == first != all_scores
    assert get_scores(filtered := sl.run_experiment(directory, "dtw", enrol_on=may)) == first
    assert set(filtered.trials()["enrol_session"]) == {"may"}


def test_transform_of_test_takes_changes_only_tests(write_benchmark):
    corpus = sl.load_corpus(write_benchmark())
    changed = corpus.transformed(lambda samples, rate: samples[::-1], takes=slice(4, None))
    assert set(corpus.recordings) - set(changed.recordings) == set(corpus.part("test").recordings)


def test_boolean_key_separates_wrong_phrases_and_copied_tests_are_excluded(write_benchmark):
    def replace_speakers_with_key(trials):
        trials = trials.assign(target=(trials["claim"] == trials["speaker"]) & (trials["phrase"] == trials["spoken"]))
        copies = [{"claim": "s02", "phrase": "25", "path": f"{s}/25/1.wav", "target": False} for s in ("s01", "s05")]
        return pd.concat([trials.drop(columns=["speaker", "spoken"]), pd.DataFrame(copies)])

    named, keyed = (
        sl.run_experiment(write_benchmark(change=change), "gmm-ubm")
        for change in (lambda t: t, replace_speakers_with_key)
    )
    assert [sorted(scores) for scores in keyed.scores()] == [sorted(scores) for scores in named.scores()]
    assert "2 listed trials are not made" in repr(keyed) and "6 impostor trials name no speaker" in repr(keyed)


def test_background_impostor_and_small_background_are_reported(write_benchmark):
    directory = write_benchmark(change=lambda t: t.replace({"s04": "s05"}).replace({"s04/25/4.wav": "s05/25/4.wav"}))
    background = pd.read_csv(directory / "background.csv", dtype=str)
    background.query("phrase == '25' or speaker == 's06'").to_csv(directory / "background.csv", index=False)
    report = repr(sl.run_experiment(directory, "dtw"))
    assert (
        "3 impostor trials are spoken by background" in report and "94: it has fewer than 2 usable background" in report
    )


def test_trial_type_key_replaces_speaker_column(write_benchmark):
    def replace_speakers_with_key(trials):
        trial_types = np.where(trials["claim"] == trials["speaker"], "T", "I") + np.where(
            trials["phrase"] == trials["spoken"], "C", "W"
        )
        return trials.drop(columns=["speaker", "spoken"]).assign(target=trial_types)

    named, keyed = (
        sl.run_experiment(write_benchmark(change=change), "dtw").scores()
        for change in (lambda t: t, replace_speakers_with_key)
    )
    assert [sorted(scores) for scores in keyed] == [sorted(scores) for scores in named]


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        ({"background": ["s03", *BACKGROUND]}, {}, "'s03' is both a client and in the background"),
        ({"change": lambda t: t.replace({"claim": {"s02": "s20"}})}, {}, "line 11: enrol.csv has no 's20'"),
        ({"change": lambda t: t.replace({"speaker": {"s02": "S02"}})}, {}, "differ only in letter case"),
        ({"change": lambda t: pd.concat([t, t[:1]])}, {}, "lines 2 and 29: the trial is doubled"),
        ({"change": lambda t: t.drop(columns="speaker")}, {}, "needs a `speaker` or a `target`"),
        ({}, {"protocol": "open"}, "must be listed"),
        ({}, {"takes": 4}, "clients with 4 usable takes"),
    ],
)
def test_invalid_lists_raise(write_benchmark, lists, options, message):
    with pytest.raises(sl.SpeakerlabError, match=message):
        sl.run_experiment(write_benchmark(**lists), "dtw", **options)


def test_shared_audio_raises_and_missing_test_is_counted(write_benchmark):
    directory = write_benchmark()
    (directory / "s04/94/4.wav").unlink()
    experiment = sl.run_experiment(directory, "dtw")
    assert "1 unreadable file" in experiment.label and "3 listed trials are not made" in repr(experiment)
    shutil.copy(directory / "s01/25/1.wav", directory / "s05/25/1.wav")
    with pytest.raises(sl.SpeakerlabError, match=r"s01/25/1\.wav is the same sound as the background's s05/25/1\.wav"):
        sl.run_experiment(directory, "dtw")


def test_kaldi_ids_resolve_models_and_utterances(audio_directory, tmp_path):
    (tmp_path / "list").write_text(
        "s01-94 s02/25/4 nontarget\ns02 s02/25/4.wav target\ns01/25 s02/s02/25/4.wav nontarget"
    )
    models = [(speaker, phrase) for speaker in CLIENTS for phrase in ("25", "94")]
    trials = read_trials(tmp_path / "list", sl.load_corpus(audio_directory, check=False), models)
    assert (trials.claims, trials.phrases) == (["s01", "s02", "s01"], ["94", "25", "25"])
    assert {(take.speaker, take.phrase, take.take) for take in trials.recordings} == {("s02", "25", "4")}
    with pytest.raises(sl.SpeakerlabError, match="unknown model 's01-94'"):
        read_trials(tmp_path / "list", sl.load_corpus(audio_directory, check=False), models[2:])


def test_conditions_apply_only_to_tests():
    corpus = synthetic_corpus(4, ["25"], 7)
    clean, noisy = (sl.run_experiment(corpus, "dtw", takes=5, **options).folds[0] for options in ({}, {"snr_db": 5}))
    assert np.array_equal(clean.matrix.enrolment, noisy.matrix.enrolment)
    for before, after in zip(clean.tests, noisy.tests, strict=True):
        added = after.read().samples - before.read().samples
        assert 20 * np.log10(before.read().samples.std() / added.std()) == pytest.approx(5, abs=0.01)
    assert noisy.matrix.tests[noisy.targets].max() < clean.matrix.tests[clean.targets].min()
    with pytest.raises(sl.SpeakerlabError, match="set snr_db too"):
        sl.run_experiment(corpus, "dtw", noise="white")


@pytest.mark.parametrize("rate", [16_000, 48_000])
def test_snr_is_independent_of_sample_rate(rate):
    tone = sl.Audio(np.sin(2 * np.pi * 440 * np.arange(rate) / rate, dtype=np.float32) / 10, rate)
    noisy = Conditions.from_settings("white", 10, None)(sl.Recording("a", "p", "1", "a", lambda: tone)).read()
    clean, resampled = (audio.resample(16_000).samples for audio in (tone, noisy))
    assert 20 * np.log10(clean.std() / (resampled - clean).std()) == pytest.approx(10, abs=0.01)


def test_channel_applies_convolution_or_telephone_filter(tmp_path):
    samples = np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32)
    take = sl.Recording("a", "p", "1", "a", lambda: sl.Audio(samples, 16_000))
    soundfile.write(tmp_path / "echo.wav", [[0.5, 0], [0, 0.5], [0.25, 0]], 16_000)
    echoed = Conditions.from_settings(None, None, tmp_path / "echo.wav")(take).read().samples
    assert np.corrcoef(echoed, np.convolve(samples, [2, 0, 1]))[0, 1] > 0.99999
    call = Conditions.from_settings(None, None, "Telephone")(take).read()
    power = np.abs(np.fft.rfft(call.samples)) ** 2  # two bins a hertz
    assert call.rate == 8000 and power[2000:4000].mean() > 300 * max(power[:200].mean(), power[7700:].mean())


def test_front_end_settings_apply_to_each_system():
    audio = synthetic_corpus(1, ["25"], 1).recordings[0].read()
    for name in ("hmm-cohort", "dtw", "gmm-ubm"):
        features = sl.make_system(name, cepstra=8, deltas="1", cmvn="true").features(audio)
        assert features.shape[1] == 18 and features.std(axis=0) == pytest.approx(1, abs=1e-3)
    streams = sl.make_system("default", cepstra=8, deltas=0, cmvn=False).streams
    assert {(stream.cepstra, stream.deltas, stream.normalise) for stream in streams} == {(9, 0, False)}


def test_eer_on_real_benchmark(real_speech):
    experiment = sl.run_experiment(real_speech / "speech-commands")
    assert tuple(map(len, experiment.scores())) == (207, 19_078) and experiment.eer() <= 0.0145


def test_benchmark_with_blind_trials_is_enrolled_and_scored(write_benchmark):
    directory = write_benchmark(change=lambda trials: trials[["claim", "phrase", "path"]])
    scored = sl.Verifier.enroll(directory, "dtw").score(directory).trials()
    assert scored["path"].tolist() == pd.read_csv(directory / "trials.csv")["path"].tolist()


def test_by_takes_covers_all_enrolment_takes(write_benchmark):
    assert by_takes(sl.load_corpus(write_benchmark()), ["dtw"])["takes"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("takes", "counts"),
    [
        *((takes, (18, 16, 0)) for takes in (slice(4), slice(0, 4), slice(0, 4, 1), slice(None, np.int64(4)))),
        *((takes, (0, 0, 8)) for takes in (slice(4, None), slice(4, None, 1), slice(4, 100))),
        (slice(1), (6, 12, 0)),
        (slice(1, None), (12, 4, 8)),
    ],
)
def test_take_slices_address_manifests_before_tests(write_benchmark, takes, counts):
    subset = sl.load_corpus(write_benchmark()).select(takes=takes)
    assert tuple(len(part.recordings) for part in (subset.enrolment, subset.background, subset.tests)) == counts


def test_only_protocol_requires_every_phrase_in_background(write_benchmark):
    directory = write_benchmark()
    background = pd.read_csv(directory / "background.csv", dtype=str)
    background.query("phrase == '25'").to_csv(directory / "background.csv", index=False)
    benchmark = sl.load_corpus(directory)
    assert (benchmark.phrases, benchmark.background.phrases) == (("25", "94"), ("25",))
    with pytest.raises(sl.SpeakerlabError, match="the background has no recording of '94'"):
        sl.run_experiment(benchmark, "dtw")


def test_transform_applies_to_recordings_of_trial_list(write_benchmark):
    benchmark = sl.load_corpus(write_benchmark())
    halved = benchmark.transformed(lambda samples, rate: samples / 2, takes=slice(4, None))
    for original, changed in zip(benchmark.trials.recordings, halved.trials.recordings, strict=True):
        assert np.array_equal(changed.read().samples, original.read().samples / 2)


def test_enrol_on_selects_take_number():
    fold = sl.run_experiment(synthetic_corpus(4, ["25"], 3), "dtw", enrol_on="take=2").folds[0]
    assert {take.take for takes in fold.enrolment for take in takes} == {"2"}
    assert {take.take for take in fold.tests} == {"1", "3"}
