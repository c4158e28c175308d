"""Test each exercise of the notebooks (unanswered, solved, and wrong), and the checks of their plain functions.

An exercise is three cells: the answer, tagged `exercise`; its check; and the collapsed solution. The solution cell has
a comment `<!-- wrong: OLD => NEW -->` for each mutation to test. Of the other cells, only those tagged `parameters`
or `needed` are run.
"""

import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbconvert.filters import markdown2html_mistune

from speakerlab.views import notebook
from speakerlab.views.exercises import check, check_score_direction

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("0[1-5]_*.ipynb"))


def run_setup_cells(cells):
    namespace = {"display": print}
    for cell in cells:
        if {"parameters", "needed"} & set(cell.metadata.get("tags", ())):
            exec(cell.source, namespace)
    return namespace


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_check_reports_unanswered_correct_and_wrong_answers(path, capsys):
    cells = nbformat.read(path, as_version=4).cells
    indices = [index for index, cell in enumerate(cells) if "exercise" in cell.metadata.get("tags", ())]
    assert len(indices) in (2, 3)
    namespace = run_setup_cells(cells)

    def run_check(answer, check_source):
        capsys.readouterr()
        exec(f"{answer}\n{check_source}", dict(namespace))
        return re.findall(r"^(Not answered|Correct|Not yet(?=\. \S+ \S+))", capsys.readouterr().out, re.MULTILINE)

    for index in indices:
        template, check_source, details = (cell.source for cell in cells[index : index + 3])
        assert cells[index + 1].metadata.jupyter.source_hidden, "the code of a check implies the answer"
        assert re.fullmatch(r"<details>\s*<summary>.*<pre>.*</details>\s*", markdown2html_mistune(details), re.DOTALL)
        (solution,) = re.findall(r"```python\n(.*?)```", details, re.DOTALL)
        assert set(run_check(template, check_source)) == {"Not answered"}
        assert set(run_check(solution, check_source)) == {"Correct"}, solution
        mutations = re.findall(r"<!-- wrong: (.+?) => (.+?) -->", details)
        results = [run_check(solution.replace(old, new), check_source) for old, new in mutations]
        assert results and all("Not yet" in result for result in results), mutations
        assert all("Not yet" in column for column in zip(*results, strict=True)), f"never fails: {check_source}"


@pytest.mark.parametrize(
    ("number", "function", "old", "new", "message"),
    [
        (1, "mfcc", "[:, 1:]", "[:, 2:]", "off-by-one"),
        (1, "mfcc", "return librosa", "librosa", "`return`"),
        (2, "log_gaussians", "return np.log(w) - 0.5", "return -np.log(w) + 0.5", "sign is reversed"),
        (2, "forward", "range(1, len(log_b))", "range(1, len(log_b) - 1)", "off-by-one"),
        (2, "forward", "range(1, len(log_b))", "range(1, len(log_b) + 1)", "off-by-one"),
        (2, "forward", "return log_alpha\n", "return log_alpha.T\n", "transposed"),
        (2, "forward", "    return log_alpha\n", "", "`return`"),
        (2, "score", "/ len(o)", "/ (len(o) - 1)", "off by one"),
        (2, "score", "return forward", "return -forward", "sign is reversed"),
        (2, "viterbi", "return q", "return q + 1", "off by one"),
        (2, "posteriors", "return np.exp", "np.exp", "`return`"),
        (2, "baum_welch", "return sl", "sl", "`return`"),
        (3, "local", "x[:, None] - y", "y[:, None] - x", "transposed"),
        (3, "accumulate", "range(1, N)", "range(1, N - 1)", "off-by-one"),
        (3, "accumulate", "range(1, N)", "range(2, N)", "off-by-one"),
        (3, "accumulate", "d[n] + M[n - 1, 2:]", "d[n] + G[n - 1, 2:]", "wrong"),
        (3, "dtw", "/ len(d)", "/ (len(d) + 1)", "off by one"),
        (3, "dtw", "return accumulate", "return -accumulate", "sign is reversed"),
        (3, "weights", "1) + 1", "1)", "off by one"),
        (4, "ratio_distances", "np.diag(L) - L", "L - np.diag(L)", "sign is reversed"),
        (4, "cohorts", "    return members\n", "", "`return`"),
        (4, "cohorts", "nearest[:size]", "nearest[: size + 1]", "off by one"),
        (5, "cohort_score", "L[i] - L[C].max(axis=0)", "L[C].max(axis=0) - L[i]", "sign is reversed"),
        (5, "cohort_score", "axis=0", "axis=1", "shape"),
        (5, "covering", "candidates[:K]", "candidates[: K - 1]", "off-by-one"),
    ],
)
def test_rerunning_an_edited_function_cell_names_the_mistake(number, function, old, new, message, capsys):
    cells = nbformat.read(NOTEBOOKS[number - 1], as_version=4).cells
    namespace = run_setup_cells(cells)
    assert "differs" not in capsys.readouterr().out
    (source,) = (
        cell.source for cell in cells if cell.cell_type == "code" and f"\ndef {function}(" in f"\n{cell.source}"
    )
    assert old in source
    exec(source.replace(old, new, 1), namespace)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(f"{function} differs")]
    assert lines and all(message in line for line in lines)


@pytest.mark.parametrize(
    ("answer", "expected", "message"),
    [
        (..., 1, "Not answered"),
        ([1.0004, np.inf], [1, np.inf], "Correct"),
        (np.True_, True, "Correct"),
        ("rises", "rises", "Correct"),
        ("Rises ", "rises", "Correct"),
        ("falls", "rises", "Not yet. The result, falls, is not correct.\n"),
        (False, True, "Not yet. The result, False, is not correct.\n"),
        (1.01, 1, "Not yet. The result, 1.01, is not correct.\n"),
        (np.nan, 1, "The result, nan,"),
        (None, 1, "`return`"),
        ("1", 1, "made of numbers"),
        (1, "rises", "made of text"),
        ([1, ...], [1, 2], "made of numbers"),
        ([[1], [1, 2]], [1, 2], "differ in length"),
        (1, [1, 1], "the shape (), and it should have the shape (2,)"),
        ([[1, 5], [6, 4]], [[1, 2], [3, 4]], "2 of 4 values are wrong: at index [0, 1] you have 5, and it should be 2"),
        ([3, 9, 27, 81], [1, 3, 9, 27], "shifted along axis 0"),
        ([-1, -3], [1, 3], "sign is reversed"),
        (-7, 7, "Not yet. Change the sign."),
    ],
)
def test_check_prints_a_specific_message(answer, expected, message, capsys):
    check(answer, expected, mistakes={"Change the sign.": -7})
    assert message in capsys.readouterr().out


@pytest.mark.parametrize(("sign", "message_count"), [(1, 0), (-1, 1)])
def test_only_reversed_scores_get_the_hint(monkeypatch, sign, message_count):
    outputs = []
    monkeypatch.setattr(notebook, "display", lambda data, raw: outputs.append(data["text/plain"]))
    check_score_direction("mine", pd.DataFrame({"score": sign * np.arange(8.0), "target": np.arange(8) > 3}))
    assert [output.startswith("mine: The scores look reversed") for output in outputs] == [True] * message_count
