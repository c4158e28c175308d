import io
import subprocess
import sys

import av
import numpy as np
import pytest
import scipy.signal
import soundfile

from speakerlab.corpus.audio import NARROW_RATE, WIDE_RATE, Audio
from speakerlab.corpus.bandwidth import measure_bandwidth, select_sample_rate
from speakerlab.corpus.loading import load_corpus
from speakerlab.corpus.reading import read_audio
from speakerlab.support.errors import AudioError, UnusableAudioError

LOSSLESS = ["WAV PCM_16", "WAV PCM_24", "WAV FLOAT", "WAV ULAW", "WAVEX PCM_24", "RF64 PCM_16", "FLAC PCM_16"]
LOSSLESS += ["NIST PCM_16", "NIST ULAW", "AIFF PCM_16"]
LOSSY = ["mp3 libmp3lame", "ipod aac", "webm libopus", "ogg libopus"]


def encode_soundfile(samples, rate=16_000, encoding="WAV PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, format=encoding.split()[0], subtype=encoding.split()[1])
    return file.getvalue()


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def encode_ffmpeg(samples, encoding, rate=16_000, piped=False):
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", format=encoding.split()[0]) as container:
        stream = container.add_stream(encoding.split()[1], rate=rate, layout="mono")
        stream.codec_context.bit_rate = 3 * rate
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()


def measure_correlation(audio, samples):
    """Return the maximum normalised cross-correlation over all lags."""
    resampled = audio.resample(16_000).samples
    return (
        np.abs(scipy.signal.correlate(resampled, samples)).max() / np.linalg.norm(resampled) / np.linalg.norm(samples)
    )


@pytest.mark.parametrize("encoding", LOSSLESS)
def test_lossless_format_is_decoded(tmp_path, make_word, encoding):
    (tmp_path / "take.raw").write_bytes(encode_soundfile(make_word(), 22_050, encoding))
    audio = read_audio(tmp_path / "take.raw")
    assert (audio.rate, audio.samples.dtype) == (22_050, np.float32)
    np.testing.assert_allclose(audio.samples, make_word(), atol=0.02 if "ULAW" in encoding else 1e-4)


@pytest.mark.parametrize("encoding", [*LOSSY, "OGG VORBIS"])
def test_lossy_format_is_decoded(make_word, encoding):
    audio = read_audio(
        encode_soundfile(make_word(), encoding=encoding) if encoding.isupper() else encode_ffmpeg(make_word(), encoding)
    )
    assert audio.seconds == pytest.approx(0.5, abs=0.07)
    assert measure_correlation(audio, make_word()) > 0.9
    assert select_sample_rate(audio) == WIDE_RATE


@pytest.mark.parametrize("encoding", ["wav pcm_s16le", "flac flac", "webm libopus", "mp3 libmp3lame"])
def test_stream_without_declared_length_is_decoded(make_word, encoding):
    audio = read_audio(io.BytesIO(encode_ffmpeg(make_word(), encoding, piped=True)))
    assert audio.seconds == pytest.approx(0.5, abs=0.12)
    assert measure_correlation(audio, make_word()) > 0.9


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000])
def test_piped_wav_is_decoded_completely(make_word, size):
    original = encode_soundfile(make_word())
    piped = original[:4] + size.to_bytes(4, "little") + original[8:40] + size.to_bytes(4, "little") + original[44:]
    np.testing.assert_array_equal(read_audio(piped).samples, read_audio(original).samples)


@pytest.mark.parametrize("other", ["same", "dead", "inverted", "hum"])
@pytest.mark.parametrize("channel_order", [1, -1])
def test_stereo_selects_speech_channel(make_word, other, channel_order):
    second = {
        "same": make_word(),
        "dead": 0 * make_word(),
        "inverted": -make_word(),
        "hum": 0.3 * np.sin(np.arange(8000) / 16 * np.pi / 10),
    }
    audio = read_audio(encode_soundfile(np.column_stack([make_word(), second[other]][::channel_order])))
    np.testing.assert_allclose(np.abs(audio.samples), np.abs(make_word()), atol=1e-4)


def test_two_talkers_require_channel_argument(make_word):
    pair = np.column_stack([make_word(1, seconds=1), make_word(2, seconds=1) / 3])
    with pytest.raises(AudioError, match=r"^call: channels 0 and 1 hold different talkers"):
        read_audio(encode_soundfile(pair), name="call")
    for channel in (0, 1):
        np.testing.assert_allclose(
            read_audio(encode_soundfile(pair), channel=channel).samples, pair[:, channel], atol=1e-4
        )
    with pytest.raises(AudioError, match="no channel 2"):
        read_audio(encode_soundfile(pair), channel=2)


