import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
CONFTEST = runpy.run_path(str(ROOT / "conftest.py"))
ApproximateText, make_text_class = CONFTEST["ApproximateText"], CONFTEST["make_text_class"]


@pytest.mark.parametrize(
    ("stored", "actual", "is_equal"),
    [
        ("EER 4.29%, change -0.12", "EER 4.33%, change -0.13", True),
        ("minDCF 0.4794", "minDCF 0.4804", True),
        ("low    0.01", "low   0.01", True),
        ("minDCF 0.4794", "minDCF 0.4894", False),
        ("change -0.00", "change +0.00", True),
        ("EER 0.29% change -0.12", "EER 0.05% change +0.12", False),
        ("change -0.01", "change +0.01", False),
        ("EER 0.29%", "EER 0.33%", False),
        ("EER 0.1%", "EER 0.2%", False),
        ("98.5% accepted", "97.5% accepted", False),
        ("6 of 40", "7 of 40", False),
    ],
)
def test_nbval_tolerates_only_rounding_differences(stored, actual, is_equal):
    assert (ApproximateText(stored) == actual, ApproximateText(actual) != stored) == (is_equal, not is_equal)


def test_absolute_tolerance_rejects_sign_and_text_changes():
    assert make_text_class("0.4")("-3.37 0.00") == "-3.47 0.09"
    assert all(make_text_class("0.4")("0.12 helps") != actual for actual in ("-0.12 helps", "0.62 helps", "0.12 hurts"))


def test_nbval_fails_on_a_warning(tmp_path):
    shutil.copy(ROOT / "conftest.py", tmp_path)
    sources = ["import warnings", "warnings.warn('old call', FutureWarning)"]
    cells = [nbformat.v4.new_code_cell(source, execution_count=1) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "a.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "a.ipynb"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output
    assert "old call" in output


def test_notebook_7_output_contains_decisions():
    """Its cells catch errors and continue, so nbval alone would pass a notebook that never built a verifier."""
    cells = json.loads((ROOT / "notebooks/07_your_own_recordings.ipynb").read_bytes())["cells"]
    outputs = json.dumps([cell.get("outputs") for cell in cells])
    assert all(text in outputs for text in (": accepted", ": rejected", "2 of 2 phrases", "clients_accepted"))
