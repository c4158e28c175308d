import io

import numpy as np
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.views.claim_plots import explore_own_takes
from speakerlab.views.microphone import encode_wav
from speakerlab.views.recorder import FolderClaim, Recorder

SPEECH = synthetic_corpus(8, ["25"], 5)
TAKES = SPEECH.takes("s01", "25")


@pytest.fixture
def upload_take(upload_files):
    return lambda panel, take: upload_files(panel, {"take.wav": encode_wav(take.read().samples, 16000)})


def make_recorder(directory, speaker, phrase="25"):
    recorder = Recorder(directory)
    recorder.speaker.value, recorder.phrase.value = speaker, phrase
    return recorder


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.*"))


@pytest.mark.parametrize("name", ["", "..", "../ana", "a\\b", "CON", "ana."])
def test_an_invalid_directory_name_saves_nothing(tmp_path, upload_take, name):
    recorder = make_recorder(tmp_path / "voices", name)
    upload_take(recorder, TAKES[0])
    assert "name" in recorder.status.text
    assert not list(tmp_path.iterdir())


def test_a_take_is_replaced_only_on_request(tmp_path, upload_take):
    recorder = make_recorder(tmp_path, "Ana")
    upload_take(recorder, TAKES[0])
    assert recorder.status.text == "Saved Ana/25/1.wav. Record take 2 of 4."
    original = (tmp_path / "Ana/25/1.wav").read_bytes()
    recorder.takes.children[0].children[0].click()
    recorder.speaker.value = "Bo"  # a new name cancels the pending redo
    upload_take(recorder, TAKES[1])
    assert list_files(tmp_path) == ["Ana/25/1.wav", "Bo/25/1.wav"]
    assert (tmp_path / "Ana/25/1.wav").read_bytes() == original


def test_an_existing_name_needs_confirmation(tmp_path, upload_take):
    first, second = make_recorder(tmp_path, "Ana"), make_recorder(tmp_path, " ana")
    upload_take(first, TAKES[0])
    upload_take(second, TAKES[1])
    assert "Ana has already recorded. Is this you?" in second.status.text
    assert [button.disabled for button in second.takes.children[0].children[:2]] == [True, True]
    assert list_files(tmp_path) == ["Ana/25/1.wav"]
    second.confirm_button.click()
    upload_take(second, TAKES[1])
    first.phrase.value = "other"
    upload_take(first, TAKES[2])
    first.speaker.value, first.speaker.value = "Bo", "Ana"  # another student uses the same computer
    upload_take(first, TAKES[3])
    assert list_files(tmp_path) == ["Ana/25/1.wav", "Ana/25/2.wav", "Ana/other/1.wav"]


def test_a_take_is_deleted_on_the_second_click(tmp_path, upload_take):
    recorder = make_recorder(tmp_path, "Ana")
    claim = FolderClaim(recorder)
    upload_take(recorder, TAKES[0])
    delete_button = recorder.takes.children[0].children[1]
    delete_button.click()
    assert list_files(tmp_path) == ["Ana/25/1.wav"]
    delete_button.click()
    assert (list_files(tmp_path), recorder.takes.children) == ([], ())
    assert claim.status.text == "Record your takes above first."


@pytest.mark.parametrize(("speaker", "rate", "file_format"), [("Ana", 16000, "WAV"), ("Bo", 44100, "MP3")])
def test_a_copy_is_refused_under_any_name_level_and_format(
    tmp_path, upload_take, upload_files, speaker, rate, file_format
):
    recorder, buffer = make_recorder(tmp_path, "Ana"), io.BytesIO()
    upload_take(recorder, TAKES[0])
    soundfile.write(buffer, np.pad(TAKES[0].read().resample(rate).samples / 2, 999), rate, format=file_format)
    recorder.speaker.value = speaker
    upload_files(recorder, {"copy": buffer.getvalue()})
    assert recorder.status.text.startswith("Not saved: copy is a copy of Ana/25/1.wav.")
    assert list_files(tmp_path) == ["Ana/25/1.wav"]