def test_alternating_talkers_with_crosstalk_are_refused(make_word):
    turns = np.column_stack([np.r_[make_word(1), make_word(2) / 5], np.r_[make_word(1) / 5, make_word(2)]])
    with pytest.raises(AudioError, match="different talkers"):
        read_audio(encode_soundfile(turns))


def test_one_talker_at_two_microphones_is_accepted(make_word):
    responses = np.random.default_rng(0).standard_normal((2, 4000)) * np.exp(-np.arange(4000) / 600) / 40
    responses[0, 0] = responses[1, 12] = 0.6
    assert (
        measure_correlation(
            read_audio(
                encode_soundfile(np.column_stack([np.convolve(make_word(), response) for response in responses]))
            ),
            make_word(),
        )
        > 0.7
    )


@pytest.mark.parametrize("piped", [False, True])
def test_concatenated_wav_files_are_merged(make_word, piped):
    chunks = [encode_soundfile(part) for part in np.split(make_word(), [2000, 2500])]
    joined = b"".join(chunk[:40] + b"\xff" * 4 + chunk[44:] if piped else chunk for chunk in chunks)
    original = read_audio(encode_soundfile(make_word())).samples
    np.testing.assert_array_equal(read_audio(joined).samples, original)
    np.testing.assert_array_equal(read_audio(joined, span=(0.1, 0.3)).samples, original[1600:4800])


def test_other_concatenated_files_are_refused(make_word):
    wav = encode_soundfile(make_word())
    cases = [
        (2 * encode_soundfile(make_word(), encoding=f"{encoding} PCM_16"), "joined")
        for encoding in ("FLAC", "AIFF", "NIST", "RF64")
    ]
    cases += [
        (2 * encode_ffmpeg(make_word(), "ipod aac"), "joined"),
        (wav + encode_soundfile(make_word(), 8000), "joined"),
    ]
    for data, cause in [*cases, (wav + wav[:9000], "cut off"), (wav + wav[44:], "more sound than its header says")]:
        with pytest.raises(AudioError, match=cause):
            read_audio(data)


@pytest.mark.parametrize("tail", [b"LIST\x88\x13\0\0" + b"a" * 5000, b"ID3" + b"a" * 5000, bytes(5000)], ids=len)
def test_trailing_tags_and_padding_are_ignored(make_word, tail):
    assert read_audio(encode_soundfile(make_word()) + tail).seconds == 0.5


@pytest.mark.parametrize(("gain", "encoding"), [(1e-3, "WAV PCM_16"), (1e-7, "WAV FLOAT"), (32768, "WAV FLOAT")])
def test_extreme_gain_is_decoded(make_word, gain, encoding):
    audio = read_audio(encode_soundfile(make_word() * gain, encoding=encoding))
    assert measure_correlation(audio, make_word()) > 0.97
    assert np.abs(audio.samples).max() <= 1


@pytest.mark.parametrize("encoding", ["WAV PCM_16", "FLAC PCM_16", "MP3 MPEG_LAYER_III", "ogg libopus"])
def test_span_of_long_recording_is_decoded(make_word, encoding):
    long_samples = np.zeros(8000 * 125, np.float32)
    long_samples[8000 * 122 :][:4000] = make_word(rate=8000)
    data = (
        encode_soundfile(long_samples, 8000, encoding)
        if encoding.isupper()
        else encode_ffmpeg(long_samples, encoding, 8000)
    )
    audio = read_audio(data, span=(122, 122.5))
    assert audio.seconds == 0.5
    assert np.corrcoef(audio.resample(8000).samples, make_word(rate=8000))[0, 1] > 0.7
    with pytest.raises(AudioError, match="past the end"):
        read_audio(data, span=(124, 127))
    with pytest.raises(AudioError, match="limit of 120 s"):
        read_audio(data)


def test_long_recording_is_refused_before_decoding(make_word, monkeypatch):
    monkeypatch.delattr(soundfile.SoundFile, "read")
    with pytest.raises(AudioError, match="limit of 120 s"):
        read_audio(encode_soundfile(np.zeros(8000 * 121), 8000))


