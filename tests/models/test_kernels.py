"""Vector arithmetic against NumPy, and the compilation and caching of kernels."""

import gc
import importlib.util
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from speakerlab.models.kernels import lanes
from speakerlab.models.kernels.lanes import LOG_ZERO, WIDTH, load, store
from speakerlab.models.kernels.layout import pack_lanes
from speakerlab.support import jit

COUNT = 20_000 * WIDTH


def vectorise_function(function):
    """Return `function` of one or two vectors as a function of float32 arrays, compiled with the kernels' options."""

    def apply_unary(output, x):
        for i in range(0, len(x), WIDTH):
            store(output, (i,), function(load(x, (i,))))

    def apply_binary(output, x, y):
        for i in range(0, len(x), WIDTH):
            store(output, (i,), function(load(x, (i,)), load(y, (i,))))

    loops = [numba.njit(**jit._OPTIONS, pipeline_class=jit._Compiler)(loop) for loop in (apply_unary, apply_binary)]

    def run(*arrays):
        output = np.empty(len(arrays[0]), np.float32)
        loops[len(arrays) - 1](output, *arrays)
        return output.astype(float)

    return run


def test_exp_agrees_with_numpy_and_clips_its_argument_at_minus_sixty():
    exp = vectorise_function(lanes.exp)
    for limits, error in [((-1, 1), 4e-7), ((-60, 80), 5e-6)]:
        x = np.linspace(*limits, COUNT, dtype=np.float32)
        np.testing.assert_allclose(exp(x), np.exp(x.astype(float)), rtol=error)
    assert set(exp(np.zeros(WIDTH, np.float32))) == {1}
    np.testing.assert_allclose(
        exp(np.resize(np.float32([-61, -1e4, LOG_ZERO, -np.inf]), WIDTH)), np.exp(-60), rtol=5e-6
    )


def test_log_agrees_with_numpy():
    log = vectorise_function(lanes.log)
    for limits in [(0.5, 2), (1e-30, 1e30)]:
        x = np.geomspace(*limits, COUNT).astype(np.float32)
        np.testing.assert_allclose(log(x), np.log(x.astype(float)), rtol=2e-7, atol=1e-7)
    assert set(log(np.ones(WIDTH, np.float32))) == {0}


def test_log_add_agrees_with_numpy_including_log_zero():
    x, y = np.random.default_rng(0).normal(0, 10, (2, COUNT)).astype(np.float32)
    x[:100], y[50:150] = LOG_ZERO, LOG_ZERO
    expected = np.logaddexp(x.astype(float), y.astype(float))
    np.testing.assert_allclose(vectorise_function(lanes.log_add)(x, y), expected, rtol=2e-7, atol=4e-7)


def test_items_are_packed_into_lanes_in_aligned_memory():
    values = np.arange(1, 41).reshape(20, 2)
    packed = pack_lanes(values)
    assert packed.shape == (2, 2, WIDTH) and packed.ctypes.data % 64 == 0
    assert packed[1, :, 3].tolist() == values[19].tolist() and not packed[1, :, 4:].any()


@pytest.fixture
def run_kernel(tmp_path, monkeypatch):
    """Return a function that imports and runs a kernel again. The kernel returns a transitively imported constant."""
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "support" / "jit.py"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "middle.py").write_text("from speakerlab.inner import VALUE\n")
    (tmp_path / "outer.py").write_text(
        "from speakerlab.middle import VALUE\nfrom speakerlab.support.jit import kernel\n"
        "@kernel\ndef value():\n    return VALUE\n"
    )

    def run(value):
        (tmp_path / "inner.py").write_text(f"VALUE = {value}\n")
        jit._compute_checksum.cache_clear()
        for name in ("inner", "middle", "outer"):
            spec = importlib.util.spec_from_file_location(f"speakerlab.{name}", tmp_path / f"{name}.py")
            monkeypatch.setitem(sys.modules, spec.name, module := importlib.util.module_from_spec(spec))
            spec.loader.exec_module(module)
        return module.value(), len(module.value.entry_point.stats.cache_hits)

    return run


def test_kernel_is_cached_until_an_imported_module_changes(run_kernel):
    assert [run_kernel(1), run_kernel(1), run_kernel(2)] == [(1, 0), (1, 1), (2, 0)]


def test_compilation_restores_the_state_of_python_and_numba_after_an_error():
    @jit.kernel
    def call_missing_method(values):
        return values.missing_method()

    with pytest.raises(numba.TypingError):
        call_missing_method(np.zeros(1))
    assert gc.isenabled()
    assert call_missing_method.entry_point.targetctx.codegen()._library_class is not jit._Library


def test_cached_nested_kernels_run_without_compiler_imports_and_free_their_arrays(tmp_path, monkeypatch):
    (tmp_path / "nested.py").write_text(
        "import sys, numba, numpy as np\n"
        "from speakerlab.support.jit import kernel\n"
        "@kernel\ndef make_range(n):\n    return np.arange(n)\n"
        "@kernel\ndef add_maxima(n):\n    return make_range(n).max() + make_range(n + 1).max()\n"
        "print(add_maxima(4), make_range(4).sum(), 'numba.np.arraymath' in sys.modules)\n"
        "statistics = numba.core.runtime.rtsys.get_allocation_stats()\n"
        "print(statistics.alloc, statistics.free)\n"
    )
    monkeypatch.setenv("NUMBA_NRT_STATS", "1")
    first, second = (subprocess.check_output([sys.executable, tmp_path / "nested.py"], text=True) for _ in range(2))
    assert first.split() == ["7", "6", "True", "3", "3"]
    assert second.split() == ["7", "6", "False", "3", "3"]


def test_kernel_compiles_without_a_writable_cache_directory(run_kernel, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "outer.py"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert run_kernel(3) == (3, 0)
    assert sys.platform == "win32" or Path(numba.config.CACHE_DIR).is_dir()
