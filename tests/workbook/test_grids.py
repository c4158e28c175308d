from pathlib import Path

import pytest

from speakerlab.support.errors import SpeakerlabError
from speakerlab.workbook.grids import read_grid

PARAMETERS = """
corpus = "demo"
layout = None
phrases = None
distance = "auto"
lower_limit = 2
system = "mine"  # not one of speakerlab's
who: str = ""
step = 0.5
takes = 4
noisy = False
levels = (10, 20)
anything = None
"""


@pytest.fixture
def parse_grid(workspace):
    workspace.write_notebook("toy", PARAMETERS)
    return lambda text: read_grid(Path(workspace.write_grid(text)))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "who: [007, no, 1e-3, 1.10, 12:30, 2020-01-01, 김]",
            ["007", "no", "1e-3", "1.10", "12:30", "2020-01-01", "김"],
        ),
        ("step: [1e-3, 2, .5]", [0.001, 2.0, 0.5]),
        ("takes: [010, 2.0, 1e2]", [10, 2, 100]),
        ("noisy: [no, TRUE]", [False, True]),
        ("distance: [auto, '20', 2.5]", ["auto", 20.0, 2.5]),
        ("lower_limit: 3", [3]),
        ("lower_limit:\n    - 1\n    - 2", [1, 2]),
        ("phrases: [007, [yes, no], ~]", [["007"], ["yes", "no"], None]),
        ("levels: [[5, 15], 7]", [[5, 15], [7]]),
        ("system: [mine, Yours]", ["mine", "Yours"]),
        ("anything: [007, 7, 1e-3, null, word]", ["007", 7, 0.001, None, "word"]),
    ],
)
def test_values_take_the_parameter_types(parse_grid, text, values):
    (actual,) = parse_grid(f"notebook: toy\ngrid:\n  {text}\n").axes.values()
    assert repr(actual) == repr(values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_points_are_read_in_any_encoding(parse_grid, encoding):
    text = "# mine\r\nnotebook: toy.ipynb\r\n\r\nparameters:\r\ngrid:\r\n  who: [é, b]\r\n  takes: [1, 2]\r\n"
    Path("grid.yaml").write_bytes(text.encode(encoding))
    assert read_grid(Path("grid.yaml")).expand_points() == [{"who": who, "takes": n} for who in "éb" for n in (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n  distanse: [1]", "did you mean 'distance'"),
        ("grid:\n  lower_limit: [1, 2, two]", "lower_limit must be a whole number from 1, not 'two'"),
        ("grid:\n  takes: [1.5]", "takes must be a whole number"),
        ("grid:\n  noisy: [maybe]", "noisy must be true or false"),
        ("grid:\n  who: [[a]]", "who must be text"),
        ("grid:\n  takes: [1]\n  takes: [2]", "takes is given twice"),
        ("grid:\n  distance: [20, 20.0]", "distance lists 20.0 twice"),
        ("grid:\n  who: a, b", r"square brackets: \[a, b\]"),
        ("grid:\n  takes: []", "takes has no values"),
        ("grid:\n  takes:", "takes has no values"),
        ("parameters:\n  takes: 1\ngrid:\n  takes: [2]", "takes is under both"),
        ("parameters:\n  takes: [1, 2]\ngrid:\n  step: [2]", "takes must be a whole number"),
        ("parameters:\n  layout: {speaker}/{take}\ngrid:\n  takes: [2]", "line 3.*quote a value"),
        ("params:\n  takes: 1", "did you mean 'parameters'"),
        ("grid:\n\ttakes: [1]", "line 3.*Indent with plain spaces"),
        ("", "under grid:"),
        ("points:\n  takes: 1", "under points:"),
        ("points: [takes]", "under points:"),
        ("points:\n- {taks: 1}", "did you mean 'takes'"),
        ("points:\n- {takes: [1, 2]}", "takes must be a whole number"),
        ("points:\n- {takes: 1}\n- {takes: 1.0}", "points lists {'takes': 1} twice"),
        ("points:\n- {takes: 1}\ngrid:\n  takes: [2]", "takes is under both"),
        (f"grid:\n  takes: {list(range(40))}\n  step: {list(range(40))}", "1,600 points and the limit is 1,000"),
    ],
)
def test_a_bad_grid_is_refused_with_its_cause(parse_grid, text, message):
    with pytest.raises(SpeakerlabError, match=f"(?s)^grid.yaml.*{message}"):
        parse_grid(f"notebook: toy\n{text}\n")


def test_each_listed_point_is_combined_with_the_grid(parse_grid):
    points = "notebook: toy\npoints:\n  - {}\n  - who: 007\n    noisy: yes\n"
    assert parse_grid(points).expand_points() == [{}, {"who": "007", "noisy": True}]
    assert parse_grid(points + "grid:\n  takes: [1, 2]").expand_points() == [
        {"takes": 1},
        {"takes": 2},
        {"who": "007", "noisy": True, "takes": 1},
        {"who": "007", "noisy": True, "takes": 2},
    ]


def test_the_bundled_grids_match_their_notebooks():
    grids = [read_grid(path) for path in (Path(__file__).parents[2] / "grids").glob("*.yaml")]
    assert {grid.notebook.path.stem for grid in grids} == {"05_cohort_experiments", "08_one_experiment"}
    assert not any(
        grid.notebook.find_unsupported_settings(grid.fixed | point) for grid in grids for point in grid.expand_points()
    )
