"""Grid files: a notebook, its fixed parameters, and the points to sweep.

YAML's implicit typing (`007` is 7, `no` is false, `1e-3` is text) is not used. Each value is read as text, and is
converted to the type of the notebook's parameter.
"""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.workbook.notebooks import Notebook, find_notebook

_MAX_POINTS = 1000
_SECTIONS = ("notebook", "parameters", "grid", "points")


@dataclass(frozen=True)
class Grid:
    """A validated grid file: `fixed` is its `parameters:`, and `axes` is its `grid:`."""

    notebook: Notebook
    fixed: dict[str, Any]
    axes: dict[str, list[Any]]
    points: list[dict[str, Any]]

    def expand_points(self) -> list[dict[str, Any]]:
        """Return each of `points` with every combination of `axes`, the last axis changing fastest."""
        combinations = itertools.product(self.points, itertools.product(*self.axes.values()))
        return [point | dict(zip(self.axes, values, strict=True)) for point, values in combinations]


def read_grid(path: Path) -> Grid:
    """Read and validate a grid file. An error names the file and the fix."""
    try:
        return _parse_grid(yaml.load(path.read_bytes(), _TextLoader), path.parent)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Indent with plain spaces, and quote a value that has { } [ ] : or # in it."
        raise SpeakerlabError(f"{path}, line {line}: {error.problem}.\n{hint}") from None
    except yaml.YAMLError:
        raise SpeakerlabError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except SpeakerlabError as error:
        raise SpeakerlabError(f"{path}: {error}") from None


class _TextLoader(yaml.BaseLoader):
    """Loads every scalar as text, and rejects a duplicate key, of which YAML would keep only the last."""

    def construct_scalar(self, node: yaml.ScalarNode) -> str:
        return "null" if node.value == "~" else super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        names = [key.value for key, _ in node.value]
        if len(mapping) < len(names):
            raise SpeakerlabError(f"{max(mapping, key=names.count)} is given twice; keep one")
        return mapping


def _parse_grid(content: object, directory: Path) -> Grid:
    if not isinstance(content, dict):
        raise SpeakerlabError("a grid file has the sections notebook:, parameters:, and grid: or points:")
    if unknown_sections := sorted(content.keys() - _SECTIONS):
        raise make_unknown_name_error("section", unknown_sections[0], _SECTIONS)
    notebook_name, fixed, axes = (content.get(section) or {} for section in _SECTIONS[:3])
    points = content.get("points") or [{}]
    if not isinstance(notebook_name, str):
        raise SpeakerlabError("name one notebook, as in `notebook: 05_cohort_experiments`")
    if not isinstance(fixed, dict):
        raise SpeakerlabError("under parameters:, put indented lines such as `corpus: demo`")
    if not all(isinstance(point, dict) for point in points):
        raise SpeakerlabError("under points:, put one line for each point, such as `- {system: gmm-ubm, mixtures: 64}`")
    if not isinstance(axes, dict) or not (axes or any(points)):
        raise SpeakerlabError("under grid:, put indented lines such as `lower_limit: [1, 2, 3]`; or add points:")
    if repeated := [name for name in axes if any(name in settings for settings in (fixed, *points))]:
        raise SpeakerlabError(f"{repeated[0]} is under both grid: and parameters: or points:; keep one")
    count = len(points) * math.prod(len(values) for values in axes.values() if isinstance(values, list))
    if count > _MAX_POINTS:
        raise SpeakerlabError(f"the grid has {count:,} points and the limit is {_MAX_POINTS:,}; split it")
    notebook = find_notebook(notebook_name, directory=directory)
    axes = {name: _parse_axis(notebook, name, values) for name, values in axes.items()}
    points = _require_unique("points", list(map(notebook.parse_parameters, points)))
    return Grid(notebook, notebook.parse_parameters(fixed), axes, points)


def _parse_axis(notebook: Notebook, name: str, content: object) -> list[Any]:
    if content in ("", []):
        raise SpeakerlabError(f"{name} has no values; list them in square brackets")
    if isinstance(content, str) and "," in content:
        raise SpeakerlabError(f"put the values of {name} in square brackets: [{content}]")
    values = content if isinstance(content, list) else [content]
    return _require_unique(name, [notebook.parse_parameters({name: value})[name] for value in values])


def _require_unique(name: str, values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise SpeakerlabError(f"{name} lists {value!r} twice; keep one")
    return values
