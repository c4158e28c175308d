import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from types import ModuleType

import numpy as np
import pytest

from speakerlab.support import provenance
from speakerlab.support.provenance import fingerprint_constants, get_versions


@dataclass(frozen=True)
class Band:
    edges: tuple


@pytest.fixture
def scoring_module(monkeypatch):
    module = ModuleType("speakerlab.models.example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


@pytest.mark.parametrize(
    ("original", "patched"),
    [
        ((0.9, 1.1), (0.9, 1.2)),
        ([(1, 2)], [(1, 3)]),
        ({"a": 1}, {"a": 2}),
        ({"a"}, {"b"}),
        ("hann", "hamming"),
        (None, 0),
        (range(3), range(4)),
        (slice(3), slice(4)),
        (np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (np.float32, np.float64),
        ((np.log,), (np.exp,)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_patched_constant_of_any_type_changes_the_fingerprint(scoring_module, original, patched):
    fingerprints = []
    for value in (original, patched, original):
        scoring_module.VALUE = value
        fingerprints.append(fingerprint_constants())
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]


def test_dataclass_fields_count_and_lock_state_does_not(scoring_module, monkeypatch):
    monkeypatch.setattr(provenance, "is_user_file", lambda file: False)
    scoring_module.BAND, scoring_module.LOCK = Band((1, 2)), threading.RLock()
    original = fingerprint_constants()
    with scoring_module.LOCK:
        assert fingerprint_constants() == original
    scoring_module.BAND = Band((1, 3))
    assert fingerprint_constants() not in (original, None)


def test_user_code_inside_a_constant_disables_caching(scoring_module):
    scoring_module.STEPS = {"first": (lambda: 1,)}
    assert fingerprint_constants() is None


def test_a_patched_constant_clears_memoised_results(scoring_module, monkeypatch):
    monkeypatch.setattr(provenance, "is_user_file", lambda file: False)
    scoring_module.EDGES = (1, 2)
    scoring_module.sum_edges = cache(lambda: sum(scoring_module.EDGES))
    assert scoring_module.sum_edges() == 3
    scoring_module.EDGES = (1, 5)
    fingerprint_constants()
    assert scoring_module.sum_edges() == 6


def test_the_fingerprint_is_equal_in_every_process():
    program = "import speakerlab as sl; sl.make_system(); print(sl.provenance.FUNCTION())"
    command = [sys.executable, "-c", program.replace("FUNCTION", fingerprint_constants.__name__)]
    first, second = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12")
    assert first == second
    assert b"speakerlab.systems" in first


@pytest.mark.parametrize("library", ["scikit-learn", "onnxruntime", "kaldi-native-fbank"])
def test_versions_include_each_library_that_affects_scores(library):
    if library == "onnxruntime":
        pytest.importorskip(library, reason="needs onnxruntime, which has no build for Python 3.15")
    assert get_versions()[library] == version(library)
