"""Concatenate isolated digits into longer phrases, like the cohort paper's. The result has no coarticulation."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from speakerlab.corpus.audio import Audio
from speakerlab.corpus.recordings import Corpus, Phrase, parse_digits
from speakerlab.corpus.takes import LeftOut, Recording, make_natural_sort_key
from speakerlab.support.errors import SpeakerlabError

_DEFAULT_SEQUENCES = ("2580361794", "1479630852")
_MARGIN_FRAMES = 6


def join_digits(corpus: Corpus, length: int, phrases: Sequence[str] | None) -> Corpus:
    """Build `phrases` of `length` digits. A take joins one speaker's digits with that take number, and shares none."""
    numbers = _spell_numbers(corpus, length, phrases)
    corpus = corpus.select(phrases={word for words in numbers.values() for word in words}).validate_recordings()
    groups: dict[tuple[object, ...], dict[str, Recording]] = defaultdict(dict)
    for digit in (*corpus.recordings, *corpus.unusable):
        groups[digit.speaker, digit.session_rank, make_natural_sort_key(digit.take)].setdefault(digit.phrase, digit)
    recordings, left_out, phrase_info = [], [replace(entry, recording=None) for entry in corpus.left_out], {}
    for number, words in numbers.items():
        counts = [corpus.phrase_info.get(word, Phrase(word)).phonemes or 0 for word in words]
        phrase_info[number] = Phrase(number, len(number), sum(counts) if all(counts) else None)
        for group in groups.values():
            if not (digits := [group[word] for word in words if word in group]):
                continue
            speaker, take, rank = digits[0].speaker, digits[0].take, digits[0].session_rank
            path = f"{speaker}/{number}/{rank}-{take}" if rank else f"{speaker}/{number}/{take}"
            read = partial(_concatenate_audio, [digit.read for digit in digits])
            joined = Recording(speaker, number, take, path, read, columns=digits[0].columns, session_rank=rank)
            if missing := [word for word in words if word not in group]:
                left_out.append(LeftOut(path, f"cannot be joined: this take has no {missing[0]!r}", joined))
            else:
                problem = next((f"{digit.path}: {digit.problem}" for digit in digits if digit.problem), "")
                recordings.append(replace(joined, problem=problem, unreadable=any(d.unreadable for d in digits)))
    name = f"{corpus.name}, joined digits"
    return Corpus(name, tuple(recordings), tuple(left_out), corpus.synthetic, phrase_info, corpus.notes)


def _spell_numbers(corpus: Corpus, length: int, phrases: Sequence[str] | None) -> dict[str, list[str]]:
    """Map each number to the corpus's phrases for its digits. At length 4, the default numbers are 2580 and 1479."""
    words = {parse_digits(phrase): phrase for phrase in corpus.phrases if len(parse_digits(phrase)) == 1}
    if not words:
        raise SpeakerlabError(f"join needs phrases that are single digits, such as 7 or seven; {corpus.name} has none")
    phrases = phrases and [p.zfill(length) if p.isdecimal() else p for p in phrases]  # papermill turns 0258 into 258
    defaults = [("".join(d for d in digits if d in words) * length)[:length] for digits in _DEFAULT_SEQUENCES]
    for number in phrases or ():
        if len(number) > length or not set(number) <= set(words):
            raise SpeakerlabError(
                f"with join={length}, phrases must be {length} of the digits {''.join(sorted(words))}, "
                f"such as {defaults[0]}, not {number!r}"
            )
    return {number: [words[digit] for digit in number] for number in phrases or defaults}


def _concatenate_audio(readers: Sequence[Callable[[], Audio]]) -> Audio:
    words = [read() for read in readers]
    rate = min(word.rate for word in words)
    return Audio(np.concatenate([_trim_silence(word.resample(rate)) for word in words]), rate)


def _trim_silence(audio: Audio) -> np.ndarray:
    """Return the word's samples with a margin of 60 ms on each side, faded in and out to avoid clicks."""
    hop = audio.rate // 100
    samples = audio.samples - audio.samples.mean()
    # The first difference emphasises weak fricatives over low-frequency noise.
    frames = np.diff(samples, prepend=samples[:1])[: len(samples) // hop * hop].reshape(-1, hop)
    level = 10 * np.log10(np.convolve(np.square(frames).mean(axis=1), np.ones(3), "same") + 1e-20)
    active = np.flatnonzero(level >= np.clip(np.percentile(level, 10) + 10, level.max() - 35, level.max() - 15))
    # Pauses over 250 ms separate the word from clicks and breaths. The word is the run with the highest total level.
    runs = np.split(active, np.flatnonzero(np.diff(active) > 25) + 1)
    word = max(runs, key=lambda run: (level[run] - level[active].min()).sum())
    trimmed = samples[max(0, word[0] - _MARGIN_FRAMES) * hop : (word[-1] + 1 + _MARGIN_FRAMES) * hop]
    ramp = np.linspace(0, 1, hop // 4, dtype=np.float32)
    trimmed[: len(ramp)] *= ramp
    trimmed[-len(ramp) :] *= ramp[::-1]
    return trimmed
