import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from speakerlab.workbook.batch import run_notebooks, sweep

NAME = '<img src=x onerror="document.title=1"> $a_$ 김'
RECORD_CELL = """
from types import SimpleNamespace
from IPython.display import Markdown, display
from speakerlab.views.notebook import record

print(who)
display(Markdown(f"The nearest is <u>{lower_limit}</u>."))
if who == "007" and lower_limit == 2:
    raise ValueError("<b>no</b>")
record({}, SimpleNamespace(label="toy", digest="abc", synthetic=True), eer=lower_limit / 8, trials=90)
"""


def test_the_report_opens_offline_and_names_stay_text(page, tmp_path):
    cells = [
        new_markdown_cell(r"# Toy" "\n" r"Where $d < D$:" "\n\n" r"$$\frac{1}{T} \sum_t \log p(x_t)$$"),
        new_markdown_cell("See [Notebook 5](05_cohort_experiments.ipynb)."),
        new_code_cell("who = ''\nlower_limit = 1", metadata={"tags": ["parameters"]}),
        new_code_cell(RECORD_CELL),
    ]
    nbformat.write(new_notebook(cells=cells), tmp_path / "toy.ipynb")
    grid = tmp_path / "grid.yaml"
    grid.write_text(f"notebook: toy\ngrid:\n  who: ['{NAME}', 007]\n  lower_limit: [1, 2]", encoding="utf-8")
    results = sweep(grid, out=tmp_path / "out")
    requests, console_messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))

    page.goto(results.report.as_uri())
    assert page.title() == "grid.yaml: toy"
    rows = [row.locator("td").all_inner_texts()[:3] for row in page.locator("#results tbody tr").all()]
    assert rows == [[NAME, "1", "12.50%"], [NAME, "2", "25.00%"], ["007", "1", "12.50%"], ["007", "2", ""]]
    assert "ValueError: <b>no</b>" in page.locator("p.failed").inner_text()
    assert "synthetic speech" in page.locator(".warning").inner_text()
    assert page.get_by_text("The same at every point: trials 90.").is_visible()
    assert page.locator("img").count() == 1
    assert page.get_by_alt_text("Heat map of eer").evaluate("image => image.naturalWidth") > 500

    page.locator("#results a").first.click()
    page.get_by_role("heading", name="Toy").wait_for()
    assert page.locator(".output").all_inner_texts()[0].strip() == NAME
    assert page.locator("img, u").count() == 0
    assert page.locator("math").first.text_content() == "d<D"
    numerator, denominator = (part.bounding_box() for part in page.locator("mfrac > *").all())
    assert numerator["y"] < denominator["y"]
    assert page.get_by_text("See Notebook 5.").is_visible()
    assert page.get_by_role("link").all_inner_texts() == ["All results"]
    assert not console_messages
    assert all(url.startswith(("file:", "data:")) for url in requests)


WIDE_TABLE_CELL = """
import pandas as pd, speakerlab as sl
from types import SimpleNamespace

figures = {f"a_long_name_{n}": 1234.5 + n for n in range(9)}
sl.show_table(pd.DataFrame([figures]))
sl.record({}, SimpleNamespace(label="mine", digest="abc", synthetic=False), **figures)
"""
COUNT_BROKEN_WORDS = """() => [...document.querySelectorAll("td, th")].filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return /^\\w+$/.test(cell.textContent) && new Set([...range.getClientRects()].map(box => box.top)).size > 1;
}).length"""
COUNT_CLIPPED_CELLS = """() => [...document.querySelectorAll("td, pre")].filter(
    part => part.getBoundingClientRect().right > innerWidth || part.scrollWidth > part.clientWidth).length"""


def test_every_linked_page_fits_a_phone_screen(page, tmp_path):
    links = "[Second](../notebooks/b%20c.ipynb#top), [Absent](07_x.ipynb), [Docs](../docs/methods.md)"
    paths = [tmp_path / "a.ipynb", tmp_path / "b c.ipynb"]
    nbformat.write(new_notebook(cells=[new_markdown_cell(links), new_code_cell(WIDE_TABLE_CELL)]), paths[0])
    nbformat.write(new_notebook(cells=[new_markdown_cell("[First](a.ipynb)")]), paths[1])
    report = run_notebooks(paths, out=tmp_path / "out").report
    page.set_viewport_size({"width": 390, "height": 800})
    visited, pending = {}, [report.as_uri()]
    while pending:
        page.goto(url := pending.pop())
        visited[url] = page.get_by_role("link").all_inner_texts()
        assert page.evaluate(COUNT_CLIPPED_CELLS) == 0
        assert page.evaluate(COUNT_BROKEN_WORDS) == 0
        assert page.locator(".warning").count() == 0
        targets = page.evaluate("[...document.links].map(link => link.href)")
        pending += {link for link in targets if link not in visited and not link.endswith("results.csv")}
    assert {url.rpartition("/")[2] for url in visited} == {"index.html", "a.html", "b%20c.html"}
    assert visited[report.with_name("a.html").as_uri()] == ["All results", "Second"]
