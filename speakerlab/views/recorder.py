"""Record takes into a directory, and verify a claim against the speakers who have recorded there."""

import re
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure
from scipy.signal import fftconvolve

from speakerlab.corpus.audio import NARROW_RATE, Audio
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.reading import read_audio
from speakerlab.corpus.recordings import ENROLMENT_TAKES, Corpus
from speakerlab.corpus.takes import Recording, make_natural_sort_key
from speakerlab.evaluation.examples import Take
from speakerlab.models.features import PAPER_A
from speakerlab.support.errors import AudioError, SpeakerlabError
from speakerlab.support.files import expand_path, write_atomically
from speakerlab.trials.names import normalise_name
from speakerlab.verifier.threshold import describe_missing_trials
from speakerlab.verifier.verifier import Verifier
from speakerlab.views.claim_plots import NO_RATE, explore_own_takes
from speakerlab.views.live import Panel, TextLabel, make_row, render_image
from speakerlab.views.microphone import Microphone, encode_wav
from speakerlab.views.notebook import listen
from speakerlab.views.sound_plots import plot_waveform
from speakerlab.views.upload import Upload

_INVALID_NAME = re.compile(r'[<>:"/\\|?*]|^\.|\.$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.I)  # on any file system
_MAX_CLIPPED_FRACTION, _MIN_PEAK_DB = 0.001, -40
_MIN_COPY_CORRELATION = 0.9
_TAKE_PATTERN = "*/*/*.*"


class Recorder(Panel):
    """A widget that records or uploads takes, and saves each as `folder/SPEAKER/PHRASE/TAKE.wav`.

    It rejects audio with no speech, a copy of any saved take, and an existing name until the user confirms that name.
    Several kernels may record into one `folder`.
    """

    fallback = "Run the notebook in JupyterLab to record your voice."

    def __init__(self, folder: str | Path) -> None:
        self.directory = expand_path(folder).absolute()
        self.speaker, self.phrase = widgets.Text(description="name"), widgets.Text(description="phrase")
        self.microphone = Microphone(self._save_take, self._refresh_takes, multiple=True)
        self.status, self.takes = TextLabel(), widgets.VBox()
        self.confirm_button = widgets.Button(description="Yes, this is me", button_style="warning")
        self._is_confirmed = False
        self._redo_path: Path | None = None
        self._get_preview = lru_cache(64)(_build_preview)
        self._get_signature = lru_cache(4096)(lambda path, _version: _compute_signature(read_audio(path)))
        status_row = make_row(self.status, self.confirm_button)
        super().__init__([make_row(self.speaker, self.phrase), self.microphone, status_row, self.takes])
        self.confirm_button.on_click(self._confirm_name)
        for control in (self.speaker, self.phrase):
            control.observe(self._handle_name_change, "value")
        self._refresh_takes()

    def get_take_directory(self) -> Path:
        """Return the directory for the typed name and phrase. Existing directories match case-insensitively."""
        directory = self.directory
        for name in (normalise_name(self.speaker.value), normalise_name(self.phrase.value)):
            if not name:
                raise SpeakerlabError("Type your name and a phrase of two or three words, then press Record.")
            if _INVALID_NAME.search(name) or len(name.encode()) > 200:
                raise SpeakerlabError(f"{name!r} is not a valid directory name; use letters, digits and spaces.")
            matches = (path for path in directory.glob("*/") if normalise_name(path.name).casefold() == name.casefold())
            directory = next(matches, directory / name)
        return directory

    def _needs_confirmation(self, directory: Path) -> bool:
        return not self._is_confirmed and any(directory.parent.glob("*/*.*"))

    def _save_take(self, name: str, content: bytes) -> None:
        directory = self.get_take_directory()
        if self._needs_confirmation(directory):
            raise SpeakerlabError("Not saved: answer this question, and then record or upload again.")
        try:
            audio = read_audio(content, name=name)
            Take(audio, PAPER_A)
        except AudioError as error:
            raise SpeakerlabError(f"Not saved: {error}. Check the microphone and try again.") from None
        if duplicate := self._find_duplicate(audio):
            raise SpeakerlabError(f"Not saved: {name} is a copy of {duplicate}. Each take must be a new recording.")
        path, self._redo_path, self._is_confirmed = self._redo_path or _reserve_take_path(directory), None, True
        with write_atomically(path) as file:
            file.write(encode_wav(audio.samples / max(1, np.abs(audio.samples).max()), audio.rate))
        self._refresh_takes(f"Saved {path.relative_to(self.directory).as_posix()}. {_get_level_warning(audio)}")

    def _find_duplicate(self, audio: Audio) -> str:
        """Return the relative path of a saved take with the same waveform at any level, rate or delay, or else ""."""
        signature = _compute_signature(audio)[::-1]
        for path in self.directory.glob(_TAKE_PATTERN):
            with suppress(AudioError, FileNotFoundError):
                correlations = fftconvolve(self._get_signature(path, path.stat().st_mtime_ns), signature)
                if np.abs(correlations).max() > _MIN_COPY_CORRELATION:
                    return path.relative_to(self.directory).as_posix()
        return ""

    def _handle_name_change(self, change: Any) -> None:
        self._redo_path, self._is_confirmed = None, self._is_confirmed and change.owner is self.phrase
        self._refresh_takes()

    def _confirm_name(self, _: object) -> None:
        self._is_confirmed = True
        self._refresh_takes()

    def _refresh_takes(self, message: str = "") -> None:
        """List the takes of the typed name and phrase, and display `message` followed by the next step."""
        try:
            directory = self.get_take_directory()
        except SpeakerlabError as error:
            self.status.text = f"{message.removesuffix(str(error))} {error}"
            self.takes.children, self.confirm_button.layout.display = [], "none"
            return
        paths = sorted(directory.glob("*.wav"), key=lambda path: make_natural_sort_key(path.stem))
        if is_locked := self._needs_confirmation(directory):
            next_step = f"{directory.parent.name} has already recorded. Is this you? If not, type another name."
        elif len(paths) < ENROLMENT_TAKES:
            next_step = f"Record take {len(paths) + 1} of {ENROLMENT_TAKES}."
        else:
            next_step = f"{len(paths)} takes are enough to enrol."
        self.takes.children = [self._build_take_row(path, is_locked) for path in paths]
        self.status.text, self.confirm_button.layout.display = f"{message} {next_step}", None if is_locked else "none"

    def _build_take_row(self, path: Path, is_locked: bool) -> widgets.HBox:
        """Return the Redo and Delete buttons and the preview of the take at `path`."""

        def toggle_redo(_: object) -> None:
            self._redo_path = None if self._redo_path == path else path
            notice = f"The next recording replaces take {path.stem}. Press its Redo again to keep it."
            self.status.text = notice if self._redo_path else f"Take {path.stem} is kept."

        def delete_take(button: widgets.Button) -> None:
            if button.button_style:
                path.unlink(missing_ok=True)
                self._redo_path = None
                self._refresh_takes(f"Deleted take {path.stem}.")
            else:
                button.description, button.button_style = "Really delete?", "danger"

        buttons = []
        for action, handler in (("Redo", toggle_redo), ("Delete", delete_take)):
            buttons.append(widgets.Button(description=f"{action} take {path.stem}", disabled=is_locked))
            buttons[-1].layout.width = "115px"
            buttons[-1].on_click(handler)
        return make_row(*buttons, *self._get_preview(path, path.stat().st_mtime_ns))


class FolderClaim(Upload):
    """A widget that verifies a claim against the takes that are in the directory of `recorder` at that moment.

    While the phrase has no threshold, the widget shows DTW distances from the speaker's own takes, and the number of
    missing speakers. `system`, `false_accept_rate` and `background` are as for `Verifier.enroll`.
    """

    def __init__(
        self,
        recorder: Recorder,
        system: Any = "default",
        *,
        false_accept_rate: float = 0.01,
        background: Corpus | None = None,
    ) -> None:
        super().__init__(None)
        self._recorder, self._system, self._background = recorder, system, background
        self._false_accept_rate, self._enrolled_digest = false_accept_rate, ""
        self._recordings: tuple[Recording, ...] = ()
        self._select_recorded_claim()
        recorder.takes.observe(self._select_recorded_claim, "children")

    def _list_words(self) -> list[str]:
        return sorted({take.phrase for take in self._recordings if take.speaker == self.speaker.value})

    def _evaluate_claim(self, name: str, audio: Audio, phrase: str) -> tuple[str, list[Any]]:
        self.microphone.show_progress("Checking the takes…")
        speaker, words = self.speaker.value, self._list_words() if self._prompt_text else [phrase]
        corpus = self._load_takes(phrases=words)
        hint = next(filter(None, (self._describe_missing_speakers(corpus, word) for word in words)), "")
        if hint:  # the speakers of other phrases may be enough for a phrase-independent backend
            corpus = self._load_takes()
        if not (reason := self._enrol_speakers(corpus, words)):
            assert self.verifier
            sentence, details = super()._evaluate_claim(name, audio, phrase)
            exclusions = (f"Left out: {entry.path}: {entry.reason}." for entry in self.verifier.left_out)
            return sentence, [*details, *map(TextLabel, [*self.verifier.notes, *exclusions])]
        if self._prompt_text:
            raise SpeakerlabError(f"A prompt needs a threshold for each word. {hint or reason}")
        if len(speaker_takes := corpus.takes(speaker, phrase)) < 2:
            raise SpeakerlabError(f"First record two or more takes of {speaker} saying {phrase}.")
        return f"{NO_RATE} {hint or reason}", [explore_own_takes(speaker_takes, audio)]

    def _enrol_speakers(self, corpus: Corpus, words: list[str]) -> str:
        """Enrol `corpus` unless it is enrolled already. Return why one of `words` has no threshold, or else ""."""
        if not self.verifier or corpus.digest != self._enrolled_digest:
            self.microphone.show_progress(f"Enrolling {len(corpus.recordings)} takes…")
            try:
                self.verifier = Verifier.enroll(
                    corpus, self._system, false_accept_rate=self._false_accept_rate, background=self._background
                )
            except SpeakerlabError as error:
                return f"Cause: {error}."
            self._enrolled_digest = corpus.digest
        return next(filter(None, map(self.verifier.shortages.get, words)), "")

    def _load_takes(self, **options: Any) -> Corpus:
        if not any(self._recorder.directory.glob(_TAKE_PATTERN)):
            raise SpeakerlabError("Record your takes above first.")
        return load_corpus(self._recorder.directory, layout="{speaker}/{phrase}/{take}", **options)

    def _handle_audio(self, name: str, content: bytes) -> None:
        if not self._prompt_text:  # an update would replace the prompt that `content` answers
            self._update_options(self.speaker.value, self.phrase.value)  # another kernel may have saved takes
        super()._handle_audio(name, content)

    def _select_recorded_claim(self, _: object = None) -> None:
        speaker, phrase = self.speaker.value, self.phrase.value
        with suppress(SpeakerlabError):
            speaker, phrase = map(normalise_name, self._recorder.get_take_directory().parts[-2:])
        self._update_options(speaker, phrase)

    def _update_options(self, speaker: str | None, phrase: str | None) -> None:
        """List the recorded speakers and phrases without decoding audio, and select `speaker` and `phrase`."""
        self._reset_result("")
        try:
            corpus = self._load_takes(check=False)
        except SpeakerlabError as error:
            self.status.text = str(error)
            return
        self._recordings = corpus.recordings
        for control, names, name in ((self.speaker, corpus.speakers, speaker), (self.phrase, corpus.phrases, phrase)):
            control.options, control.value = names, name if name in names else names[0]
        self._renew_prompt()
        hint = self._describe_missing_speakers(corpus, self.phrase.value) * (len(corpus.phrases) == 1)
        self.status.text = f"{hint} Record or upload a claim."

    def _describe_missing_speakers(self, corpus: Corpus, phrase: str) -> str:
        return people_needed(corpus, phrase, self._false_accept_rate) if self._background is None else ""


def people_needed(corpus: Corpus, phrase: str, false_accept_rate: float) -> str:
    """Return sentences on how many more speakers `phrase` needs for a threshold at `false_accept_rate`, or ""."""
    take_counts = [len(takes) for speaker in corpus.speakers if (takes := corpus.takes(speaker, phrase))]
    missing_count = 0 if take_counts else 1
    while describe_missing_trials(take_counts + [ENROLMENT_TAKES] * missing_count, false_accept_rate, False):
        missing_count += 1
    if not missing_count:
        return ""
    return (
        f"So far {len(take_counts)} {'person has' if len(take_counts) == 1 else 'people have'} recorded {phrase!r}. "
        f"A threshold that passes {100 * false_accept_rate:g}% of impostors needs {missing_count} more, with "
        f'{ENROLMENT_TAKES} takes each. Or set background = "fsdd" in the first cell, and run all cells again.'
    )


def _reserve_take_path(directory: Path) -> Path:
    """Create an empty file with the lowest unused take number in `directory`. Two kernels never get the same path."""
    directory.mkdir(parents=True, exist_ok=True)
    used_stems = {path.stem for path in directory.iterdir()}
    paths = (directory / f"{number}.wav" for number in count(1) if str(number) not in used_stems)
    while True:
        with suppress(FileExistsError):
            (path := next(paths)).touch(exist_ok=False)
            return path


def _build_preview(path: Path, _version: int) -> list[Any]:
    """Return the waveform, player and level of the take at `path` as widgets. `_version` is only a cache key."""
    try:
        audio = read_audio(path)
        take, figure = Take(audio, PAPER_A), Figure((3, 0.55))
    except AudioError as error:
        return [TextLabel(str(error).removeprefix(f"{path}: "))]
    plot_waveform(take, ax=figure.add_axes((0, 0, 1, 1))).set_axis_off()
    summary = f"{take.seconds:.1f} s of speech, peak {_compute_peak_db(audio):z.0f} dB. {_get_level_warning(audio)}"
    waveform = render_image(figure, "The waveform, with the speech shaded")
    return [waveform, widgets.HTML(listen(audio).data), TextLabel(summary)]


def _compute_signature(audio: Audio) -> np.ndarray:
    """Return the narrow-band samples with unit norm, differenced so that mains hum does not dominate a correlation."""
    samples = np.diff(audio.resample(NARROW_RATE).samples)
    return samples / (np.linalg.norm(samples) or 1)


def _compute_peak_db(audio: Audio) -> float:
    return float(20 * np.log10(np.abs(audio.samples).max()))


def _get_level_warning(audio: Audio) -> str:
    if audio.clipped_fraction > _MAX_CLIPPED_FRACTION:
        return "Warning: the take is clipped. Press its Redo button, and record further from the microphone."
    if _compute_peak_db(audio) < _MIN_PEAK_DB:
        return "Warning: the take is very quiet. Press its Redo button, and record closer to the microphone."
    return ""
