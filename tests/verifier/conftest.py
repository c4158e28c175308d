import pytest

import speakerlab as sl
from speakerlab.corpus.demo import synthetic_corpus


@pytest.fixture(scope="session")
def corpus():
    return synthetic_corpus(12, ["258", "947"], 6)


@pytest.fixture(scope="session")
def enrolment(corpus):
    return corpus.select(speakers=corpus.speakers[:8], phrases=["258"], takes=slice(4))


@pytest.fixture(scope="session")
def test_corpus(corpus):
    return corpus.select(phrases=["258"], takes=slice(4, None))


@pytest.fixture(scope="session")
def take(corpus):
    """A test take of the client s07."""
    return corpus.takes("s07", "258")[4]


@pytest.fixture(scope="session")
def verifier(enrolment):
    return sl.Verifier.enroll(enrolment)


@pytest.fixture
def saved_path(verifier, tmp_path):
    verifier.save(tmp_path / "my.voices")
    return tmp_path / "my.voices"


@pytest.fixture(scope="session")
def digits(real_speech):
    return sl.load_corpus(real_speech / "asc-digits.csv", check=False)
