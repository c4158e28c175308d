"""Test the widgets in a real JupyterLab."""

import json
import shutil

import nbformat
import numpy as np
import soundfile
from nbformat.v4 import new_code_cell, new_notebook

from benchmarks.lab import Explorer
from speakerlab import Audio, write_corpus
from speakerlab.corpus.demo import synthetic_corpus
from speakerlab.workbook.notebooks import find_notebook

RECORD_SETTINGS_SCRIPT = """() => {
    const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
    navigator.mediaDevices.getUserMedia = async constraints => {
        const stream = await open(constraints), settings = stream.getAudioTracks()[0].getSettings();
        window.processing = [settings.noiseSuppression, settings.autoGainControl, settings.echoCancellation];
        return stream;
    };
}"""
WATCH_LEVEL_SCRIPT = """meter => {
    meter.hasRisen = false;  // an observer sees every level, and polling on a busy machine does not
    new MutationObserver(() => meter.hasRisen ||= meter.value > -40).observe(meter, {attributeFilter: ["value"]});
}"""
EXPLORER_CELL = """
import ipywidgets
from speakerlab.views.live import LiveFigure

def draw_background(figure):
    figure.add_subplot()
    return lambda x: "   |   ".join(f"Cohort number {n}: EER {x**3 / 7:.2f}% at mean size {x:.2f}" for n in range(3))

LiveFigure(draw_background, sliders={"x": ipywidgets.IntSlider(1, max=9, description="x")})
"""
RECORDER_CELL = """
import time
from speakerlab.support.workers import show_progress
from speakerlab.views.recorder import Recorder

for _ in show_progress(range(3), "Waiting"):
    time.sleep(0.5)
Recorder("nowhere")
"""


def test_an_explorer_wraps_its_status_line_and_is_an_image_when_reopened(page, lab):
    from playwright.sync_api import expect

    page.set_viewport_size({"width": 1024, "height": 1200})
    cells = ["import os; os.environ.pop('TQDM_DISABLE', None);", EXPLORER_CELL, RECORDER_CELL]
    lab.run(page, "saved.ipynb", new_notebook(cells=list(map(new_code_cell, cells))))
    explorer = Explorer(page)
    expect(explorer.text).to_contain_text("number 2: EER 0.14%", timeout=30_000)
    image_box = explorer.image.bounding_box()
    explorer.drag("x", 1)
    expect(explorer.text).to_contain_text("number 2: EER 104.14%", timeout=30_000)
    assert explorer.image.bounding_box() == image_box
    assert explorer.text.evaluate("line => line.scrollWidth <= line.clientWidth && line.clientHeight > 24")

    with page.expect_response(lambda reply: reply.request.method == "PUT" and "contents/saved.ipynb" in reply.url):
        page.keyboard.press("ControlOrMeta+s")
    explorer.drag("x", 0)
    expect(explorer.text).to_contain_text("number 2: EER 0.00%", timeout=30_000)
    assert "widget-view" not in json.dumps(json.loads((lab.directory / "saved.ipynb").read_bytes())["cells"])
    lab.shut_down_kernels(page)
    lab.open(page, "saved.ipynb")
    assert page.locator(".jp-RenderedImage img").evaluate("picture => picture.naturalWidth") > 1000
    expect(page.get_by_text("Run the notebook in JupyterLab to record")).to_be_visible()
    assert not any("widget" in text for text in page.locator(".jp-OutputArea-output").all_inner_texts())
    lab.shut_down_kernels(page)


