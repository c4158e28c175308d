"""Decode audio files to mono samples: libsndfile reads the lossless formats, and FFmpeg (PyAV) the others.

The format is detected from the magic bytes. Only a headerless file is identified by its extension.
"""

import io
import math
import os
import re
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import soundfile

from speakerlab.corpus.audio import NARROW_RATE, Audio
from speakerlab.support.errors import AudioError, UnusableAudioError
from speakerlab.support.settings import parse_setting

MAX_SECONDS = 120
MIN_SECONDS = 0.1
HEADERLESS_SUBTYPES = {"pcm": "PCM_16", "raw": "PCM_16", "ulaw": "ULAW", "alaw": "ALAW"}

_MAX_RATE = 384_000
_DAMAGED = "cut off or damaged; copy or record it again"
_CONCATENATED = "several files joined end to end; save each alone, or join them in an audio editor"
_LOSSLESS_MAGIC = (b"RIFF", b"RF64", b"FORM", b"fLaC", b"NIST")
_AUDIO_MAGIC = re.compile(rb"(?s)(RIFF|RF64)....WAVE|FORM....AIF|fLaC|OggS|NIST|ID3|\.snd|caff|....ftyp|\x1aE\xdf\xa3")
_WAV_MAGIC = re.compile(rb"(?s)RIFF....WAVE")
_UNKNOWN_SIZE = 0x7F00_0000  # a program that writes to a pipe declares a size of 0, or at least this value
_FFMPEG_OPTIONS = {  # self-contained formats only: a playlist could reference other files or URLs
    "format_whitelist": "aac,aiff,amr,asf,au,avi,caf,flac,matroska,mov,mp3,ogg,w64,wav",
    "protocol_whitelist": "none",
}

type Span = tuple[float, float | None]
type Source = str | os.PathLike[str] | bytes | memoryview | BinaryIO


def read_audio(
    source: Source,
    *,
    name: str = "",
    span: Span = (0.0, None),
    channel: int | None = None,
    sample_rate: int | None = None,
) -> Audio:
    """Decode one recording to mono `Audio` at the file's sample rate.

    Parameters
    ----------
    source : path, bytes or binary file
    name : str, optional
        The name in error messages; by default, the path.
    span : (start, end) in seconds, optional
        The segment to read. The limit of 120 s applies to this segment.
    channel : int, optional
        A zero-based channel index. By default, the channel whose level varies most.
    sample_rate : int, optional
        The rate of a headerless `.pcm`, `.raw` (16-bit little-endian), `.ulaw` or `.alaw` file. Others ignore it.

    Raises
    ------
    AudioError
        If the file is missing, damaged, silent, too short or too long, or holds two talkers and `channel` is None.
    """
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", name))
    name, subtype = name or path or "the recording", HEADERLESS_SUBTYPES.get(path.rpartition(".")[2].lower())
    try:
        with _open_seekable(source) as file:
            if subtype and (header := file.read(12)) and not _AUDIO_MAGIC.match(header):
                return _validate_samples(*_decode_headerless(file, span, subtype, sample_rate), channel)
            return _validate_samples(*_decode_file(file, span), channel)
    except OSError as error:
        raise AudioError(f"{name}: cannot be read: {error.strerror}") from None
    except AudioError as error:
        raise type(error)(f"{name}: {error}") from None


def _open_seekable(source: Source) -> BinaryIO:
    if isinstance(source, str | os.PathLike):
        file = open(source, "rb", buffering=0)  # noqa: PTH123, SIM115  (read_audio closes it)
        if file.seekable():
            return file
        with file:
            return io.BytesIO(file.read())
    return io.BytesIO(source if isinstance(source, bytes | bytearray | memoryview) else source.read())


def _decode_headerless(file: BinaryIO, span: Span, subtype: str, sample_rate: int | None) -> tuple[np.ndarray, int]:
    if (rate := parse_setting("sample_rate", sample_rate)) is None:
        raise AudioError("the file has no header; set `sample_rate` to its rate in Hz, such as 8000 or 16000")
    decoded = _decode_lossless(file, span, format="RAW", subtype=subtype, endian="LITTLE", samplerate=rate, channels=1)
    return decoded or (np.empty((0, 1)), rate)


