"""Check every engine on a GPU against float64 on the CPU, then time them beside the peers."""

import argparse
import functools
import sys
import time
from typing import Any, NamedTuple

import baselines
import jax
import numba_mpa
import numpy as np
from harness import duration, gaussians, keys, machine, measure, say, table

import jaxmpa
from jaxmpa import Config
from jaxmpa import _engines as engines
from jaxmpa._engines import lanes

MAX_INPUT_BYTES = 6e9
CELL_SECONDS = 5.0  # a contender expected to take longer sits out the larger batches


class Setup(NamedTuple):
    """The device under test, the name of its fused engine, and the limits of the run."""

    device: Any
    fused: str
    config: Config
    seconds: float
    deadline: float
    peak: float


def on(device: Any, *args: Any, **options: Any) -> jaxmpa.Fit:
    """``fit_batch`` on one device."""
    with jax.default_device(device):
        return jaxmpa.fit_batch(*args, progress=False, **options)


def parity(setup: Setup, widths: list[int], count: int, n: int) -> bool:
    """Short runs, in which float32 should stay close to float64. A near tie may split a few."""
    rows, passed = [], True
    for d in widths:
        X, y = gaussians(d, count, n, d, 1.0)
        for name, config in (("paper", Config.paper(learning_rate=0.01)), ("default", Config())):
            problem = (
                np.asarray(jax.random.key_data(keys(count))),
                X,
                y,
                config.replace(max_epochs=2),
            )
            with jax.enable_x64(True):
                exact = np.asarray(on(jax.devices("cpu")[0], *problem).plane.normal)
            for engine in ["lanes", setup.fused] if d <= 8 else ["lanes"]:
                say(f"checking {engine}, d = {d}, {name}")
                normals = np.asarray(on(setup.device, *problem, engine=engine).plane.normal)
                errors = np.abs(normals - exact).max(1)
                close = np.mean(errors < 1e-3)
                passed &= close >= 0.95
                rows.append([engine, d, name, f"{np.median(errors):.1e}", f"{close:.1%}"])
    table("Parity with float64", ["engine", "d", "settings", "median error", "within 1e-3"], rows)
    return passed


def training_alone(setup: Setup, data: tuple[Any, ...], engine: str) -> list[str]:
    """The training loop on prepared, device-resident problems, against its arithmetic floor."""
    state = jax.jit(jax.vmap(functools.partial(jaxmpa.init, config=setup.config)))(*data)
    run = jax.jit(functools.partial(engines.train, engine=engine, platform=setup.device.platform))
    _, warm, done = measure(lambda: run(state.task, state.progress), setup.seconds)
    visits = float((done.n_epochs * state.progress.running).sum(dtype=float)) * data[1].shape[1]
    floor = visits * lanes.count_operations(state.task, state.progress) / setup.peak
    return [engine, f"{len(data[1]):,}", duration(warm), f"{floor / warm:.2%}"]


def contenders(setup: Setup, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """Each way of training one batch."""
    host, config = (np.asarray(jax.random.key_data(keys(len(X)))), X, y), setup.config
    resident = jax.device_put(host, setup.device)
    calls: dict[str, Any] = {
        "CPU": lambda: on(jax.devices("cpu")[0], *host, config),
        "Numba": lambda: numba_mpa.fit(X, y, config.learning_rate, config.max_epochs),
        "logistic, resident": lambda: baselines.vmapped_logistic(*resident[1:]),
    }
    for engine in ["lanes", setup.fused] if X.shape[-1] <= 8 else ["lanes"]:
        run = functools.partial(on, setup.device, engine=engine)
        calls[f"{engine}, resident"] = lambda run=run: run(*resident, config)
        calls[f"{engine}, with transfers"] = lambda run=run: jax.device_get(run(*host, config))
    return calls


def ladder(setup: Setup, title: str, batches: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Time growing batches, and say from which size the device beats the CPU."""
    rows, last, crossover = [], {}, None
    for X, y in batches:
        times = {}
        for name, call in contenders(setup, X, y).items():
            # A GPU's time hardly grows until it is full, so only a slow last call rules it out.
            size, seconds = last.get(name, (1, 0))
            expected = seconds * len(X) / size if name in ("CPU", "Numba") else 3 * seconds
            if expected > CELL_SECONDS or time.monotonic() > setup.deadline:
                rows.append([f"{len(X):,}", name, "skipped for time", "", "", ""])
                continue
            say(f"{title}, {len(X):,} problems: {name}")
            first, warm, result = measure(call, setup.seconds)
            times[name], last[name] = warm, (len(X), warm)
            score = jaxmpa.accuracy if isinstance(result, jaxmpa.Fit) else baselines.accuracy
            accuracy = f"{np.mean(score(result[:500], X[:500], y[:500])):.4f}"
            rate = f"{len(X) / warm:.3g}"
            rows.append([f"{len(X):,}", name, duration(first), duration(warm), rate, accuracy])
        best = min((t for name, t in times.items() if "transfers" in name), default=np.inf)
        if crossover is None and best < times.get("CPU", 0):
            crossover = f"{len(X):,} problems"
    table(title, ["problems", "", "first call", "warm", "fits a second", "training accuracy"], rows)
    print(f"\nCrossover, transfers included: {crossover or 'none among the sizes timed on both'}")


def main() -> None:
    """Check, then time. The exit status is 1 if a check fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--interpret", action="store_true", help="toy sizes on a CPU; the times mean nothing")
    add("--minutes", type=float, default=6.5, help="start no timing after this long")
    add("--peak", type=float, default=33.5e12, help="float32 instructions a second (an H100 SXM)")
    args = parser.parse_args()
    toy, device = args.interpret, jax.local_devices()[0]
    if not toy and device.platform != "gpu":
        sys.exit("JAX sees no GPU. Install the 'cuda' extra, or try --interpret.")
    config = Config.paper(max_epochs=1) if toy else Config.paper()
    fused, deadline = "fused-interpreted" if toy else "fused", time.monotonic() + 60 * args.minutes
    setup = Setup(device, fused, config, 0.0 if toy else 0.3, deadline, args.peak)
    print(machine() + ("; INTERPRETED, so no time below is a GPU's" if toy else ""))
    widths, sizes, n = (
        ([2], [10], 8) if toy else ([2, 8, 32], [500, 10_000, 100_000, 1_000_000], 80)
    )
    passed = parity(setup, widths, sizes[0], n)

    sweep = jaxmpa.datasets.blobs_sweep(range(sizes[0] // 10), n_samples=n * 5 // 4)
    X, y = sweep.X_train.astype(np.float32), sweep.y_train.astype(np.int8)
    tiled = [
        (np.tile(X, (size // len(X), 1, 1)), np.tile(y, (size // len(X), 1))) for size in sizes
    ]
    rows = [
        training_alone(setup, (keys(len(X)), X, y), engine)
        for X, y in tiled[:1] + tiled[1:][-1:]
        for engine in ("lanes", fused)
    ]
    table(
        "The sweep's training alone",
        ["engine", "problems", "warm", "of the arithmetic floor"],
        rows,
    )
    ladder(setup, "The sweep, repeated with new keys", tiled)
    for d in widths[1:]:
        # The simplex outweighs the rows as d grows, and the slowest contender sets the pace.
        fitting = [size for size in sizes if 4 * size * (n + 8 * d) * d <= MAX_INPUT_BYTES]
        X, y = gaussians(d, max(fitting), n, d, 4.0, np.float32)
        ladder(setup, f"{n} × {d}", [(X[:size], y[:size]) for size in fitting])
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
