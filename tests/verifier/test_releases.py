"""Verifiers that the released commits save, from real speech. The commits are read from the git history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import speakerlab as sl

RELEASED_PROGRAM = """
import sys, speakerlab as sl
digits = sl.load_corpus(sys.argv[1], phrases=["one"])
sl.Verifier.enroll(digits.select(speakers=digits.speakers[:12], takes=slice(4))).save("old.voices")
sl.Verifier.load("old.voices").score(digits.select(takes=slice(4, 7))).trials().to_csv("old.csv")
"""


@pytest.mark.parametrize("commit", ["bc0c95d", "3914e42", "ecc6b10"])
def test_97_per_cent_of_a_release_s_decisions_are_kept(commit, digits, real_speech, tmp_path):
    archive = subprocess.run(
        ["git", "archive", commit, "speakerlab"], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"commit {commit} is not in the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path)
    command = [sys.executable, "-c", RELEASED_PROGRAM, real_speech.absolute() / "asc-digits.csv"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"SPEAKERLAB_CACHE": str(tmp_path / "cache")}, check=True)
    migrated, before = sl.Verifier.load(tmp_path / "old.voices"), pd.read_csv(tmp_path / "old.csv")
    after = migrated.score(digits.select(phrases=["one"], takes=slice(4, 7))).trials()
    assert migrated.speakers == digits.speakers[:12] and "phrase_score" not in before
    assert after.path.tolist() == before.path.tolist()
    agreement = after.accepted == before.accepted
    assert agreement.mean() >= 0.97 and agreement[after.target].mean() >= 0.9