def test_an_upload_of_several_files_reports_progress_and_each_failure(tmp_path, upload_files, monkeypatch):
    recorder, messages = make_recorder(tmp_path, "Ana"), []
    monkeypatch.setattr(recorder.microphone, "send", lambda message: messages.append(message["status"]))
    contents = [encode_wav(take.read().samples, 16000) for take in TAKES[:2]]
    upload_files(recorder, {"a.wav": contents[0], "notes.txt": b"text" * 50, "b.wav": contents[1]})
    assert messages == [f"Processing file {number} of 3…" for number in (1, 2, 3)] + [""]
    assert recorder.status.text.startswith("Not saved: notes.txt")
    assert list_files(tmp_path) == ["Ana/25/1.wav", "Ana/25/2.wav"]


def test_one_speaker_gets_a_threshold_only_with_a_background(tmp_path, upload_take):
    recorder = make_recorder(tmp_path, "Ana")
    background = SPEECH.select(speakers=SPEECH.speakers[1:], takes=slice(4))
    with_background, without_background = FolderClaim(recorder, background=background), FolderClaim(recorder)
    for take in TAKES[:4]:
        upload_take(recorder, take)
    upload_take(with_background, TAKES[4])
    upload_take(without_background, TAKES[4])
    assert with_background.status.text.startswith("take.wav as Ana saying 25: accepted")
    assert without_background.status.text.startswith("No false-accept rate can be given")
    assert "needs 5 more" in without_background.status.text


def test_the_threshold_slider_is_compared_with_the_nearest_take():
    features = [sl.PAPER_B(take.read()) for take in TAKES]
    min_distance = np.min([sl.warp(reference, features[4]).distance for reference in features[:4]])
    explorer = explore_own_takes(TAKES[:4], TAKES[4].read())
    for offset, side in ((0.02, "within"), (-0.02, "beyond")):
        explorer.controls["threshold"].value = min_distance + offset
        assert f"lies at {min_distance:.2f}, {side}" in explorer.text


def test_a_claim_uses_takes_that_another_recorder_saved(tmp_path, upload_take):
    claim, other_recorder = FolderClaim(Recorder(tmp_path)), make_recorder(tmp_path, "Bo")
    upload_take(other_recorder, TAKES[0])
    upload_take(claim, TAKES[4])
    assert claim.status.text == "First record two or more takes of Bo saying 25."
    upload_take(other_recorder, TAKES[1])
    upload_take(make_recorder(tmp_path, "Ana"), SPEECH.takes("s02", "25")[0])
    upload_take(claim, TAKES[4])
    assert (claim.speaker.options, claim.speaker.value) == (("Ana", "Bo"), "Bo")
    assert "So far 2 people" in claim.status.text


def test_the_advised_number_of_speakers_gives_a_threshold(tmp_path, upload_take):
    sl.write_corpus(SPEECH.select(speakers=SPEECH.speakers[:5], takes=slice(4)), tmp_path)
    claim = FolderClaim(Recorder(tmp_path))
    assert "needs 1 more" in claim.status.text
    sl.write_corpus(SPEECH.select(speakers=["s06"], takes=slice(4)), tmp_path)
    upload_take(claim, SPEECH.takes("s08", "25")[0])
    assert claim.status.text.startswith("take.wav as s01 saying 25: rejected")


def test_speakers_with_a_different_phrase_each_get_decisions(tmp_path, upload_take):
    for index, phrase in enumerate(["25", "80", "13", "47", "69", "52", "31", "74"]):
        speech = synthetic_corpus(8, [phrase], 4)
        for take in speech.takes(speech.speakers[index], phrase):
            (directory := tmp_path / take.speaker / phrase).mkdir(parents=True, exist_ok=True)
            (directory / f"{take.take}.wav").write_bytes(encode_wav(take.read().samples, 16000))
    claim = FolderClaim(make_recorder(tmp_path, "s01"))
    assert claim.status.text == "Record or upload a claim."
    upload_take(claim, TAKES[4])
    assert claim.status.text.startswith("take.wav as s01 saying 25: ")
    assert "phrase-independent backend" in repr(claim.verifier)


def test_a_prompt_without_a_threshold_says_what_is_missing(tmp_path, upload_take):
    sl.write_corpus(synthetic_corpus(1, ["25", "80"], 4), tmp_path)
    claim = FolderClaim(Recorder(tmp_path))
    claim.use_prompt.value = True
    upload_take(claim, TAKES[4])
    assert claim.status.text.startswith("A prompt needs a threshold for each word. So far 1 person")
