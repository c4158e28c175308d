"""Check a student's exercise answers and edited functions, and name the mistake."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from speakerlab.evaluation.figures import REVERSED_SCORES_WARNING
from speakerlab.evaluation.summary import evaluate
from speakerlab.views.notebook import say

_MAX_DIVISOR = 100


def check(answer: Any, expected: Any, *, mistakes: Mapping[str, Any] | None = None, tolerance: float = 1e-3) -> None:
    """Print whether `answer` equals `expected`, and name the mistake if not. A single expected value is not revealed.

    Both are a number, boolean, text or array, and an `answer` of `...` is unanswered. `mistakes` maps each explanation
    to the answer that results from that mistake. `tolerance` is the permitted absolute plus relative difference.

    >>> check(-2.0, 2.0, mistakes={"A distance is never negative.": -2})
    Not yet. A distance is never negative.
    """
    if isinstance(answer, str) and isinstance(expected, str):
        answer = answer.strip().lower()
    if answer is ...:
        print("Not answered. Replace the three dots above, and run both cells again.")
    elif not (mistake := _describe_mistake(answer, expected, tolerance)):
        print("Correct.")
    else:
        matches = (text for text, value in (mistakes or {}).items() if not _describe_mistake(answer, value, tolerance))
        print("Not yet.", next(matches, mistake))


def check_function(function: Callable[..., Any], *arguments: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """Print whether `function(*arguments)` equals `expected`, and name the mistake if not.

    >>> check_function(np.negative, [1, 2], expected=[1, 2])
    negative differs from the expected result. The sign is reversed.
    """
    try:
        mistake = _describe_mistake(function(*arguments), expected, tolerance)
    except IndexError as error:
        mistake = f"An index is out of range ({error}). Look for an off-by-one error: Python counts from 0."
    except ValueError as error:
        if "shape" not in str(error):
            raise
        mistake = f"An array has the wrong shape ({str(error).strip()}). Look for an off-by-one slice or a wrong axis."
    outcome = f"differs from the expected result. {mistake}" if mistake else "gives the expected result."
    print(function.__name__, outcome)


def check_score_direction(name: str, trials: pd.DataFrame) -> None:
    """Show the hint of `evaluate` if the system `name` gives impostors higher scores than targets in `trials`."""
    medians = trials.groupby("target")["score"].median()
    if medians[False] > medians[True] and evaluate(trials).looks_reversed:
        say(f"{name}: {REVERSED_SCORES_WARNING}")


def _describe_mistake(answer: Any, expected: Any, tolerance: float) -> str:
    """Return a sentence on how `answer` differs from `expected`, or "" if they are equal within `tolerance`."""
    if answer is None:
        return "The result is None. Does the function end with `return`?"
    if is_dataclass(expected):
        pairs = {field.name: (getattr(answer, field.name), getattr(expected, field.name)) for field in fields(expected)}
        return " ".join(f"{name}: {text}" for name in pairs if (text := _describe_mistake(*pairs[name], tolerance)))
    try:
        actual, expected = np.asarray(answer), np.asarray(expected)
    except ValueError:
        return "The parts of the result differ in length, so they do not form one array."
    is_text = expected.dtype.kind == "U"
    if actual.dtype.kind not in ("U" if is_text else "biuf"):
        return f"The result should be made of {'text' if is_text else 'numbers or truth values'}, not {answer!r:.60}."
    if actual.shape != expected.shape:
        return _describe_shape_mistake(actual.shape, expected.shape)
    is_wrong = actual != expected if is_text else ~np.isclose(actual, expected, tolerance, tolerance)
    if not is_wrong.any():
        return ""
    if expected.dtype == bool and expected.ndim > 1 and np.abs(actual.sum(-1) - expected.sum(-1)).max() == 1:
        return "The number of True values in a row is off by one."
    is_numeric = expected.dtype.kind in "iuf"
    if is_numeric and (pattern := _describe_pattern(actual.astype(float), expected.astype(float), tolerance)):
        return pattern
    index = np.argwhere(is_wrong)[0].tolist()
    value, expected_value = (f"{array[*index]:{'.5g' * (array.dtype.kind == 'f')}}" for array in (actual, expected))
    if not expected.ndim:
        return f"The result, {value}, is not correct."
    summary = f"{is_wrong.sum()} of {expected.size} values {'is' if is_wrong.sum() == 1 else 'are'} wrong"
    return f"{summary}: at index {index} you have {value}, and it should be {expected_value}."


def _describe_shape_mistake(shape: tuple[int, ...], expected_shape: tuple[int, ...]) -> str:
    message = f"The result has the shape {shape}, and it should have the shape {expected_shape}."
    if shape == expected_shape[::-1]:
        return f"{message} The axes are transposed."
    if len(shape) == len(expected_shape) and np.abs(np.subtract(shape, expected_shape)).max() == 1:
        return f"{message} Look for an off-by-one error in a range or a slice."
    return message


def _describe_pattern(actual: np.ndarray, expected: np.ndarray, tolerance: float) -> str:
    """Return a sentence if unequal arrays of one shape differ by their sign or by an off-by-one error, or else ""."""

    def is_close(first: Any, second: Any, limit: float = tolerance) -> bool:
        return np.allclose(first, second, limit, limit)

    is_finite = np.isfinite(expected)
    values, expected_values = actual[is_finite], expected[is_finite]
    if is_close(values, -expected_values) and expected_values.any():
        return "The sign is reversed."
    if is_close(actual, expected + 1) or is_close(actual, expected - 1):
        return "The result is off by one."
    ratios = (ratio for n in range(3, _MAX_DIVISOR) for ratio in (n / (n + 1), (n + 1) / n))
    is_fractional = (expected_values % 1).any()
    if is_fractional and any(is_close(actual, ratio * expected, 1e-6) for ratio in ratios):
        return "The result is divided by a count that is off by one."
    for axis in (axis for axis, length in enumerate(expected.shape) if length > 3):
        rows, expected_rows = np.moveaxis(actual, axis, 0), np.moveaxis(expected, axis, 0)
        for end, others in (("first", np.s_[1:]), ("last", np.s_[:-1])):
            if is_close(rows[others], expected_rows[others]):
                return f"Only the {end} index of axis {axis} is wrong. Look for an off-by-one error in a range."
        if is_close(rows[1:], expected_rows[:-1]) or is_close(rows[:-1], expected_rows[1:]):
            return f"The values are shifted along axis {axis}. Look for an off-by-one error in an index."
    if np.isinf(values).any():
        return "Some values are still infinite. Look for an off-by-one error in a range, or a missing step."
    return ""