def test_long_stream_without_declared_length_is_refused():
    with pytest.raises(AudioError, match="limit of 120 s"):
        read_audio(encode_ffmpeg(np.zeros(8000 * 121, np.float32), "matroska pcm_s16le", 8000, piped=True))


@pytest.mark.parametrize("encoding", [*LOSSLESS, *LOSSY, "OGG VORBIS"])
@pytest.mark.parametrize("kept_fraction", [0.002, 0.5, 0.8])
def test_truncated_file_is_refused(make_word, encoding, kept_fraction, capfd):
    data = (
        encode_soundfile(make_word(seconds=2), encoding=encoding)
        if encoding.isupper()
        else encode_ffmpeg(make_word(seconds=2), encoding)
    )
    with pytest.raises(AudioError, match=r"^take: cut off"):
        read_audio(data[: round(len(data) * kept_fraction)], name="take")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"path,speaker,phrase\n" * 200, "not audio"),
        (np.random.default_rng(0).bytes(50_000), "not audio"),
        (encode_soundfile(np.zeros(0)), "too short|cut off"),
        (encode_soundfile(np.linspace(0, 1, 800)), "too short"),
        (encode_soundfile(np.zeros(8000)), "silent"),
        (encode_soundfile(np.full(8000, 0.25)), "silent"),
        (encode_soundfile(np.random.default_rng(0).integers(-1, 2, 8000, dtype=np.int16)), "silent"),
        (encode_soundfile(np.r_[np.linspace(0, 1, 8000), np.nan], encoding="WAV FLOAT"), "NaN"),
        (encode_soundfile(np.linspace(0, 1, 8000), 6000), "6000 Hz"),
        (b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n".ljust(9000), "compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_file_and_cause(tmp_path, data, cause):
    (tmp_path / "take.wav").write_bytes(data)
    with pytest.raises(AudioError, match=rf"take\.wav: .*({cause})") as error:
        read_audio(tmp_path / "take.wav")
    assert "\n" not in str(error.value)
    assert isinstance(error.value, UnusableAudioError) == (cause in ("too short", "silent", "6000 Hz"))


def test_missing_file_or_directory_raises(tmp_path):
    for path in (tmp_path / "none.wav", tmp_path):
        with pytest.raises(AudioError, match=f"{path.name}: cannot be read"):
            read_audio(path)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_not_followed(tmp_path, make_word, text):
    (tmp_path / "real.mp3").write_bytes(encode_ffmpeg(make_word(), LOSSY[0]))
    (tmp_path / "list.m3u8").write_text(text)
    with pytest.raises(AudioError, match="not audio"):
        read_audio(tmp_path / "list.m3u8")


@pytest.mark.parametrize("encoding", ["WAV PCM_16", "FLAC PCM_16", "NIST PCM_16", *LOSSY])
def test_corrupted_file_raises_only_audio_error(make_word, encoding):
    data = np.frombuffer(
        encode_soundfile(make_word(), encoding=encoding)
        if encoding.isupper()
        else encode_ffmpeg(make_word(), encoding),
        np.uint8,
    )
    rng = np.random.default_rng(0)
    for _ in range(60):
        damaged = data.copy()
        damaged[rng.integers(rng.choice([60, 600, len(data)]), size=3)] = rng.integers(256, size=3)
        try:
            audio = read_audio(damaged.tobytes())
        except AudioError:
            continue
        assert np.isfinite(audio.samples).all()


def test_wav_loading_imports_no_slow_library(write_files):
    code = "import sys, speakerlab as sl; corpus = sl.load_corpus(sys.argv[1]); corpus.health().notes; "
    code += "corpus.recordings[0].read().resample(44_100).declip_and_resample(16_000); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", code, write_files("a/b/1.wav")], capture_output=True, text=True, check=True
    )
    assert not {"av", "librosa", "pandas", "pooch", "scipy.signal"} & set(process.stdout.split())


def limit_bandwidth(samples, low_rate, rate=16_000):
    """Resample 16 kHz `samples` to `low_rate` and then to `rate`, and quantise them to 16 bits."""
    return read_audio(encode_soundfile(Audio(samples, 16_000).resample(low_rate).resample(rate).samples, rate))


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize(("low_rate", "expected"), [(8000, NARROW_RATE), (11_025, NARROW_RATE), (16_000, WIDE_RATE)])
def test_bandwidth_matches_lowest_resampling_rate(make_word, rate, low_rate, expected):
    audio = limit_bandwidth(make_word(), low_rate, rate)
    assert measure_bandwidth(audio) == pytest.approx(low_rate / 2, abs=260)
    assert select_sample_rate(audio) == expected


