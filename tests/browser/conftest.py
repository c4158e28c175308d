import shutil

import pytest

from benchmarks.lab import start_lab

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def lab():
    with start_lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def microphone_file(tmp_path_factory):
    """Return the path that Chromium's fake microphone plays from the start, each time it is opened."""
    return tmp_path_factory.mktemp("microphone") / "voice.wav"


@pytest.fixture(scope="module")
def browser(microphone_file):
    """Yield headless Chromium. The module scope stops Playwright's event loop before other tests start theirs."""
    playwright = pytest.importorskip("playwright.sync_api", reason="no Playwright: install the `test` extra")
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        pytest.skip("no browser: put chromium on PATH")
    with playwright.sync_playwright() as driver:
        microphone_flags = [
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={microphone_file}%noloop",
        ]
        chromium = driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS + microphone_flags)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1400, "height": 1200})
    yield page
    page.close()