def _decode_file(file: BinaryIO, span: Span) -> tuple[np.ndarray, int]:
    """Return the (samples, channels) array and its sample rate."""
    file.seek(0)
    if not (header := file.read(1024)):
        raise AudioError("the file is empty")
    size, end = file.seek(0, os.SEEK_END), _read_declared_end(file, header)
    if end > size + 44 * header.startswith(b"RIFF"):  # some writers include the header in the data size
        raise AudioError("cut off: the file ends before its header says; copy or record it again")
    if _WAV_MAGIC.match(header) and end < size - 44:
        file.seek(end)
        if _WAV_MAGIC.search(trailer := file.read(), 0 if end else 1):
            file.seek(0)
            return _decode_file(io.BytesIO(_merge_wav_files(file.read())), span)
        if end and len(trailer.strip(b"\0")) > 2000 and not re.match(rb"(?s)\0?([\w ]{4}...\0|ID3|APETAG)", trailer):
            raise AudioError("holds more sound than its header says; save it again from an audio editor")
    is_piped = header.startswith(b"RIFF") and not end
    decoded = _decode_lossless(file, span) if header.startswith(_LOSSLESS_MAGIC) and not is_piped else None
    decoded = decoded or _decode_compressed(file, span)
    if span == (0, None) and (magic := re.search(rb"(?s)(fLaC|ftyp|AIFF|AIFC|NIST)....|WAVEds64", header[:16])):
        file.seek(magic.end())
        if magic[0] in file.read():  # the decoders stop after the first file
            raise AudioError(_CONCATENATED)
    return decoded


def _read_declared_end(file: BinaryIO, header: bytes) -> int:
    """Return the byte offset at which the header declares that the audio data ends, or 0 if it declares none."""
    if header.startswith((b"RIFF", b"FORM")) and header[8:12] != b"AVI ":
        return _find_data_chunk(file, header)[1]
    if header.startswith(b"RF64"):
        return int.from_bytes(header[20:28], "little")
    if header.startswith(b"NIST"):
        if re.search(rb"shorten|shortpack|wavpack", header):
            raise AudioError("compressed SPHERE; unpack it first, with sph2pipe or ffmpeg")
        return 1024 + math.prod(map(int, re.findall(rb"(?:sample_(?:count|n_bytes)|channel_count) -i (\d+)", header)))
    if header.startswith(b"OggS"):  # the last page's segment table declares its length
        start = file.seek(max(0, file.seek(0, os.SEEK_END) - 66_000))
        tail = file.read()
        table_offset = max(0, tail.rfind(b"OggS\0")) + 27
        segment_count = sum(tail[table_offset - 1 : table_offset])
        return start + table_offset + segment_count + sum(tail[table_offset : table_offset + segment_count])
    return 0


def _find_data_chunk(file: BinaryIO, header: bytes) -> tuple[int, int]:
    """Return the start and end offsets of the samples of a WAV or AIFF file. An undeclared end is 0."""
    start, end, chunk = 0, 12, b""
    while not chunk.startswith((b"data", b"SSND")):
        start = file.seek(end + end % 2) + 8
        if len(chunk := file.read(8)) < 8:
            raise AudioError(_DAMAGED)
        length = int.from_bytes(chunk[4:], "little" if header.startswith(b"RIFF") else "big")
        if length >= _UNKNOWN_SIZE or chunk[:4] == bytes(4) or chunk == b"data\0\0\0\0":
            return start, 0
        end = start + length
    return start, end


def _merge_wav_files(data: bytes) -> bytes:
    """Merge concatenated WAV files, which some browser recorders write, into one WAV file."""
    files = [data[a:b] for a, b in pairwise([*(match.start() for match in _WAV_MAGIC.finditer(data)), len(data)])]
    if len({tuple(re.findall(rb"(?s)fmt .{20}", file)[:1]) for file in files}) > 1:
        raise AudioError(_CONCATENATED)
    offsets = [_find_data_chunk(io.BytesIO(file), file) for file in files]
    if any(end > len(file) + 44 for file, (_, end) in zip(files, offsets, strict=True)):
        raise AudioError(_DAMAGED)
    samples = b"".join(file[start : end or None] for file, (start, end) in zip(files, offsets, strict=True))
    body = data[8 : offsets[0][0] - 4] + len(samples).to_bytes(4, "little") + samples
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def _decode_lossless(file: BinaryIO, span: Span, **raw_format: Any) -> tuple[np.ndarray, int] | None:
    """Decode with libsndfile. Return None for an unsupported encoding or a stream of undeclared length."""
    file.seek(0)
    try:
        decoder = soundfile.SoundFile(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()), **raw_format)
    except soundfile.LibsndfileError:
        return None
    with decoder:
        rate = decoder.samplerate
        if decoder.frames > 2**62 or decoder.subtype.startswith("MPEG"):
            return None
        sample_count = round(_validate_span(rate, decoder.frames / rate, span) * rate)
        try:
            if span[0]:
                decoder.seek(round(span[0] * rate))
            samples = decoder.read(sample_count, dtype="float32", always_2d=True)
        except soundfile.LibsndfileError:
            samples = np.empty(0)
        if len(samples) < sample_count - 1:
            raise AudioError(_DAMAGED)
        return samples, rate


