"""Timing, memory, tables and data for the benchmarks."""

import multiprocessing
import os
import platform
import statistics
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from joblib import cpu_count

# So that a first call compiles, unless the caller names a cache.
os.environ.setdefault("JAXMPA_CACHE_DIR", "")


class Timing(NamedTuple):
    """Seconds for the first call, which includes compilation, and the median of the later ones."""

    first: float
    warm: float
    result: Any


def _once(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def measure(
    function: Callable[[], Any], seconds: float = 1.0, repeats: int | None = None
) -> Timing:
    """Call ``function`` once cold, then ``repeats`` times or for about ``seconds``."""
    time.sleep(min(0.2, seconds))  # the previous contender's threads may still be spinning
    first, result = _once(function)
    times = [_once(function)[0]]
    more = min(200, int(seconds / times[0])) if repeats is None else repeats - 1
    times += [_once(function)[0] for _ in range(more)]
    return Timing(first, statistics.median(times), result)


def peak_memory(function: Callable[[], Any]) -> tuple[float, Any]:
    """The most resident memory that a call adds, in MB, sampled every 2 ms; and its result."""
    process, finished = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.002):
            samples.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        result = jax.block_until_ready(function())
    finally:
        finished.set()
    return (max(*samples, process.memory_info().rss) - samples[0]) / 1e6, result


def in_own_process(function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function`` in a new process, with cold caches and no freed memory to reuse."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def machine() -> str:
    """The device, the cores and the versions."""
    device, cpuinfo = jax.local_devices()[0], Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(": ")[1] for line in lines if line.startswith("model name")]
    blas = os.environ.get("OPENBLAS_CORETYPE")
    return (
        f"{jax.device_count()} × {device.device_kind} in {jax.process_count()} process(es); "
        f"{cpu_count()} cores of {names[0] if names else platform.processor()}; "
        f"jax {jax.__version__}, Python {platform.python_version()}"
        + (f"; OpenBLAS held to {blas}" if blas else "")
    )


def say(message: str) -> None:
    """Report progress on standard error, which keeps standard output for results."""
    print(f"… {message}", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    """Seconds or milliseconds, to three figures."""
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def interval(values: Any, digits: int = 4) -> str:
    """The mean, and half the width of its 95% confidence interval."""
    values = np.asarray(values, float)
    half = 1.96 * values.std(ddof=1) / np.sqrt(values.size)
    return f"{values.mean():.{digits}f} ± {half:.{digits}f}"


def table(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Print a Markdown table."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths, strict=True)) + " |" for row in cells]
    print(f"\n{title}\n\n" + "\n".join(lines), flush=True)


def gaussians(
    seed: int, problems: int, n: int, d: int, gap: float, dtype: Any = np.float64
) -> tuple[np.ndarray, np.ndarray]:
    """Two unit Gaussians whose means lie ``gap`` apart: X ``(problems, n, d)`` and 0/1 labels.

    The best possible error is Φ(−gap / 2): 30% at a gap of 1.05, 16% at 2 and 0.003% at 8.
    """
    rng = np.random.default_rng(seed)
    y = rng.permuted(np.broadcast_to(np.arange(n, dtype=np.int32) % 2, (problems, n)), axis=1)
    X = rng.standard_normal((problems, n, d), dtype)
    X += ((y - 0.5) * gap / np.sqrt(d)).astype(dtype)[..., None]
    return X, y


def keys(*shape: int) -> jax.Array:
    """Keys in the given shape."""
    return jax.random.split(jax.random.key(0), shape)


def save_figure(figure: Any, folder: Path, name: str) -> None:
    """Write a picture, and close it."""
    import matplotlib.pyplot as plt

    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / name, dpi=110)
    plt.close(figure)
    say(f"wrote {folder / name}")
