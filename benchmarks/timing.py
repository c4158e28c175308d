"""Measure time and memory, and print Markdown tables."""

import os
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{format_duration(self.seconds)}, {self.gigabytes:.2f} GB"


def time_function(function: Callable[[], object], repeats: int = 5) -> float:
    """Return the shortest time in seconds of `repeats` calls, after one warm-up call."""
    function()
    return min(timeit.repeat(function, "gc.enable()", repeat=repeats, number=1))


def time_process(
    *arguments: object, python: str = sys.executable, exit_codes: Sequence[int] = (0,), **environment: str
) -> Cost:
    """Run `python` with `arguments`. The memory is the peak total of the process tree, sampled at 10 Hz."""
    start, peak_bytes = time.perf_counter(), 0
    child = subprocess.Popen([python, *map(str, arguments)], env=os.environ | environment, stdout=subprocess.DEVNULL)
    with ThreadPoolExecutor(1) as executor:
        completion = executor.submit(lambda: (child.wait(), time.perf_counter()))
        while wait([completion], timeout=0.1).not_done:
            with suppress(psutil.Error):
                root = psutil.Process(child.pid)
                processes = [root, *root.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
    exit_code, end = completion.result()
    if exit_code not in exit_codes:
        raise subprocess.CalledProcessError(exit_code, child.args)
    return Cost(end - start, peak_bytes / 1e9)


def time_command(name: str, *arguments: object, repeats: int = 1, **environment: Any) -> Cost:
    """Return the cost of the fastest of `repeats` runs of a `speakerlab` command. A rejection is not a failure."""
    exit_codes = (0, 1) if name in ("verify", "identify", "compare") else (0,)
    command = ("-m", "speakerlab", name, *arguments)
    return min(time_process(*command, exit_codes=exit_codes, **environment) for _ in range(repeats))


def format_duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.2 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print each row as soon as `rows` yields it."""
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