def test_widgets_say_to_run_their_cell_after_a_kernel_restart(page, lab):
    from playwright.sync_api import expect

    get_notice = "panel => getComputedStyle(panel, '::before').content"
    lab.run(page, "restart.ipynb", new_notebook(cells=list(map(new_code_cell, [EXPLORER_CELL, RECORDER_CELL]))))
    panels = page.locator(".speakerlab-panel")
    expect(panels).to_have_count(2, timeout=30_000)
    assert [panel.evaluate(get_notice) for panel in panels.all()] == ["none", "none"]
    page.get_by_role("menuitem", name="Kernel", exact=True).click()
    page.get_by_role("menu").get_by_text("Restart Kernel…", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Confirm Kernel Restart").click()
    for panel in panels.all():
        expect(panel.locator("> .widget-hbox").first).to_have_css("pointer-events", "none", timeout=60_000)
        assert "Run the cells above and this cell" in panel.evaluate(get_notice)
    lab.shut_down_kernels(page)


SPEECH = synthetic_corpus(8, ["2580"], 5)


def record_samples(panel, microphone_file, samples):
    """Record `samples` through the fake microphone, until the level meter has risen and fallen again."""
    soundfile.write(microphone_file, np.pad(samples, 4000), 16000, "PCM_16")  # Chromium repeats the last block for ever
    meter = panel.get_by_label("level").element_handle()
    meter.evaluate(WATCH_LEVEL_SCRIPT)
    panel.get_by_role("button", name="Record", exact=True).click()
    panel.get_by_role("button", name="Stop").wait_for()
    if samples.any():
        panel.page.wait_for_function("meter => meter.hasRisen", arg=meter)
        panel.page.wait_for_timeout(1000 * len(samples) / 16000)
        panel.page.wait_for_function("meter => meter.value == -60", arg=meter)
    else:
        panel.get_by_text("No sound is detected.").wait_for()
    panel.get_by_role("button", name="Stop").click()
    panel.locator(".speakerlab-busy").wait_for(state="detached")
    return panel.inner_text()


def test_a_student_records_enrols_and_is_verified_in_notebook_7(page, lab, microphone_file):
    def get_samples(speaker, number):
        return SPEECH.takes(speaker, "2580")[number].read().samples

    def upload_claim(name, samples):
        soundfile.write(file := microphone_file.with_name(name), samples, 48000, "PCM_16")
        claim.locator("input[type=file]").set_input_files(file)
        claim.get_by_text(f"{name} as ").wait_for()
        return claim.inner_text()

    path, directory = find_notebook("07").path, lab.directory / "recordings"
    notebook = nbformat.read(path, 4)
    del notebook.cells[next(n for n, cell in enumerate(notebook.cells) if "## Load a folder" in cell.source) :]
    lab.run(page, "class.ipynb", notebook)
    page.set_default_timeout(90_000)
    recorder, claim = (page.locator(".widget-vbox:has(> .speakerlab-microphone)").nth(n) for n in range(2))
    recorder.get_by_label("name").fill("Ana")
    recorder.get_by_label("phrase").fill("2580")

    recorder.get_by_role("button", name="Record", exact=True).click()
    recorder.get_by_text("may not use the microphone. Allow it in the address bar, or upload").wait_for()
    page.context.grant_permissions(["microphone"])
    page.evaluate(RECORD_SETTINGS_SCRIPT)
    assert "Not saved" in record_samples(recorder, microphone_file, np.zeros(16000))
    assert page.evaluate("window.processing") == [False, False, False]
    assert not directory.exists()

    loud_samples = get_samples("s01", 0) * 8 / np.abs(get_samples("s01", 0)).max()
    assert "the take is clipped" in record_samples(recorder, microphone_file, loud_samples.clip(-1, 1))
    recorder.get_by_role("button", name="Redo take 1").click()
    recorder.get_by_text("The next recording replaces take 1").wait_for()
    for number in range(4):
        panel_text = record_samples(recorder, microphone_file, get_samples("s01", number))
    assert ("4 takes are enough" in panel_text, "Warning" in panel_text, recorder.locator("audio").count()) == (
        True,
        False,
        4,
    )
    assert sorted(file.name for file in directory.glob("Ana/2580/*")) == ["1.wav", "2.wav", "3.wav", "4.wav"]

    single_speaker_text = record_samples(claim, microphone_file, get_samples("s01", 4))
    assert "No false-accept rate can be given" in single_speaker_text
    assert "needs 5 more" in single_speaker_text
    claim.get_by_text("The new take lies at").wait_for()

    write_corpus(SPEECH.select(speakers=SPEECH.speakers[1:6], takes=slice(4)), microphone_file.parent / "classmates")
    shutil.copytree(microphone_file.parent / "classmates", directory, dirs_exist_ok=True)
    assert "as Ana saying 2580: accepted" in record_samples(claim, microphone_file, get_samples("s01", 4))
    claim.get_by_alt_text("The score among those of clients and impostors").wait_for()
    assert "as Ana saying 2580: rejected" in record_samples(claim, microphone_file, get_samples("s08", 4))

    for speaker, expected in (("s01", "accepted"), ("s08", "rejected")):
        samples = Audio(get_samples(speaker, 4), 16000).resample(48000).samples
        padded_samples = np.pad(samples, (0, 60 * 48000 - len(samples)))
        assert f"saying 2580: {expected}" in upload_claim(
            f"{speaker}.wav", np.stack([padded_samples, padded_samples], axis=1)
        )
        assert microphone_file.with_name(f"{speaker}.wav").stat().st_size > 11e6

    recorder.get_by_label("name").fill("s02")
    recorder.get_by_text("s02 has already recorded. Is this you?").wait_for()
    assert recorder.get_by_role("button", name="Delete take 4").is_disabled()
    recorder.get_by_role("button", name="Yes, this is me").click()
    recorder.get_by_role("button", name="Delete take 4").click()
    recorder.get_by_role("button", name="Really delete?").click()
    recorder.get_by_text("Deleted take 4. Record take 4 of 4.").wait_for()
    recorder.locator("input[type=file]").set_input_files(
        [directory / "s03/2580/1.wav", microphone_file.with_name("s08.wav")]
    )
    recorder.get_by_text("Not saved: 1.wav is a copy of s03/2580/1.wav.").wait_for()
    assert sorted(file.name for file in directory.glob("s02/2580/*")) == ["1.wav", "2.wav", "3.wav", "4.wav"]
    lab.shut_down_kernels(page)


PROMPT_CELL = """
from speakerlab.views.recorder import FolderClaim, Recorder

FolderClaim(Recorder("words"))
"""


def test_a_prompt_is_answered_and_a_replay_fails_the_next_prompt(page, lab, microphone_file):
    speech = synthetic_corpus(6, ["25", "80", "13"], 5)
    write_corpus(speech.select(takes=slice(4)), lab.directory / "words")
    lab.run(page, "prompt.ipynb", new_notebook(cells=[new_code_cell(PROMPT_CELL)]))
    page.set_default_timeout(90_000)
    page.context.grant_permissions(["microphone"])
    claim = page.locator(".widget-vbox:has(> .speakerlab-microphone)")
    claim.get_by_label("random prompt").check()
    prompt = claim.get_by_text("Say: ").inner_text().removeprefix("Say: ")
    answer = np.concatenate([speech.takes("s01", word)[4].read().samples for word in prompt.split()])
    assert f"as s01 saying {prompt}: " in record_samples(claim, microphone_file, answer)
    assert claim.get_by_alt_text("the scores of each segment").evaluate("image => image.naturalWidth") > 900

    next_prompt = claim.get_by_text("Say: ").inner_text().removeprefix("Say: ")
    assert next_prompt != prompt
    soundfile.write(file := microphone_file.with_name("replay.wav"), answer, 16000, "PCM_16")
    claim.locator("input[type=file]").set_input_files(file)
    claim.get_by_text(f"replay.wav as s01 saying {next_prompt}: rejected").wait_for()
    lab.shut_down_kernels(page)
