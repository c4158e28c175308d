"""Receive audio that is recorded or uploaded in the browser. `microphone.js` is the front end."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import soundfile
import traitlets

from speakerlab.support.errors import SpeakerlabError


class Microphone(anywidget.AnyWidget):
    """A record button with a level meter, and an upload button. Later widgets in its box are hidden while it is busy.

    `on_audio(name, content)` receives the bytes of each file, and a recording as 16-bit WAV. `on_error(message)`
    receives the errors of the browser and of `on_audio` after the last file. `multiple` allows several files at once.
    """

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = """
    .speakerlab-microphone { display: flex; flex-wrap: wrap; gap: 4px 10px; align-items: center; margin: 4px 2px }
    .speakerlab-microphone button { width: 148px; height: 28px }
    .speakerlab-microphone meter { width: 160px }
    .speakerlab-busy ~ * { visibility: hidden }
    """
    multiple = traitlets.Bool().tag(sync=True)

    def __init__(
        self, on_audio: Callable[[str, bytes], None], on_error: Callable[[str], None], *, multiple: bool = False
    ) -> None:
        super().__init__(multiple=multiple)
        self._on_audio, self._on_error, self._buffer = on_audio, on_error, bytearray()
        self._errors: list[str] = []
        self.on_msg(self._handle_message)

    def show_progress(self, status: str) -> None:
        """Display `status` beside a progress bar, and disable the buttons. An empty `status` enables them again."""
        self.send({"status": status})

    def _handle_message(self, _: object, header: dict[str, Any], buffers: list[memoryview]) -> None:
        try:
            self._receive_chunk(header, b"".join(buffers))
        except Exception as error:  # JupyterLab writes a traceback only to its log
            prefix = "" if isinstance(error, SpeakerlabError) else f"{type(error).__name__}: "
            self._errors.append(f"{prefix}{error}")
        if header["last_chunk"] and header["number"] == header["count"]:
            errors, self._errors = self._errors, []
            if errors:
                self._on_error(" ".join(dict.fromkeys(errors)))
            self.show_progress("")

    def _receive_chunk(self, header: dict[str, Any], chunk: bytes) -> None:
        if "error" in header:
            raise SpeakerlabError(header["error"])
        if header["offset"] not in (0, len(self._buffer)):
            raise SpeakerlabError(f"A part of {header['name']} was lost in the upload; try again.")
        self._buffer[header["offset"] :] = chunk
        if header["last_chunk"]:
            self.show_progress(f"Processing file {header['number']} of {header['count']}…")
            content, self._buffer = bytes(self._buffer), bytearray()
            if "rate" in header:
                content = encode_wav(np.frombuffer(content, "<f4"), header["rate"])
            self._on_audio(header["name"], content)


def encode_wav(samples: np.ndarray, rate: int) -> bytes:
    """Return `samples` at `rate` Hz as the bytes of a 16-bit WAV file."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples.clip(-1, 1), int(rate), "PCM_16", format="WAV")
    return buffer.getvalue()
