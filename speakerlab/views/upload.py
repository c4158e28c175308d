"""Verify a claim that is recorded or uploaded in the browser."""

import random
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.reading import read_audio
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.verifier.verifier import Verifier
from speakerlab.views.claim_plots import plot_explanation
from speakerlab.views.live import Panel, TextLabel, make_row, render_image
from speakerlab.views.microphone import Microphone

_MAX_PROMPT_WORDS = 4


class Upload(Panel):
    """A widget in which `verifier` decides on recorded or uploaded audio, again whenever the claim changes.

    The audio is kept in memory only. With "random prompt", each attempt must say a new sequence of enrolled words.
    """

    fallback = "Run the notebook in JupyterLab to record or upload a claim."

    def __init__(self, verifier: Verifier | None) -> None:
        self.verifier = verifier
        self.speaker = widgets.Dropdown(options=verifier.speakers if verifier else (), description="claim")
        self.phrase = widgets.Dropdown(options=verifier.phrases if verifier else (), description="phrase")
        self.use_prompt = widgets.Checkbox(description="random prompt", indent=False)
        self.status, self.details, self.prompt = TextLabel("Record or upload the claim."), widgets.VBox(), TextLabel()
        self.microphone = Microphone(self._handle_audio, self._reset_result)
        self._named_audio: tuple[str, Audio] | None = None
        self._prompt_text = ""
        controls = self.speaker, self.phrase, self.use_prompt
        super().__init__([make_row(*controls), self.prompt, self.microphone, self.status, self.details])
        for control in controls:
            control.observe(self._handle_claim_change, "value")

    def _list_words(self) -> list[str]:
        """Return the phrases that the selected speaker has enrolled."""
        speakers_by_phrase = self.verifier.registry.speakers_by_phrase if self.verifier else {}
        return [phrase for phrase, speakers in speakers_by_phrase.items() if self.speaker.value in speakers]

    def _renew_prompt(self) -> None:
        words, previous = self._list_words() if self.use_prompt.value else [], self._prompt_text
        self._prompt_text, self.phrase.disabled = "", len(words) > 1
        while len(words) > 1 and self._prompt_text in ("", previous):
            self._prompt_text = " ".join(random.SystemRandom().sample(words, min(len(words), _MAX_PROMPT_WORDS)))
        notice = "A prompt needs two or more enrolled words of this speaker." * self.use_prompt.value
        self.prompt.text = f"Say: {self._prompt_text}" if self._prompt_text else notice

    def _evaluate_claim(self, name: str, audio: Audio, phrase: str) -> tuple[str, list[Any]]:
        """Return a sentence on whether the file `name` is the selected speaker's `phrase`, and the widgets below it."""
        assert self.verifier
        decision, figure = self.verifier.verify(self.speaker.value, phrase, audio), Figure((8, 7), layout="constrained")
        plot_explanation(decision, axes=list(figure.subplots(4)))
        image = render_image(figure, "The score among those of clients and impostors, and the scores of each segment")
        return f"{name} as {decision.speaker} saying {decision.phrase}: {decision}", [image]

    def _handle_audio(self, name: str, content: bytes) -> None:
        audio = read_audio(content, name=name)
        self._named_audio = None if self._prompt_text else (name, audio)  # an answer is valid for one prompt only
        self._update_result(name, audio, self._prompt_text or self.phrase.value)
        self._renew_prompt()

    def _handle_claim_change(self, _: object) -> None:
        self._renew_prompt()
        if self._named_audio and not self._prompt_text:
            try:
                self._update_result(*self._named_audio, self.phrase.value)
            finally:
                self.microphone.show_progress("")

    def _reset_result(self, message: str) -> None:
        self._named_audio, self.status.text, self.details.children = None, message, []

    def _update_result(self, name: str, audio: Audio, phrase: str) -> None:
        self.status.text, self.details.children = "", []
        try:
            self.status.text, self.details.children = self._evaluate_claim(name, audio, phrase)
        except AudioError as error:
            self.status.text = f"{name}: {str(error).removeprefix('the recording: ')}"
        except SpeakerlabError as error:
            self.status.text = str(error)
