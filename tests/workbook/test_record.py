import base64
import io
import json
import re

import numpy as np
import pytest
import soundfile

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.settings import Settings
from speakerlab.views import notebook


def test_record_shows_rounded_figures_and_stores_exact_ones(monkeypatch):
    displayed = []
    monkeypatch.setattr(notebook, "display", lambda data, metadata, raw: displayed.append((data, metadata)))
    corpus = synthetic_corpus(2, ["25"], 1, name="toy")
    notebook.record(Settings(distance=20), corpus, eer=np.float64(0.012345), trials=np.int64(9), cllr=np.inf)
    notebook.record({}, corpus, rates={"gain": -0.083}, false_accepts=1.0, learning_rate=0.01)
    assert displayed.pop()[0]["text/plain"].splitlines()[1:] == [
        "gain: -8.30%",
        "false_accepts: 1",
        "learning_rate: 0.01",
    ]
    notebook.record({}, corpus, eer_low=0.003, fixed_eer=0.05, eer_threshold=0.3)
    assert displayed.pop()[0]["text/plain"].splitlines()[1:] == [
        "eer_low: 0.30%",
        "fixed_eer: 5.00%",
        "eer_threshold: 0.3",
    ]
    ((data, metadata),) = displayed
    assert data == {"text/plain": "corpus: toy (synthetic speech)\neer: 1.23%\ntrials: 9\ncllr: inf"}
    stored = json.loads(json.dumps(metadata, allow_nan=False))["speakerlab"]
    assert stored["figures"] == {"eer": 0.012345, "trials": 9, "cllr": "inf"}
    assert (stored["settings"]["distance"], stored["corpus"]["digest"]) == (20, corpus.digest)
    assert "/" not in json.dumps(stored)
    with pytest.raises(SpeakerlabError, match="curve must be one number"):
        notebook.record({}, corpus, curve=np.zeros(3))


def test_listen_embeds_compressed_audio():
    tone = Audio(0.01 * np.sin(2 * np.pi * 440 * np.arange(8000) / 8000, dtype=np.float32), 8000)
    markup = notebook.listen(tone, "<i>").data
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', markup)[1])))
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(440, abs=2)
    assert samples.max() == pytest.approx(0.7, abs=0.1)
    assert len(markup) < 10_000
    assert "&lt;i&gt;" in markup


def test_explained_catches_only_speakerlab_errors(monkeypatch):
    messages = []
    monkeypatch.setattr(notebook, "say", messages.append)
    with notebook.explained("No fusion"):
        raise SpeakerlabError("too few speakers")
    with pytest.raises(ValueError, match="a bug"), notebook.explained("No fusion"):
        raise ValueError("a bug")
    assert messages == ["No fusion: too few speakers."]
