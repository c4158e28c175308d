"""Download the named public corpora, each once and at a fixed commit."""

import os
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from speakerlab.corpus.layouts import NAMED_LAYOUTS
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.files import expand_path, get_cache_directory
from speakerlab.support.workers import import_tqdm

HOST = "https://github.com"
SOURCES = {
    "asc": ("abdulkaderghandoura/arabic-speech-commands-dataset", "72f3438212ff6cf8fbe5ae8068361840646429bd"),
    "fsdd": ("Jakobovski/free-spoken-digit-dataset", "d6938f9bf1545aa66d8489fc9f1385a7abd64282"),
    "audiomnist": ("soerenab/AudioMNIST", "8d77a2d8754105541742115cefec1e537040a6cf"),
}


def fetch_corpus(name: str) -> Path:
    """Return the audio directory of the corpus `name`, and download it if it is absent."""
    root = expand_path(os.environ.get("SPEAKERLAB_DATA") or get_cache_directory() / "corpora").absolute()
    directory = root / name / NAMED_LAYOUTS[name].partition("/")[0]
    if existing := next(filter(Path.is_dir, (directory, *root.glob(f"{name}/*/{directory.name}"))), None):
        return existing

    import filelock
    import pooch

    repository, commit = SOURCES[name]
    url, archive = f"{HOST}/{repository}/archive/{commit}.zip", root / f"{name}.zip"
    hint = f"Save {url} as {archive}, or put a copy of the corpus in {root / name}, so that {directory} exists."
    try:
        root.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root / f".{name}.lock"), tempfile.TemporaryDirectory(dir=root, prefix=".") as staging:
            if not directory.is_dir():
                if not archive.exists():
                    # The commit fixes the content. GitHub's archives are not byte-stable, so there is no hash.
                    store = pooch.Pooch(Path(staging), "", {archive.name: None}, {archive.name: url}, retry_if_failed=3)
                    archive = Path(store.fetch(archive.name, downloader=_download_file))
                _extract_archive(archive, Path(staging, name), directory)
    except OSError as error:
        raise SpeakerlabError(f"{name} could not be downloaded: {_describe_error(error)}.\n{hint}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SpeakerlabError(f"the archive of {name} is damaged ({error}).\n{hint}") from None
    return directory


def _download_file(url: str, path: str, _: object) -> None:
    """Download `url` once. pooch's own progress bar ends at 0 B, because GitHub sends no Content-Length."""
    import requests

    with requests.get(url, stream=True, timeout=30) as response, Path(path).open("wb") as file:
        if (delay := response.headers.get("Retry-After", "")).isdecimal() and int(delay) <= 30:
            time.sleep(int(delay))
        response.raise_for_status()
        with import_tqdm()(total=int(response.headers.get("Content-Length", 0)), unit="B", unit_scale=True) as bar:
            for chunk in response.iter_content(1 << 16):
                bar.update(file.write(chunk))


def _describe_error(error: OSError) -> str:
    if (response := getattr(error, "response", None)) is None:
        return error.strerror or "the connection failed or was interrupted"
    if response.status_code == 429:
        return "too many requests came from this network (HTTP 429); wait some minutes, or let a class share one copy"
    return f"the server answered {response.status_code} {response.reason}"


def _extract_archive(archive: Path, staging: Path, directory: Path) -> None:
    """Extract to `staging`, then move the top-level entries. `directory` moves last, so it implies completion."""
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(staging)
    if (extracted := next(staging.glob(f"*/{directory.name}"), None)) is None:
        raise zipfile.BadZipFile(f"it has no {directory.name} directory")
    directory.parent.mkdir(exist_ok=True)
    for entry in sorted(extracted.parent.iterdir(), key=lambda entry: entry == extracted):
        if not (directory.parent / entry.name).exists():
            entry.move_into(directory.parent)
