"""Project-wide checks: import layers, stored notebooks, and the links and examples in the docs."""

import ast
import json
import re
from pathlib import Path

import pytest

import speakerlab as sl

ROOT = Path(__file__).parents[1]
LAYERS = ["support", "trials", "corpus", "models", "systems", "verifier", "evaluation", "papers", "views", "workbook"]
# These belong to the papers layer, but their import paths are public.
PAPERS_IN_EVALUATION = {f"speakerlab.evaluation.{name}" for name in ("paper_a", "crowding", "comparison")}
PAGES = [ROOT / "README.md", ROOT / "data" / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def get_layer(module):
    return "papers" if module in PAPERS_IN_EVALUATION else module.split(".")[1]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_lower_layers(layer):
    paths = [
        path
        for path in ROOT.glob("speakerlab/*/**/*.py")
        if get_layer(".".join(path.relative_to(ROOT).with_suffix("").parts)) == layer
    ]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    used = {get_layer(module) for module in modules if module.startswith("speakerlab.")}
    assert used and used <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_every_public_name_exists():
    assert all(getattr(sl, name) is not None for name in sl.__all__)


@pytest.mark.parametrize("number", range(1, 9))
def test_a_stored_notebook_is_small_executed_labelled_and_free_of_stderr(number):
    (path,) = ROOT.glob(f"notebooks/0{number}_*.ipynb")
    text = path.read_text()
    code = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    assert path.stat().st_size < 1_500_000
    assert sum("parameters" in cell["metadata"].get("tags", ()) for cell in code) == 1
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert re.search(r"demo(-folder)? \(synthetic speech\)", text) and '"stderr"' not in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_examples_of_adding_a_system_run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)), {})
    assert "EER" in capsys.readouterr().out


def test_the_api_reference_lists_every_public_name():
    first_cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(sl.__all__)
