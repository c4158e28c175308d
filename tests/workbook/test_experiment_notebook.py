import csv
import re
import textwrap
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup

import speakerlab as sl
from speakerlab.workbook.kernel import load_normalisation
from speakerlab.workbook.notebooks import find_notebook, list_notebooks
from speakerlab.workbook.pages import render_page

GRID = """
notebook: 08
parameters: {system: gmm-ubm, phrases: 2580, snr_db: 5}
points:
  - {normalisation: raw}
  - {normalisation: "rules:shift_claims"}
  - {normalisation: raw, protocol: closed}
"""
FIGURE_SPY = """
import matplotlib.pyplot as plt, speakerlab as sl
displayed, show, save_figure = [], plt.show, sl.save_figure
plt.show = lambda: (displayed.append(plt.gcf()), show())

def save_if_displayed(figure, *arguments, **options):
    assert displayed == [figure]
    save_figure(figure, *arguments, **options)

sl.save_figure = save_if_displayed
"""
RULES = "import numpy as np\ndef shift_claims(matrix):\n    return matrix.tests + np.arange(len(matrix.tests))[:, None]"


def test_a_sweep_saves_scores_and_pairs_the_points_with_equal_trials(workspace, monkeypatch):
    Path("rules.py").write_text(RULES)
    result = workspace.invoke_cli("sweep", workspace.write_grid(GRID))
    assert result.exit_code == 0, result.output
    rows = workspace.read_rows()
    saved = [sl.read_scores(Path("results/grid", Path(row["notebook"]).stem, "scores.csv")) for row in rows]

    monkeypatch.syspath_prepend(Path.cwd())
    experiment = sl.run_experiment(sl.load_corpus("demo", phrases="2580"), "gmm-ubm", snr_db=5)
    expected = [experiment.trials(rule) for rule in (sl.raw, __import__("rules").shift_claims)]
    for actual, trials in zip(saved, expected, strict=False):
        assert actual["score"].to_numpy() == pytest.approx(trials["score"].to_numpy(), abs=1e-5)
    difference = sl.eer_difference(expected[1], expected[0])
    assert difference.low > 0
    assert [float(rows[1]["eer_difference" + suffix]) for suffix in ("", "_low", "_high")] == pytest.approx(difference)
    assert (rows[0]["eer_difference"], rows[2]["eer_difference"]) == ("", "")
    expected_cell = "{:+.2f} ({:+.2f} to {:+.2f})".format(*(100 * value for value in difference))
    assert expected_cell in Path("results/grid/index.html").read_text()

    result = workspace.invoke_cli("sweep", workspace.write_grid(GRID.replace("  - {normalisation: raw}\n", "")))
    assert "Keeping 2 finished" in result.stderr
    assert "eer_difference" not in workspace.read_rows()[0]
    assert len(list(Path("results/grid").glob("*/scores.csv"))) == 2
    assert len(list(Path("results/grid/earlier").glob("*/*/scores.csv"))) == 3


def test_the_saved_table_and_figure_are_the_displayed_ones(workspace):
    notebook = nbformat.reads(find_notebook("08").text, 4)
    (instructions,) = [cell.source for cell in notebook.cells if "sl.save_table" in cell.source]
    code = textwrap.dedent("\n".join(re.findall(r"^    .*", instructions, re.MULTILINE))).replace(".tex", ".csv")
    notebook.cells = [nbformat.v4.new_code_cell(FIGURE_SPY), *notebook.cells, nbformat.v4.new_code_cell(code)]
    nbformat.write(notebook, "copy.ipynb")
    result = workspace.invoke_cli("run", "copy", "-p", "system", "gmm-ubm", "-p", "phrases", "2580")
    assert result.exit_code == 0, result.output
    page = BeautifulSoup(Path("results/workbook/copy.html").read_text(), "html.parser")
    displayed = [
        [[cell.text for cell in row.select("th, td")] for row in table.select("tr")] for table in page("table")
    ]
    with Path("table.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) in displayed
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("name", ["raw", "z_norm", "t_norm", "s_norm", "adaptive_s_norm"])
def test_each_normalisation_name_loads_its_rule(name):
    assert load_normalisation(sl.Settings(normalisation=name.upper()).normalisation) is getattr(sl, name)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("snorm", {}, "one of raw, z_norm"),
        ("none", {}, "one of raw, z_norm"),
        ("absent:rule", {}, "cannot be imported"),
        ("z_norm", {"distance": 20}, "distance has no effect"),
    ],
)
def test_an_invalid_normalisation_is_rejected(name, settings, message):
    with pytest.raises(sl.SpeakerlabError, match=message):
        load_normalisation(sl.Settings(normalisation=name).normalisation, **settings)


@pytest.mark.parametrize("path", list_notebooks(), ids=lambda path: path.stem)
def test_no_equation_shows_raw_latex(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    page = render_page("notebook.html", cells=cells, title="", result={}, pages={})
    assert re.findall(r"\\[A-Za-z]+", BeautifulSoup(page, "html.parser").text) == []


@pytest.mark.parametrize("is_hidden", [False, True])
def test_report_omits_hidden_source_and_keeps_its_output(is_hidden):
    cell = nbformat.v4.new_code_cell("check(answer, expected_value)")
    cell.metadata = {"jupyter": {"source_hidden": is_hidden}}
    cell.outputs = [nbformat.v4.new_output("stream", text="Not answered.")]
    page = render_page("notebook.html", cells=[cell], title="", result={}, pages={})
    assert "Not answered." in page
    assert ("expected_value" not in page) == is_hidden
