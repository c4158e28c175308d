import speakerlab as sl
from benchmarks.lab import open_explorer

# The page handles all these steps before it can receive any kernel message.
KEY_BURST_SCRIPT = """(picture, handle) => {
    window.imageCount = 0;
    new MutationObserver(changes => window.imageCount += changes.length).observe(picture, {attributeFilter: ["src"]});
    for (let step = 0; step < 30; step++) handle.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft"}));
}"""


def test_the_sliders_of_notebook_5_show_what_the_library_computes(page, lab):
    from playwright.sync_api import expect

    def get_expected_text(protocol, **settings):
        experiment, cohort = sl.run_experiment("demo", "hmm-cohort", protocol=protocol), sl.Cohort(**settings)
        sizes = [size for fold in experiment.folds for size in cohort.members_of(fold.matrix).sum(axis=1)]
        return f"Variable cohort: EER {experiment.eer(cohort):.2%} at mean size {sum(sizes) / len(sizes):.2f}"

    expected_texts = [get_expected_text("open")]
    with open_explorer(page, lab) as explorer:
        expect(explorer.text).to_contain_text(expected_texts[0])
        image_box = explorer.image.bounding_box()
        for name, fraction in (("distance D", 0.5), ("lower limit", 0.3)):
            screenshot, source = explorer.image.screenshot(), explorer.image.get_attribute("src")
            explorer.drag(name, fraction, steps=25)
            values = {"distance": explorer.read_value("distance D"), "lower_limit": explorer.read_value("lower limit")}
            expected_texts.append(get_expected_text("open", **values))
            expect(explorer.text).to_contain_text(expected_texts[-1], timeout=30_000)
            expect(explorer.image).not_to_have_attribute("src", source)
            explorer.image.evaluate("picture => picture.decode()")
            assert explorer.image.screenshot() != screenshot
            assert explorer.image.bounding_box() == image_box

        explorer.image.evaluate(KEY_BURST_SCRIPT, explorer.locate_handle("distance D").element_handle())
        values["distance"] = round(values["distance"] - 3, 1)
        expected_texts.append(get_expected_text("open", **values))
        expect(explorer.text).to_contain_text(expected_texts[-1], timeout=30_000)
        assert 1 <= page.evaluate("window.imageCount") <= 3, "thirty quick steps must not queue thirty pictures"

        explorer.box.get_by_label("protocol").select_option("closed")
        expect(explorer.text).to_contain_text(get_expected_text("closed", **values), timeout=30_000)
        explorer.box.get_by_label("selection").select_option("covering")
        expect(explorer.text).to_contain_text(
            get_expected_text("closed", selection="covering", **values), timeout=30_000
        )
        explorer.box.get_by_label("errors of").select_option("this speaker")
        expect(explorer.text).to_contain_text("Variable cohort: own EER", timeout=30_000)

        page.set_viewport_size({"width": 1024, "height": 1200})
        assert explorer.text.evaluate("line => line.scrollWidth <= line.clientWidth"), "no figure may be cut off"
    assert len(set(expected_texts)) == 4
