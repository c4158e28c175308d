import os
from pathlib import Path

import pytest

SPEECH_DIRECTORY = Path(
    os.environ.get("SPEAKERLAB_TEST_SPEECH", Path(__file__).resolve().parents[2] / "shared" / "data")
)


@pytest.fixture(scope="session")
def real_speech():
    """Return the directory with `asc/`, `fsdd/` and the ASC manifests."""
    if not (SPEECH_DIRECTORY / "asc-digits.csv").exists():
        pytest.skip("no real speech: set SPEAKERLAB_TEST_SPEECH to a directory with asc/, fsdd/ and asc-digits.csv")
    return SPEECH_DIRECTORY


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Point `SPEAKERLAB_CACHE` at a temporary directory, so that tests never use the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPEAKERLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
