"""Write a corpus as WAV files."""

import io
import os
import re
from pathlib import Path

import numpy as np
import soundfile

from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.directories import SYNTHETIC_MARKER
from speakerlab.corpus.recordings import Corpus
from speakerlab.corpus.takes import Recording
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, write_atomically
from speakerlab.support.workers import map_parallel


def write_corpus(corpus: Corpus, folder: str | os.PathLike[str]) -> Path:
    """Write each recording as `folder/speaker/phrase/take.wav`, and return `folder`.

    A session's rank is prefixed to the take. An existing file is never replaced: other content in it is an error.
    """
    directory, paths = expand_path(folder), dict[Path, Recording]()
    tests = set(corpus.tests.recordings if isinstance(corpus, Benchmark) else ())
    for recording in corpus.recordings:
        for name in (recording.speaker, recording.phrase, recording.take):
            if not name or re.search(r"^\.|[/\\\0]", name):
                raise SpeakerlabError(
                    f"{recording.path}: {name!r} cannot be the name of a file or directory; rename it"
                )
        prefix = f"{recording.session_rank}-" if recording.session_rank else "test-" * (recording in tests)
        path = directory / recording.speaker / recording.phrase / f"{prefix}{recording.take}.wav"
        if paths.setdefault(path, recording) is not recording:
            raise SpeakerlabError(f"{recording.path} and {paths[path].path} are the same take; renumber one")
    try:
        map_parallel(_write_recording, [item for item in paths.items() if item[0].exists()], "Comparing recordings")
        if corpus.synthetic and not (directory / SYNTHETIC_MARKER).exists():
            with write_atomically(directory / SYNTHETIC_MARKER) as file:
                file.write(b"These voices are synthetic. While this file is here, speakerlab labels them so.\n")
        map_parallel(_write_recording, [item for item in paths.items() if not item[0].exists()], "Writing recordings")
    except OSError as error:
        raise SpeakerlabError(f"{directory}: cannot be written: {error.strerror}") from None
    return directory


def _write_recording(item: tuple[Path, Recording]) -> None:
    path, recording = item
    audio, wav = recording.read(), io.BytesIO()
    soundfile.write(wav, audio.samples / max(1, np.abs(audio.samples).max()), audio.rate, "PCM_24", format="WAV")
    if not path.exists():
        with write_atomically(path) as file:
            file.write(wav.getvalue())
    elif path.read_bytes() != wav.getvalue():
        raise SpeakerlabError(f"{path} is already there with other content; choose an empty directory")
