"""Load a `Corpus` from a name, a directory, a Kaldi data directory or a manifest."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from speakerlab.corpus.benchmark import Benchmark
from speakerlab.corpus.directories import list_directory
from speakerlab.corpus.downloads import SOURCES, fetch_corpus
from speakerlab.corpus.joining import join_digits
from speakerlab.corpus.layouts import EXTENSION, NAMED_LAYOUTS
from speakerlab.corpus.lists import find_lists, list_benchmark
from speakerlab.corpus.manifests import list_kaldi_directory, list_manifest
from speakerlab.corpus.recordings import Corpus, describe_english_digits
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path
from speakerlab.support.settings import parse_setting

CORPUS_NAMES = ("demo", "demo-80", *SOURCES)


def load_corpus(
    source: str | os.PathLike[str] | Corpus = "demo",
    *,
    layout: str | None = None,
    phrases: Iterable[str] | None = None,
    join: int | None = None,
    where: Mapping[str, object] | str | None = None,
    sample_rate: int | None = None,
    check: bool = True,
) -> Corpus:
    """List and check the recordings of `source`. The result's `health()` reports what was left out.

    Parameters
    ----------
    source : str, path or Corpus
        `demo`, `demo-80`, `asc`, `fsdd`, `audiomnist`, a directory, a Kaldi data directory or a manifest.
        A directory with `enrol.csv`, `background.csv` and `trials.csv` gives a `Benchmark`.
    layout : str, optional
        The path pattern of a directory. By default `{speaker}/{phrase}/{take}`, or the layout of a named corpus.
    phrases : names, optional
        The phrases to keep; with `join`, the numbers to build.
    join : int, optional
        Concatenate isolated digits into phrases of this many digits.
    where : mapping or str, optional
        Keep the recordings with these column values, such as `"session=may"`.
    sample_rate : int, optional
        The rate, in Hz, of headerless `.pcm`, `.raw`, `.ulaw` and `.alaw` files.
    check : bool
        Decode each file once, and leave out the unusable files and the duplicates.

    Examples
    --------
    >>> load_corpus("demo", phrases=["2580"]).speakers[:3]
    ('s01', 's02', 's03')
    """
    if isinstance(phrases, Iterable) and not isinstance(phrases, str):
        phrases = list(phrases)
    phrases, join = parse_setting("phrases", phrases), parse_setting("join", join)
    layout, sample_rate = parse_setting("layout", layout), parse_setting("sample_rate", sample_rate)
    corpus = _require_recordings(source if isinstance(source, Corpus) else _list_source(source, layout, sample_rate))
    if join and isinstance(corpus, Benchmark):
        raise SpeakerlabError(f"{corpus.name}: its trials are given, so join cannot apply")
    if where:
        corpus = corpus.select(where=where)
    if join:
        corpus = join_digits(corpus, join, phrases)
    elif phrases:
        corpus = corpus.select(phrases=phrases)
    return _require_recordings(corpus.validate_recordings() if check else corpus)


def _list_source(source: str | os.PathLike[str], layout: str | None, sample_rate: int | None) -> Corpus:
    text = parse_setting("corpus", source)
    if isinstance(source, str) and (text in CORPUS_NAMES or (text.lower() in CORPUS_NAMES and not Path(text).exists())):
        corpus, note = _list_named_corpus(text.lower()), f"This is the named corpus. For the directory, write ./{text}."
        return replace(corpus, notes=(note,)) if Path(text).is_dir() else corpus
    path = Path(os.path.normpath(expand_path(text)))
    if not os.access(path, os.F_OK):
        raise SpeakerlabError(f"{text}: no such folder or manifest; the named corpora are {', '.join(CORPUS_NAMES)}")
    if path.name == "wav.scp":
        return list_kaldi_directory(path.parent, sample_rate)
    if path.is_dir():
        if not layout and len(find_lists(path)) > 1:
            return list_benchmark(path, sample_rate)
        if not layout and os.access(path / "wav.scp", os.F_OK):
            return list_kaldi_directory(path, sample_rate)
        return list_directory(path, layout, sample_rate)
    if EXTENSION.search(path.name):
        raise SpeakerlabError(f"{text}: one recording is not a corpus; give its directory or a manifest")
    if path.suffix.lower() in (".zip", ".gz", ".tgz", ".tar", ".7z", ".xlsx", ".xls", ".ods", ".numbers"):
        raise SpeakerlabError(f"{text}: not a directory or a CSV file; extract it, or save a sheet as 'CSV UTF-8'")
    return list_manifest(path, sample_rate)


def _list_named_corpus(name: str) -> Corpus:
    if name not in SOURCES:
        from speakerlab.corpus.demo import build_demo_corpus

        return build_demo_corpus(name)
    corpus = list_directory(fetch_corpus(name), NAMED_LAYOUTS[name].partition("/")[2])
    phrase_info = {} if name == "asc" else {phrase: describe_english_digits(phrase) for phrase in corpus.phrases}
    return replace(corpus, name=name, phrase_info=phrase_info, notes=())


def _require_recordings(corpus: Corpus) -> Corpus:
    if not corpus.recordings:
        entries = sorted(corpus.left_out, key=lambda entry: entry.recording is None)
        cause = f"; {len(entries)} left out, such as {entries[0].path}: {entries[0].reason}" if entries else ""
        raise SpeakerlabError(corpus.shorten_paths(f"{corpus.name}: no usable recordings{cause}"))
    return corpus
