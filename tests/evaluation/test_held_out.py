from dataclasses import replace

import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus


@pytest.fixture(scope="module")
def corpus():
    return sl.load_corpus(synthetic_corpus(9, ["25", "80", "47"], 6))


def test_trials_are_those_of_the_open_protocol_and_each_client_take_as_another_phrase(corpus):
    trials, left_out = sl.held_out_trials(corpus, "dtw")
    same_phrase, wrong_phrase = trials.query("spoken == phrase"), trials.query("spoken != phrase")
    columns = ["fold", "claim", "phrase", "path", "speaker", "target"]
    protocol = sl.run_experiment(corpus, "dtw").trials()
    assert sorted(same_phrase[columns].values.tolist()) == sorted(protocol[columns].values.tolist())
    assert sorted(wrong_phrase["path"]) == sorted(same_phrase.query("target")["path"])
    assert (wrong_phrase["claim"] == wrong_phrase["speaker"]).all() and len(
        wrong_phrase.groupby(["spoken", "phrase"])
    ) == 6
    assert [kind.trials for kind in sl.evaluate(trials).kinds] == [108, 108, 324] and not left_out

    clients = [name for name in corpus.speakers if name not in corpus.speakers[::3]]
    verifier = sl.Verifier.enroll(corpus.select(speakers=clients, takes=slice(4)), "dtw")
    takes = {take.path: take for take in corpus.recordings}
    for row in trials.query("fold == 0")[::10].itertuples():
        decision = verifier.verify(row.claim, row.phrase, takes[row.path])
        assert (row.score, row.accepted) == (pytest.approx(decision.score, abs=1e-4), decision.accepted)
        assert row.spoken == takes[row.path].phrase


def test_a_phrase_with_no_threshold_is_named_and_not_counted_as_rejections(corpus):
    takes = [take for take in corpus.recordings if take.phrase == "25" or take.speaker <= "s03"]
    trials, left_out = sl.held_out_trials(replace(corpus, recordings=tuple(takes)), "dtw")
    assert set(trials["phrase"]) == {"25"} and len(left_out) == 6 and "phrase '47': too few speakers" in left_out[0]


@pytest.mark.parametrize(("speakers", "takes", "cause"), [(3, 6, "it needs"), (5, 6, "it needs"), (9, 4, "no takes")])
def test_too_few_speakers_or_takes_raise_with_cause(corpus, speakers, takes, cause):
    with pytest.raises(sl.SpeakerlabError, match=cause):
        sl.held_out_trials(corpus.select(speakers=corpus.speakers[:speakers], takes=slice(takes)), "dtw")
