import subprocess
import sys

from threadpoolctl import threadpool_info, threadpool_limits

from speakerlab.support.workers import limit_blas_threads, map_steps, show_progress


def test_a_single_step_also_uses_one_blas_thread():
    def count_threads(_):
        return min(library["num_threads"] for library in threadpool_info())

    with limit_blas_threads(), threadpool_limits(2):
        assert (count_threads(0), map_steps(count_threads, [0])) == (2, [1])


def test_a_process_that_exits_abruptly_leaks_no_semaphore():
    program = (
        f"import os, {show_progress.__module__} as module; list(module.{show_progress.__name__}([1], 'a')); os._exit(0)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


def test_blas_limit_imports_no_scipy_and_covers_its_blas_after_a_later_import(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    program = f"""
import sys, threadpoolctl
from {limit_blas_threads.__module__} import {limit_blas_threads.__name__} as limit_threads
with limit_threads():
    assert "scipy.linalg" not in sys.modules
import scipy.linalg
with threadpoolctl.threadpool_limits(2), limit_threads():
    assert {{library["num_threads"] for library in threadpoolctl.threadpool_info()}} == {{1}}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
