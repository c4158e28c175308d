import csv
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import speakerlab as sl
from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.units import attach_units
from speakerlab.views.tables import format_table, save_table


@pytest.fixture
def systems():
    table = pd.DataFrame({"eer": [0.004, 0.087], "change": [0, -0.083]}, pd.Index(["a_1 & $b", "=c"], name="system"))
    return attach_units(table, percent=["eer"], points=["change"])


def test_a_column_name_implies_no_unit():
    table = pd.DataFrame({"false_accepts": [6, 0], "eer": [0.7, 12.5], "rate": [0.0004, np.nan], "gap": [0.083, 0]})
    assert format_table(table).to_dict("list") == {
        "false_accepts": ["6", "0"],
        "eer": ["0.70", "12.50"],
        "rate": ["0.0004", ""],
        "gap": ["0.0830", "0.0000"],
    }


def test_stated_units_and_the_index_survive_sorting_and_selecting(systems):
    assert format_table(systems.sort_values("change").head(1)).to_dict("list") == {
        "system": ["=c"],
        "EER (%)": ["8.70"],
        "change (points)": ["-8.30"],
    }


def test_a_column_that_the_user_scaled_is_not_scaled_again(systems):
    systems["eer"] *= 100
    assert format_table(systems.head(1)).to_dict("list")["EER"] == ["0.400"]


@pytest.mark.parametrize(
    ("index", "expected_row"),
    [([1, 0], ["3"]), ([101, 205], ["101", "3"]), (pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]), ["a", "1", "3"])],
)
def test_an_index_is_shown_unless_it_counts_the_rows(index, expected_row):
    assert format_table(pd.DataFrame({0: [3, 4]}, index)).iloc[0].tolist() == expected_row


def test_a_table_is_saved_as_it_is_shown(systems, tmp_path):
    save_table(systems, tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().splitlines() == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"system & EER (\%) & change (points) \\",
        r"\midrule",
        r"a\_1 \& \$b & 0.40 & 0.00 \\",
        r"=c & 8.70 & $-$8.30 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    save_table(systems, tmp_path / "t.csv")
    assert list(csv.reader((tmp_path / "t.csv").read_text("utf-8-sig").splitlines())) == [
        ["system", "EER (%)", "change (points)"],
        ["a_1 & $b", "0.40", "0.00"],
        ["'=c", "8.70", "-8.30"],
    ]
    with pytest.raises(SpeakerlabError, match=r"\.tex or \.csv"):
        save_table(systems, tmp_path / "t.xlsx")
    with pytest.raises(SpeakerlabError, match="no column 'err'"):
        save_table(systems, tmp_path / "t.csv", percent=["err"])


def test_a_value_that_is_no_dataframe_is_refused_with_a_remedy(tmp_path):
    evaluation = sl.evaluate(pd.DataFrame({"score": [1.0, 0.0], "target": [True, False]}))
    for value, remedy in ((evaluation, r"\.table\(\)"), (pd.Series([0.5]), "DataFrame")):
        with pytest.raises(sl.SpeakerlabError, match=remedy):
            sl.save_table(value, tmp_path / "table.csv")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex: install TeX Live with booktabs")
def test_a_latex_table_compiles_with_aligned_decimal_points(tmp_path):
    names = ["[a]_1 & $b", "*50% #2", r"\x^~{}", "<é|>", "e"]
    table = pd.DataFrame({"system": names, "value": ["0.4", "-12.125", "1,200.25", "1.5e-07", "-inf"], "eer": 0.01})
    save_table(table, tmp_path / "table.tex", percent=["eer"])
    # Each decimal point of the second column writes its horizontal position to the log.
    probe = r"\pdfsavepos\write-1{POSITION \the\pdflastxpos}."
    source = re.sub(r"\.(?=4|125|25|5e)", lambda _: probe, (tmp_path / "table.tex").read_text("utf-8"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(preamble + source + r"\end{document}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, capture_output=True)
    positions = re.findall(r"POSITION (\d+)", (tmp_path / "paper.log").read_text("latin-1"))
    assert (len(positions), len(set(positions))) == (4, 1)
