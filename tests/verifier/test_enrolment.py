from dataclasses import replace

import pytest

import speakerlab as sl
from speakerlab.support.files import get_cache_directory


def relabel_takes(corpus, **labels):
    return replace(corpus, recordings=tuple(replace(take, **labels) for take in corpus.recordings))


def test_adding_and_removing_equal_a_new_enrolment(saved_path, enrolment, tmp_path):
    changed = sl.Verifier.load(saved_path)
    changed.remove("s03")
    changed.save(tmp_path / "removed")
    sl.Verifier.enroll(enrolment.select(speakers=set(enrolment.speakers) - {"s03"})).save(tmp_path / "new")
    assert (tmp_path / "removed").read_bytes() == (tmp_path / "new").read_bytes()
    changed.add(enrolment.select(speakers=["s03"]))
    changed.save(tmp_path / "added")
    assert (tmp_path / "added").read_bytes() == saved_path.read_bytes()


def test_adding_takes_to_enrolled_speakers_equals_enrolling_all_takes(saved_path, enrolment, tmp_path):
    verifier = sl.Verifier.enroll(enrolment.select(takes=slice(3)))
    verifier.add(enrolment.select(takes=slice(3, None)))
    verifier.save(tmp_path / "adapted")
    assert (tmp_path / "adapted").read_bytes() == saved_path.read_bytes()


def test_adding_a_second_call_decides_as_enrolling_both(real_speech):
    benchmark = sl.load_corpus(real_speech / "telephone/two-calls", phrases=["voyager"])
    calls = benchmark.part("enrol")
    adapted = sl.Verifier.enroll(calls.select(takes=slice(1)), background=benchmark)
    adapted.add(calls.select(takes=slice(1, None)))
    assert adapted.score(benchmark).trials().equals(sl.Verifier.enroll(benchmark).score(benchmark).trials())


@pytest.mark.parametrize("name", ["s01", "new"])
def test_copies_of_enrolled_takes_are_refused_by_name(saved_path, enrolment, name):
    verifier = sl.Verifier.load(saved_path)
    with pytest.raises(sl.SpeakerlabError, match=r"s01/258/1.*a copy of an enrolled take of 's01'"):
        verifier.add(relabel_takes(enrolment.select(speakers=["s01"]), speaker=name))
    assert verifier.speakers == enrolment.speakers


def test_another_voice_is_not_added_to_an_enrolled_name(digits):
    word = digits.select(phrases=["four"])
    verifier = sl.Verifier.enroll(word.select(speakers=word.speakers[:12], takes=slice(4)))
    before = repr(verifier)
    with pytest.raises(sl.SpeakerlabError, match=r"nothing to enrol; 4 left out"):
        verifier.add(
            relabel_takes(word.select(speakers=word.speakers[20:21], takes=slice(4)), speaker=word.speakers[0])
        )
    assert repr(verifier) == before


def test_narrow_band_takes_cannot_join_a_wide_band_phrase_without_a_background(saved_path, corpus):
    takes = corpus.select(speakers=["s09"], phrases=["258"])
    with pytest.raises(sl.SpeakerlabError, match="its bandwidth is narrower"):
        sl.Verifier.load(saved_path).add(
            takes.transformed(lambda samples, rate: sl.Audio(samples, rate).resample(8000))
        )


def test_removal_deletes_the_speakers_cached_results_and_no_others(saved_path, corpus, tmp_path, monkeypatch):
    def count_entries():
        return len(
            [
                path
                for kind in ("features", "models", "scores")
                for path in get_cache_directory().rglob(f"{kind}-*.entry")
            ]
        )

    monkeypatch.setenv("SPEAKERLAB_CACHE", str(tmp_path / "cache"))
    recordings = replace(corpus.select(phrases=["258"]), synthetic=False)
    sl.run_experiment(recordings.select(speakers=corpus.speakers[8:]), "dtw")
    unrelated_count = count_entries()
    sl.held_out_trials(recordings, "dtw")
    assert count_entries() == unrelated_count > 0
    sl.run_experiment(recordings.select(speakers=corpus.speakers[:4]), "dtw")
    assert count_entries() > unrelated_count
    sl.Verifier.load(saved_path).remove("s01")
    assert count_entries() == unrelated_count


def test_copy_at_another_level_in_the_same_corpus_is_left_out(enrolment):
    quieter = enrolment.select(speakers=["s01"]).transformed(lambda samples, rate: 0.7 * samples)
    copies = tuple(replace(take, speaker="zoe", path=f"zoe/{take.take}") for take in quieter.recordings)
    verifier = sl.Verifier.enroll(replace(enrolment, recordings=enrolment.recordings + copies))
    assert verifier.speakers == enrolment.speakers
    assert [entry.reason for entry in verifier.left_out] == [f"a copy of s01/258/{take}" for take in range(1, 5)]


def test_added_narrow_band_takes_and_rejected_takes_leave_the_wide_band_decision_unchanged(corpus):
    def downsample_takes(takes):
        return takes.transformed(lambda samples, rate: sl.Audio(samples, rate).resample(8000)).recordings

    background = corpus.select(speakers=corpus.speakers[3:], phrases=["258"], takes=slice(3))
    own_words = relabel_takes(corpus.select(speakers=["s01"], phrases=["947"]), phrase="258")
    verifier, test = (
        sl.Verifier.enroll(own_words.select(takes=slice(4)), background=background),
        own_words.recordings[5],
    )
    before = verifier.verify("s01", "258", test)
    misfiled = relabel_takes(corpus.select(speakers=["s02"], phrases=["258"]), speaker="s01")
    verifier.add(
        replace(corpus, recordings=downsample_takes(own_words.select(takes=slice(4, 5))) + misfiled.recordings)
    )
    assert len(verifier.left_out) == 6 and "5 takes" in repr(verifier)
    assert verifier.verify("s01", "258", test) == before


def test_takes_that_are_added_to_an_enrolled_name_are_reported(saved_path, test_corpus):
    verifier = sl.Verifier.load(saved_path)
    verifier.add(test_corpus.select(speakers=["s02", "s09"]))
    assert verifier.notes[0].startswith("Takes were added") and verifier.notes[0].endswith("(1): 's02' in '258'.")


def test_one_wide_band_take_does_not_replace_a_narrow_band_model(corpus):
    client, background = (corpus.select(speakers=names, phrases=["258"]) for names in (["s01"], corpus.speakers[1:]))
    narrow = client.select(takes=slice(4)).transformed(lambda samples, rate: sl.Audio(samples, rate).resample(8000))
    verifier = sl.Verifier.enroll(narrow, background=background.select(takes=slice(2)))
    verifier.add(client.select(takes=slice(4, 5)))
    assert "5 takes, narrow band" in repr(verifier) and verifier.verify("s01", "258", client.recordings[5])
