"""Parallel maps, on local threads or on a Dask cluster.

The compiled kernels are serial and release the GIL, so threads outside them are enough. Results come back in order
and do not depend on the number of workers.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any

from speakerlab.support.errors import SpeakerlabError
from speakerlab.support.provenance import OPTIONAL_LIBRARIES, get_versions

SCHEDULER_VARIABLE = "SPEAKERLAB_SCHEDULER"
_MAX_CONCURRENT_STEPS = 8  # keeps a cluster busy, and bounds the caller's memory
_PROGRESS_LOCK = threading.RLock()

_cluster: ContextVar[Executor | None] = ContextVar("cluster", default=None)
_in_worker: ContextVar[bool] = ContextVar("in_worker", default=False)


def get_core_count() -> int:
    """Return the number of cores that this process may use; `OMP_NUM_THREADS` lowers it, as it does for NumPy."""
    cores = os.process_cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores


@contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """Send the parallel work inside this block to the Dask scheduler at `address`, such as `tcp://127.0.0.1:8786`.

    A worker with another version of speakerlab or its libraries is an error.
    """
    try:
        from distributed import Client
    except ImportError:
        raise SpeakerlabError("a scheduler needs Dask: install speakerlab with its `cluster` extra") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpeakerlabError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        for worker, reply in client.run(get_versions, on_error="return").items():
            _check_versions(get_versions(), reply if isinstance(reply, dict) else {}, f"the worker at {worker}")
        with _cluster.set(executor := client.get_executor(pure=False)):
            yield executor


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], label: str = ""
) -> list[Result]:
    """Apply `function` to each item in parallel. With a `label`, show a progress bar after one second.

    Only the outermost call with several items is parallel: nested calls run serially in their worker.
    """
    if _in_worker.get():
        return [function(item) for item in items]
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        if len(items) < 2:
            return [function(item) for item in items]
        executor = _cluster.get()
        if executor is None:
            executor = ThreadPoolExecutor(get_core_count())
            stack.callback(executor.shutdown, cancel_futures=True)
        task = partial(_run_task, function, get_versions() if _cluster.get() else None)  # a worker may join later
        futures = [executor.submit(task, item) for item in items]
        return [future.result() for future in (show_progress(futures, label) if label else futures)]


def map_steps[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], label: str = "") -> list[Result]:
    """Apply `function` to each item in this process, for large steps that contain parallel maps themselves.

    `speakerlab run --scheduler` passes a cluster to its kernels in `$SPEAKERLAB_SCHEDULER`. Only these steps use it, so
    a notebook's small jobs, and the files that it writes, stay on this machine.
    """
    if _cluster.get() is None:
        if (address := os.environ.get(SCHEDULER_VARIABLE)) and not _in_worker.get():
            with cluster(address):
                return map_steps(function, items, label)
        if len(items) >= get_core_count():
            return map_parallel(function, items, label)
        with limit_blas_threads():
            return [function(item) for item in show_progress(items, label)]
    with limit_blas_threads(), ThreadPoolExecutor(_MAX_CONCURRENT_STEPS) as threads:
        futures = [threads.submit(copy_context().run, function, item) for item in items]
        return [future.result() for future in show_progress(futures, label)]


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread inside this block, so that rounding does not depend on the core count."""
    return _get_blas_controller("scipy.linalg" in sys.modules).limit(limits=1)


def import_tqdm() -> Any:
    """Return `tqdm` with a thread lock. Its default lock is a named semaphore, which a killed kernel leaks."""
    import tqdm

    tqdm.std.tqdm.set_lock(_PROGRESS_LOCK)
    return tqdm.tqdm


def show_progress[Item](items: Sequence[Item], label: str) -> Iterator[Item]:
    """Yield `items`, with a progress bar after one second. It is text, because a saved widget shows an error."""
    file = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    is_visible = (file.isatty() or file is sys.stdout) and not os.environ.get("TQDM_DISABLE")
    yield from import_tqdm()(
        items, desc=label, delay=1, leave=False, position=0, file=file, disable=not is_visible or _in_worker.get()
    )


def split_into_blocks[Item](items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """Split `items` into consecutive blocks of at most `size`."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def _check_versions(expected: dict[str, str], actual: dict[str, str], worker: str) -> None:
    for name, version in expected.items():
        if name != "python" and version != actual.get(name, version if name in OPTIONAL_LIBRARIES else None):
            library = "speakerlab" if name == "code" else name
            raise SpeakerlabError(f"{worker} has another version of {library}; install the same one and restart it")


def _run_task[Item, Result](function: Callable[[Item], Result], expected: dict[str, str] | None, item: Item) -> Result:
    if expected:
        _check_versions(expected, get_versions(), "a worker")
    with _in_worker.set(True):
        return function(item)


@cache
def _get_blas_controller(_has_scipy: bool) -> Any:
    """Return a controller of the loaded BLAS libraries. The argument renews it once SciPy has loaded its own."""
    import numpy  # noqa: F401  (its BLAS must be loaded to be limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
