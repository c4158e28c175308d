import errno
import gzip
import io
import json
import os
import stat
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.support.files import write_atomically
from speakerlab.verifier.storage import VERSION

DATA = Path(__file__).parents[1] / "data"
SOURCE = synthetic_corpus(16, ["25", "94"], 5)
# Each file was written by the release of its format, from the first three takes of SOURCE. Its JSON file lists the
# trials of the last two takes that the release accepted. The values are the clients, the phrases and the test speakers.
RELEASED_FILES = {
    "format-1-default": (7, ("25",), 16),
    "format-1-hmm-cohort": (7, ("25",), 16),
    "format-2-background": (3, ("25",), 8),
    "format-3-default": (7, ("25", "94"), 16),
}


def test_file_is_private_and_holds_no_pickle(saved_path):
    assert stat.S_IMODE(saved_path.stat().st_mode) == 0o600
    assert [path.name for path in saved_path.parent.iterdir()] == [saved_path.name]
    with zipfile.ZipFile(saved_path) as archive:
        contents = [gzip.decompress(archive.read(name)) for name in archive.namelist() if name != "verifier.json"]
    assert contents and all(np.load(io.BytesIO(each), allow_pickle=False).dtype != object for each in contents)


def test_save_replaces_no_other_file_and_a_failed_save_keeps_the_old_one(
    verifier, test_corpus, saved_path, monkeypatch
):
    notes = saved_path.with_name("notes.csv")
    notes.write_text("mine")
    for write in (verifier.save, verifier.score(test_corpus).write):
        with pytest.raises(sl.SpeakerlabError, match="exists and is not a"):
            write(notes)
    before = saved_path.read_bytes()
    monkeypatch.setattr(np, "save", lambda *args, **options: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        verifier.save(saved_path)
    assert (notes.read_text(), saved_path.read_bytes(), len(list(notes.parent.iterdir()))) == ("mine", before, 2)


def test_home_directory_is_expanded(verifier, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    verifier.save("~/v")
    assert sl.Verifier.load("~/v").speakers == sl.Verifier.load(tmp_path / "v").speakers


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "method", "text"])
def test_damaged_file_is_an_error(saved_path, damage):
    data = saved_path.read_bytes()
    middle, method_offset = len(data) // 2, data.rindex(b"PK\1\2") + 10  # compression method 14 is LZMA
    variants = {
        "empty": b"",
        "truncated": data[:middle],
        "flipped": data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :],
        "method": data[:method_offset] + b"\x0e" + data[method_offset + 1 :],
        "text": b"path,speaker",
    }
    saved_path.write_bytes(variants[damage])
    with pytest.raises(sl.SpeakerlabError, match=r"my\.voices: damaged"):
        sl.Verifier.load(saved_path)