def _decode_compressed(file: BinaryIO, span: Span) -> tuple[np.ndarray, int]:
    """Decode the first audio stream that FFmpeg has a codec for."""
    import av

    file.seek(0)
    container = None
    try:
        with av.open(file, "r", options=_FFMPEG_OPTIONS) as container:
            if not (streams := [stream for stream in container.streams.audio if stream.codec_context]):
                raise AudioError("holds no audio stream that can be decoded")
            return _decode_stream(container, streams[0], span)
    except AudioError:
        raise
    except av.FFmpegError, ValueError, OSError:
        file.seek(0)
        is_audio = container is not None or _AUDIO_MAGIC.match(file.read(12))
        raise AudioError(_DAMAGED if is_audio else "not audio; use WAV, FLAC, Ogg, MP3, m4a or webm") from None


def _decode_stream(container: Any, stream: Any, span: Span) -> tuple[np.ndarray, int]:
    import av

    start, end = span
    origin = float((stream.start_time or 0) * stream.time_base)
    duration = stream.duration * float(stream.time_base) if stream.duration else (container.duration or 0) / 1e6
    demuxer = container.format.name.split(",")[0]
    # FFmpeg estimates the duration of an untagged MP3, or of a raw or piped stream, from the bit rate.
    is_exact = demuxer in ("mov", "matroska", "ogg", "flac", "caf") or (demuxer == "mp3" and origin)
    if not (is_exact and (len(container.streams) == 1 or stream.duration)):
        duration = 0
    if duration:
        _validate_span(stream.codec_context.sample_rate, duration, span)
    if start > 1:
        container.seek(int((origin + start - 1) / stream.time_base), stream=stream)
    converter, blocks = av.AudioResampler(format="fltp"), list[np.ndarray]()
    rate, position = 0, 0.0
    for frame in container.decode(stream):
        if not rate:
            rate, position = frame.sample_rate, frame.time - origin if start > 1 else 0.0
        if position + frame.samples / rate > start:
            offset = max(0, round((start - position) * rate))
            blocks += [block.to_ndarray()[:, offset:] for block in converter.resample(frame)]
        position += frame.samples / rate
        if end is not None and position >= end:
            break
        if position - start > MAX_SECONDS:  # a browser's webm declares no duration, so stop at the limit
            _validate_span(rate, position - 0.05, span)
    else:
        if not rate or position < 0.98 * (duration - origin) - 0.12:
            raise AudioError(_DAMAGED)
    sample_count = round(_validate_span(rate, min(position, start + MAX_SECONDS), span) * rate)
    return np.concatenate(blocks or [np.empty((1, 0))], axis=1).T[:sample_count], rate


def _validate_span(rate: int, seconds: float, span: Span) -> float:
    """Return the duration of `span` in a file of `seconds`. Raise if the duration or `rate` is out of range."""
    if not NARROW_RATE <= rate <= _MAX_RATE:
        raise UnusableAudioError(f"its sample rate is {rate} Hz; record at 8000 to {_MAX_RATE} Hz")
    start, end = span
    if start > seconds or (end or 0) > seconds + 0.5:
        raise AudioError(f"the segment lies past the end of the {seconds:.2f} s recording")
    duration = (seconds if end is None else min(seconds, end)) - start
    if duration > MAX_SECONDS:
        raise UnusableAudioError(f"longer than the limit of {MAX_SECONDS} s; cut it into one phrase a file")
    return duration


def _validate_samples(samples: np.ndarray, rate: int, channel: int | None) -> Audio:
    """Return one channel of (samples, channels) as `Audio`. Raise if it is too short, not finite or silent."""
    if len(samples) < MIN_SECONDS * rate:
        error_type = UnusableAudioError if len(samples) else AudioError
        raise error_type(f"too short: {len(samples) / rate:.3f} s, where a phrase needs at least {MIN_SECONDS} s")
    low, high = float(samples.min()), float(samples.max())
    if not math.isfinite(high - low):
        raise AudioError("holds NaN or infinite samples; export it again")
    if (peak := max(high, -low)) > 2:  # floats on an integer scale
        samples = samples / np.float32(peak)
    if channel is not None and channel not in range(samples.shape[1]):
        raise AudioError(f"has no channel {channel}; it has {samples.shape[1]}, counted from 0")
    audio = Audio(samples if channel is None else samples[:, channel], rate)
    if np.ptp(audio.samples) < 1e-3 and len(np.unique(audio.samples)) <= 3:  # a constant, with or without dither
        raise UnusableAudioError("silent; check the microphone and record it again")
    return audio