def test_narrow_band_is_detected_despite_clipping_and_padding(make_word):
    samples = np.pad(np.clip(limit_bandwidth(make_word(), 8000).samples, -0.3, 0.3), 20_000)
    assert select_sample_rate(Audio(samples, 16_000)) == NARROW_RATE


def test_bandwidth_below_telephone_is_refused(make_word):
    with pytest.raises(AudioError, match=r"bandwidth is about 2\d\d\d Hz"):
        select_sample_rate(limit_bandwidth(make_word(), 4000))


def test_real_speech_bandwidth_is_classified(real_speech):
    wide = [read_audio(path) for path in sorted(real_speech.glob("asc/dataset/*/*"))[::23]]
    assert np.mean([select_sample_rate(audio) == WIDE_RATE for audio in wide]) > 0.97
    assert {select_sample_rate(limit_bandwidth(audio.samples, 8000)) for audio in wide} == {NARROW_RATE}
    assert {select_sample_rate(read_audio(path)) for path in real_speech.glob("fsdd/recordings/*_1.wav")} == {
        NARROW_RATE
    }


def test_reverberation_does_not_change_band_class(real_speech):
    response = read_audio(real_speech / "rooms/living-room.flac").samples
    paths = sorted(real_speech.glob("asc/dataset/*/*"))[::47]
    reverberant = [scipy.signal.fftconvolve(read_audio(path).samples, response) for path in paths]
    reverberant = [0.5 * samples / np.abs(samples).max() for samples in reverberant]
    assert (
        np.mean([select_sample_rate(limit_bandwidth(samples, 16_000, 44_100)) == WIDE_RATE for samples in reverberant])
        > 0.96
    )
    assert {select_sample_rate(limit_bandwidth(samples, 8000, 44_100)) for samples in reverberant} == {NARROW_RATE}


def test_spectral_tilt_is_wide_and_quiet_telephone_audio_is_narrow(make_word):
    filtered = scipy.signal.sosfilt(scipy.signal.butter(3, 400, fs=16_000, output="sos"), make_word())
    assert select_sample_rate(Audio(filtered.astype(np.float32), 16_000)) == WIDE_RATE
    assert select_sample_rate(limit_bandwidth(make_word() / 150, 8000)) == NARROW_RATE


@pytest.mark.parametrize(
    ("extension", "encoding"),
    [
        ("MOV", "mov aac"),
        ("qta", "mov aac"),
        ("3g2", "3g2 aac"),
        ("m4b", "ipod aac"),
        ("mkv", "matroska flac"),
        ("avi", "avi pcm_s16le"),
        ("wmv", "asf wmav2"),
        ("mp2", "mp2 mp2"),
    ],
)
def test_container_is_loaded_from_directory(tmp_path, make_word, extension, encoding):
    (tmp_path / f"ann.{extension}").write_bytes(encode_ffmpeg(make_word(), encoding))
    (recording,) = load_corpus(tmp_path, layout="{speaker}").recordings
    assert measure_correlation(recording.read(), make_word()) > 0.9


@pytest.mark.parametrize(
    ("extension", "encoding"),
    [("pcm", "s16le pcm_s16le"), ("RAW", "s16le pcm_s16le"), ("ulaw", "mulaw pcm_mulaw"), ("alaw", "alaw pcm_alaw")],
)
def test_headerless_file_is_decoded_at_sample_rate(tmp_path, make_word, extension, encoding):
    (path := tmp_path / f"take.{extension}").write_bytes(encode_ffmpeg(make_word(), encoding))
    audio = read_audio(path, sample_rate=8000)
    assert audio.rate == 8000
    np.testing.assert_allclose(audio.samples, make_word(), atol=0.02 if "law" in extension else 1e-4)
    segment = read_audio(path.read_bytes(), name=path.name, span=(0.25, 0.5), sample_rate=8000)
    np.testing.assert_array_equal(segment.samples, audio.samples[2000:4000])
    with pytest.raises(AudioError, match=rf"take\.{extension}: .*set `sample_rate`"):
        read_audio(path)


def test_header_overrides_sample_rate(tmp_path, make_word):
    (tmp_path / "take.pcm").write_bytes(encode_soundfile(make_word()))
    assert read_audio(tmp_path / "take.pcm", sample_rate=8000).rate == 16_000