@pytest.mark.parametrize("damage", ["4 TB", "missing client", "missing object", "unknown type", "not a list"])
def test_file_with_valid_checksums_and_invalid_content_is_an_error(saved_path, damage):
    with zipfile.ZipFile(saved_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header, huge = json.loads(members["verifier.json"]), io.BytesIO()
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    changes = {
        "missing client": {"clients": header["clients"][:-1]},
        "missing object": {"objects": header["objects"][:-1]},
        "unknown type": {"objects": [*header["objects"], {"Path": []}]},
        "not a list": {"groups": 1},
    }
    members["verifier.json"] = json.dumps(header | changes.get(damage, {}))
    members |= {"spectrograms.npy.gz": gzip.compress(huge.getvalue())} if damage == "4 TB" else {}
    with zipfile.ZipFile(saved_path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    with pytest.raises(sl.SpeakerlabError, match=r"my\.voices: damaged"):
        sl.Verifier.load(saved_path)


def test_newer_format_is_an_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "v", "w") as archive:
        archive.writestr("verifier.json", json.dumps({"version": VERSION + 1}))
    with pytest.raises(sl.SpeakerlabError, match="newer speakerlab"):
        sl.Verifier.load(tmp_path / "v")


def test_full_disk_error_names_the_file(verifier, saved_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left on device: .*my\.voices"):
        verifier.save(saved_path)


def test_temporary_file_of_a_killed_save_is_removed_by_the_next_save(verifier, saved_path):
    killed = write_atomically(saved_path, private=True)
    with killed.__enter__() as file:
        file.write(b"voice data")
    stale, unrelated = saved_path.with_name(f".{'a' * 32}.part"), saved_path.with_name(".download.part")
    for path in (stale, unrelated):
        path.touch()
        os.utime(path, (0, 0))
    assert len(list(saved_path.parent.iterdir())) == 4
    verifier.save(saved_path)
    assert set(saved_path.parent.iterdir()) == {saved_path, unrelated}


def test_concurrent_edits_are_all_kept(saved_path, corpus):
    def apply_edit(edit):
        with sl.Verifier.editing(saved_path) as verifier:
            edit(verifier)

    stale, takes = sl.Verifier.load(saved_path), corpus.select(phrases=["258"], takes=slice(4))
    edits = [lambda v, name=name: v.add(takes.select(speakers=[name])) for name in ("s09", "s10")]
    threads = [threading.Thread(target=apply_edit, args=[edit]) for edit in (*edits, lambda v: v.remove("s01"))]
    for method in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            method(thread)
    assert sl.Verifier.load(saved_path).speakers == corpus.speakers[1:10]
    with pytest.raises(sl.SpeakerlabError, match="changed since it was loaded"):
        stale.save(saved_path)


def test_verifier_without_a_threshold_replaces_no_working_one(saved_path, enrolment):
    few, before = sl.Verifier.enroll(enrolment.select(speakers=enrolment.speakers[:3])), saved_path.read_bytes()
    with pytest.raises(sl.SpeakerlabError, match="holds a working verifier"):
        few.save(saved_path)
    assert saved_path.read_bytes() == before
    with sl.Verifier.editing(saved_path) as verifier:  # removal is always allowed
        for speaker in enrolment.speakers[:4]:
            verifier.remove(speaker)
    assert not sl.Verifier.load(saved_path).ready


@pytest.mark.parametrize("name", RELEASED_FILES)
def test_released_file_keeps_its_takes_and_most_of_its_decisions(name, tmp_path):
    client_count, phrases, test_speaker_count = RELEASED_FILES[name]
    migrated = sl.Verifier.load(DATA / f"{name}.voices")
    assert (migrated.speakers, migrated.phrases) == (SOURCE.speakers[:client_count], phrases)
    assert all(f"{phrase}: {client_count} speakers, {3 * client_count} takes" in repr(migrated) for phrase in phrases)
    tests = SOURCE.select(speakers=SOURCE.speakers[:test_speaker_count], phrases=phrases, takes=slice(3, None))
    trials, accepted_before = migrated.score(tests).trials(), json.loads((DATA / f"{name}.json").read_text())
    agreement = trials.accepted == [pair in accepted_before for pair in trials[["claim", "path"]].to_numpy().tolist()]
    assert agreement.mean() >= 0.95  # these groups are very small; test_releases.py requires 97% on real speech
    migrated.save(tmp_path / "v")
    assert sl.Verifier.load(tmp_path / "v").score(tests).trials().equals(trials)


def test_released_file_keeps_the_users_settings():
    assert sl.Verifier.load(DATA / "format-1-default.voices").system == sl.make_system()
    assert sl.Verifier.load(DATA / "format-1-hmm-cohort.voices").system == sl.make_system("hmm-cohort", mixtures=2)
    assert sl.Verifier.load(DATA / "format-2-background.voices").system == sl.make_system(mixtures=4)


def test_removal_from_a_released_file_with_a_background_changes_no_other_decision():
    verifier, take = sl.Verifier.load(DATA / "format-2-background.voices"), SOURCE.takes("s02", "25")[4]
    before = verifier.verify("s02", "25", take)
    verifier.remove("s01")
    assert verifier.verify("s02", "25", take) == before
