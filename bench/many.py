"""Many fits from one call: permutation tests, a grid, a million problems, and decoding."""

import argparse
import functools
import time
from typing import Any

import jax
import numpy as np
from harness import (
    duration,
    gaussians,
    in_own_process,
    keys,
    machine,
    measure,
    peak_memory,
    say,
    table,
)
from joblib import cpu_count
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

import jaxmpa
from jaxmpa import Config

KEY = jax.random.key(0)
SETTINGS = {"default": Config(), "shared": Config(rule="shared"), "paper": Config.paper()}


def permutations(count: int, n: int, d: int, model: Any) -> None:
    """Against scikit-learn's function of the same name, on every core."""
    (X,), (y,) = gaussians(0, 1, n, d, 1.5)
    given, theirs = {"cv": 5, "n_permutations": count}, f"scikit-learn, {type(model).__name__}"
    calls = {
        theirs: lambda: model_selection.permutation_test_score(
            model, X, y, n_jobs=cpu_count(), **given
        ),
        "Config()": lambda: jaxmpa.permutation_test_score(KEY, X, y, **given),
        "shared rule": lambda: jaxmpa.permutation_test_score(
            KEY, X, y, Config(rule="shared"), **given
        ),
    }
    timings = {name: measure(call, repeats=3) for name, call in calls.items()}
    peer, rows = timings[theirs].warm, []
    for name, (first, warm, (score, null, p)) in timings.items():
        outcome = f"{score:.3f}", f"{null.mean():.3f} ± {null.std():.3f}", f"{p:.4f}"
        rows.append([name, duration(first), duration(warm), f"{peer / warm:.1f}×", *outcome])
    header = ["", "first call", "warm", "speed-up", "accuracy", "permuted: mean ± sd", "p"]
    table(f"{count} permutations × 5 folds on {n} × {d}", header, rows)


def a_grid(n_seeds: int) -> None:
    """What the table of ``sweep`` costs, beside the calls that it stands for."""
    X, y, *test = jaxmpa.datasets.blobs_sweep(range(5))
    rates, alphas = np.logspace(-3, -1, 5), np.array([0.0, 0.5, 1.0])
    given = {"grid": {"learning_rate": rates, "alpha": alphas}, "n_seeds": n_seeds}
    config = Config(learning_rate=rates[:, None, None, None], alpha=alphas[:, None, None])

    def bare() -> Any:
        fits = jaxmpa.fit_batch(keys(n_seeds, 1), X, y, config)
        return np.stack([jaxmpa.accuracy(fits, X, y), jaxmpa.accuracy(fits, *test)])[1]

    def tabled() -> Any:
        found = jaxmpa.sweep(KEY, X, y, X_test=test[0], y_test=test[1], **given)
        return found.table["test_accuracy"]

    timings = {"fit_batch and accuracy twice": measure(bare), "sweep": measure(tabled)}
    rows = [[name, duration(t.warm), f"{t.result.mean():.4f}"] for name, t in timings.items()]
    table(f"50 datasets × 5 rates × 3 alphas × {n_seeds} seeds", ["", "warm", "accuracy"], rows)


def job(kind: str, count: int, n: int, d: int, settings: str) -> list[str]:
    """Time and memory. The memory is that of the first call, compilation and output included."""
    X, y = gaussians(1, 1 if kind == "seeds" else count, n, d, 4 if d == 2 else 2, np.float32)
    config, batch = SETTINGS[settings], keys(count)
    if folded := kind.endswith("folds"):  # times and searchlights share their labels
        X = np.take_along_axis(X, np.argsort(y, axis=1)[..., None], 1)
        call = functools.partial(jaxmpa.cross_val_score, KEY, X, np.sort(y[0]), config)
    else:
        call = functools.partial(jaxmpa.fit_batch, batch, X, y, config)
    memory, result = peak_memory(call)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(result)) / 1e6
    score = result if folded else jaxmpa.accuracy(result[:100], X[:100], y[:100])
    start = time.perf_counter()
    jax.block_until_ready(call())
    figures = duration(time.perf_counter() - start), f"{memory:.0f} MB", f"{size:.0f} MB"
    return [f"{count:,} {kind}, {n:,} × {d}, {settings}", *figures, f"{score.mean():.3f}"]


def scale(shrink: int) -> None:
    """Large jobs, each in a process of its own."""
    jobs = [
        *(("problems", 10**k, 80, 2, name) for name in ("default", "paper") for k in (5, 6)),
        ("seeds", 10_000, 5000, 20, "default"),
        *(("times × 5 folds", 200, 200, 64, name) for name in ("default", "shared")),
        *(("searchlights × 5 folds", 30_000, 100, 27, name) for name in ("default", "shared")),
    ]
    rows = []
    for kind, count, *rest in jobs:
        say(f"{count:,} {kind}")
        rows.append(in_own_process(job, kind, max(count // shrink, 1), *rest))
    table("Scale", ["", "warm", "peak above the inputs", "of which output", "accuracy"], rows)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide every count by this")
    args = parser.parse_args()
    print(machine())
    permutations(max(1000 // args.shrink, 2), 200, 20, LinearSVC())
    permutations(max(100 // args.shrink, 2), 600, 384, LogisticRegression())
    a_grid(max(20 // args.shrink, 1))
    scale(args.shrink)


if __name__ == "__main__":
    main()
