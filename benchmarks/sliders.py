"""The latency of the cohort explorer's sliders. Both functions return a median, in seconds."""

import shutil
import statistics
import time

import numpy as np

import speakerlab as sl
from benchmarks.lab import open_explorer

# Times the interval from the key event to the first animation frame after the image loads.
_TIMER_SCRIPT = """image => {
    window.latency = new Promise(resolve => addEventListener("keydown", key => {
        image.onload = () => requestAnimationFrame(() => resolve(performance.now() - key.timeStamp))
    }, {once: true, capture: true}))
}"""


def measure_figure_latency(corpus: str = "demo-80", *, move_count: int = 40) -> float:
    """Return the time from new slider values to the EERs and sizes of both cohorts, under the closed protocol."""
    study = sl.CohortStudy(sl.run_experiment(corpus, "hmm-cohort", protocol="closed"))
    distances, seconds = study.neighbourhoods[0].apart, []
    for move, distance in enumerate(np.quantile(distances, np.linspace(0, 1, move_count))):
        rules = study.variable(distance, 1 + move % 5), study.fixed(5)
        start = time.perf_counter()
        for rule in rules:
            study.outcome(rule)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def measure_image_latency(corpus: str = "demo-80", *, move_count: int = 40) -> float:
    """Return the time from an arrow key on the distance slider to the new image, in JupyterLab in headless Chromium."""
    from playwright.sync_api import sync_playwright

    browser_options = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium"), args=browser_options) as browser,
    ):
        page = browser.new_page(viewport={"width": 1400, "height": 1200})
        with open_explorer(page, corpus=corpus, protocol="closed", distance=12) as explorer:
            seconds = []
            for _ in range(move_count):
                explorer.image.evaluate(_TIMER_SCRIPT)
                explorer.locate_handle("distance D").press("ArrowRight")
                seconds.append(page.evaluate("window.latency") / 1000)
    return statistics.median(seconds)
