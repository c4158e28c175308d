"""Find notebooks, read the declarations in their `parameters` cell, and validate values against them."""

import ast
import contextlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from speakerlab.support.errors import SpeakerlabError, make_unknown_name_error
from speakerlab.support.files import expand_path, get_bundled_directory
from speakerlab.support.settings import SETTING_NAMES, parse_boolean, parse_setting, split_list

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    dict: "names with values",
}


@dataclass(frozen=True)
class Notebook:
    """A notebook's file, its text, and the parameters that it declares with their defaults.

    `runs_one_system` is the tag `one-system` on the `parameters` cell: all system settings apply to `system`.
    """

    path: Path
    text: str
    defaults: dict[str, Any]
    runs_one_system: bool = False

    @cached_property
    def sources(self) -> list[str]:
        """The cells' sources, which do not change when the notebook is merely run and saved."""
        return ["".join(cell["source"]) for cell in json.loads(self.text)["cells"]]

    def is_setting(self, name: str) -> bool:
        """Return whether the parameter `name` is a speakerlab setting, and not another variable with that name."""
        if name not in SETTING_NAMES or name not in self.defaults:
            return False
        try:
            return self.defaults[name] in (None, "") or bool([parse_setting(name, self.defaults[name])])
        except SpeakerlabError:
            return False

    def find_unsupported_settings(self, parameters: Mapping[str, Any]) -> list[str]:
        """Return the names in `parameters` that belong to other built-in systems than the selected `system`."""
        if not (self.runs_one_system and parameters.keys() - {"corpus"}):
            return []
        from speakerlab.systems.catalogue import SYSTEMS, list_settings

        if (system := str({**self.defaults, **parameters}.get("system"))) not in SYSTEMS:
            return []
        other_settings = {name for other in SYSTEMS for name in list_settings(other)} - set(list_settings(system))
        return [name for name, value in parameters.items() if name in other_settings and value is not None]

    def parse_parameters(self, parameters: Mapping[str, object]) -> dict[str, Any]:
        """Convert each value, which may be text, to the type that the notebook declares."""
        return {name: self._parse_parameter(name, value) for name, value in parameters.items()}

    def _parse_parameter(self, name: str, value: object) -> Any:
        if name not in self.defaults:
            raise make_parameter_error(name, [self])
        default = self.defaults[name]
        if self.is_setting(name):
            value = parse_setting(name, value)
            return list(value) if isinstance(value, tuple) else value
        try:
            return _convert_value(default, value)
        except TypeError, ValueError:
            expected = _TYPE_DESCRIPTIONS.get(type(default), "a list")
            raise SpeakerlabError(f"{name} must be {expected}, like its default {default!r}, not {value!r}") from None


def make_parameter_error(name: str, notebooks: list[Notebook]) -> SpeakerlabError:
    """Return the error for a parameter that none of `notebooks` declares."""
    location = notebooks[0].path.name if len(notebooks) == 1 else "these notebooks"
    declared_names = dict.fromkeys(key for notebook in notebooks for key in notebook.defaults)
    if not declared_names:
        cause = f"no cell of {location} is tagged `parameters` and assigns it"
        return SpeakerlabError(f"unknown parameter {name!r}: {cause}")
    return SpeakerlabError(f"{location}: {make_unknown_name_error('parameter', name, declared_names)}")


def list_notebooks() -> list[Path]:
    """Return the paths of the bundled notebooks, in reading order."""
    return sorted(get_bundled_directory("notebooks").glob("*.ipynb"))


def find_notebook(name: str | Path, *, directory: Path = Path()) -> Notebook:
    """Return the notebook at the path `name`, from `directory` or the current one, or a bundled one by number."""
    for base in (directory, Path()):
        for path in (base / expand_path(name), base / expand_path(f"{name}.ipynb")):
            if path.is_file():
                return read_notebook(path.resolve())
    for path in list_notebooks():
        if str(name).zfill(2) in (path.stem.split("_")[0], path.stem, path.name, f"notebooks/{path.name}"):
            return read_notebook(path)
    raise make_unknown_name_error("notebook", str(name), [path.stem for path in list_notebooks()])


def read_notebook(path: Path) -> Notebook:
    """Read the notebook at `path`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        cells = [cell for cell in json.loads(text)["cells"] if "parameters" in cell["metadata"].get("tags", ())]
    except KeyError, TypeError, ValueError:
        raise SpeakerlabError(f"{path} is not a Jupyter notebook") from None
    try:
        statements = ast.parse("".join(cells[0]["source"])).body if cells else []
    except SyntaxError as error:
        raise SpeakerlabError(f"{path}: line {error.lineno} of the `parameters` cell is not plain Python") from None
    defaults: dict[str, Any] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                defaults[name] = None
                with contextlib.suppress(TypeError, ValueError):  # a computed default has no known type
                    defaults[name] = json.loads(json.dumps(ast.literal_eval(value)))
    return Notebook(path, text, defaults, any("one-system" in cell["metadata"]["tags"] for cell in cells))


def _convert_value(default: object, value: Any) -> Any:
    """Convert `value` to the type of `default`. If `default` is None, parse text as JSON if possible."""
    if isinstance(default, list):
        value = split_list(value) if isinstance(value, str) else value
        item_types = {type(item) for item in default}
        example = default[0] if len(item_types) == 1 else 0.0 if item_types == {int, float} else None
        return [_convert_value(example, item) for item in (value if isinstance(value, list | tuple) else [value])]
    if isinstance(default, dict):
        items = dict(json.loads(value) if isinstance(value, str) else value).items()
        return {key: _convert_value(default.get(key), item) for key, item in items}
    if isinstance(value, list | tuple | Mapping):
        if default is not None:
            raise TypeError(value)
        return _convert_value({} if isinstance(value, Mapping) else [], value)
    text = str(value)
    if isinstance(default, str):
        return text
    if isinstance(default, bool):
        return parse_boolean(text)
    if default is None:
        try:
            return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
        except ValueError:
            return text
    number = float(text)
    if math.isnan(number) or (isinstance(default, int) and not number.is_integer()):
        raise ValueError(value)
    if isinstance(default, int):
        return int(text) if text.isdecimal() else int(number)
    return number
