import io

import numpy as np
import pytest
import soundfile

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.views.upload import Upload

SPEECH = synthetic_corpus(6, ["25"], 4)


@pytest.fixture(scope="module")
def verifier():
    return sl.Verifier.enroll(SPEECH)


def encode_float_wav(samples):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, 16000, "FLOAT", format="WAV")
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content", [b"", b"not a sound" * 50, encode_float_wav(np.zeros(16000))], ids=["empty", "text", "silent"]
)
def test_an_unusable_file_is_named_and_clears_the_previous_decision(verifier, upload_files, content):
    widget = Upload(verifier)
    upload_files(widget, {"good.wav": encode_float_wav(SPEECH.takes("s01", "25")[0].read().samples)})
    upload_files(widget, {"a.wav": content})
    with pytest.raises(sl.AudioError) as error:
        verifier.verify("s01", "25", content)
    widget.speaker.value = "s02"
    assert (widget.status.text, widget.details.children) == (str(error.value).replace("the recording", "a.wav", 1), ())


def test_an_upload_is_verified_again_when_the_claim_changes(verifier, upload_files):
    take, widget = SPEECH.takes("s01", "25")[0], Upload(verifier)
    upload_files(widget, {"<b>.wav": encode_float_wav(take.read().samples)})
    assert widget.status.value.startswith("&lt;b&gt;.wav as s01 saying 25: accepted")
    widget.speaker.value = "s02"
    assert "as s02 saying 25: rejected" in widget.status.text
    assert f"score {verifier.verify('s02', '25', take).score:.3f}" in widget.status.text


def test_a_prompt_needs_two_enrolled_words(verifier):
    widget = Upload(verifier)
    widget.use_prompt.value = True
    assert (widget.prompt.text.startswith("A prompt needs two"), widget.phrase.disabled) == (True, False)


def test_each_attempt_is_verified_for_the_displayed_prompt_and_gets_a_new_one(upload_files):
    speech = synthetic_corpus(6, ["25", "80"], 5)
    widget = Upload(sl.Verifier.enroll(speech.select(takes=slice(4))))
    widget.use_prompt.value = True
    prompt = widget.prompt.text.removeprefix("Say: ")
    answer = encode_float_wav(np.concatenate([speech.takes("s01", word)[4].read().samples for word in prompt.split()]))
    upload_files(widget, {"a.wav": answer})
    assert widget.status.text == f"a.wav as s01 saying {prompt}: {widget.verifier.verify('s01', prompt, answer)}"
    assert widget.prompt.text == f"Say: {' '.join(prompt.split()[::-1])}"
    widget.use_prompt.value = False
    assert (widget.prompt.text, widget.phrase.disabled) == ("", False)
