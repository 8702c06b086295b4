"""Many fits from one call: a permutation test, a million problems, seeds, and decoding."""

import argparse
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from harness import duration, gaussians, keys, machine, measure, peak_memory, say, table
from joblib import cpu_count
from sklearn import model_selection
from sklearn.svm import LinearSVC

import jaxmpa
from jaxmpa import Config

KEY = jax.random.key(0)


def permutations(count: int) -> None:
    """Against scikit-learn's function of the same name, on every core."""
    (X,), (y,) = gaussians(0, 1, 200, 20, 1.5)
    given = {"cv": 5, "n_permutations": count}
    calls = {
        "scikit-learn, LinearSVC": lambda: model_selection.permutation_test_score(
            LinearSVC(), X, y, n_jobs=cpu_count(), **given
        ),
        "Config()": lambda: jaxmpa.permutation_test_score(KEY, X, y, **given),
        "shared rule": lambda: jaxmpa.permutation_test_score(
            KEY, X, y, Config(rule="shared"), **given
        ),
    }
    timings = {name: measure(call, repeats=3) for name, call in calls.items()}
    peer, rows = timings["scikit-learn, LinearSVC"].warm, []
    for name, (first, warm, (score, null, p)) in timings.items():
        outcome = f"{score:.3f}", f"{null.mean():.3f} ± {null.std():.3f}", f"{p:.4f}"
        rows.append([name, duration(first), duration(warm), f"{peer / warm:.1f}×", *outcome])
    header = ["", "first call", "warm", "speed-up", "accuracy", "permuted: mean ± sd", "p"]
    table(f"{count} permutations × 5 folds on 200 × 20", header, rows)


def _row(name: str, call: Callable[[], Any], score: Callable[[Any], Any]) -> list[str]:
    say(name)
    memory, result = peak_memory(call)
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(result)) / 1e6
    warm = measure(call, repeats=1).warm
    return [
        name,
        duration(warm),
        f"{memory:.0f} MB",
        f"{size:.0f} MB",
        f"{score(result).mean():.3f}",
    ]


def scale(shrink: int) -> None:
    """Time and memory. The memory is that of the first call, compilation and output included."""
    rows = []

    def fits(name: str, count: int, X: np.ndarray, y: np.ndarray, config: Config) -> None:
        batch, sample = keys(count), np.s_[:100] if X.ndim == 3 else np.s_[:]
        rows.append(
            _row(
                f"{count:,} {name}",
                lambda: jaxmpa.fit_batch(batch, X, y, config),
                lambda result: jaxmpa.accuracy(result[:100], X[sample], y[sample]),
            )
        )

    X, y = gaussians(1, 1_000_000 // shrink, 80, 2, 4.0, np.float32)
    for name, config in (("Config()", Config()), ("Config.paper()", Config.paper())):
        for count in (len(X), len(X) // 10):
            fits(f"problems of 80 × 2, {name}", count, X[:count], y[:count], config)
    (X,), (y,) = gaussians(2, 1, 5000, 20, 3.0)
    fits("seeds on 5,000 × 20", 10_000 // shrink, X, y, Config())

    for name, count, n, d in (("times", 200, 200, 64), ("searchlights", 30_000, 100, 27)):
        y = np.arange(n) % 2
        X = gaussians(3, max(count // shrink, 1), n, d, 0.0, np.float32)[0]
        X += (y / np.sqrt(d) * 2).astype(np.float32)[:, None]
        for rule in ("paper", "shared"):
            rows.append(
                _row(
                    f"{len(X):,} {name} of {n} × {d}, 5 folds, {rule} rule",
                    lambda X=X, y=y, rule=rule: jaxmpa.cross_val_score(
                        KEY, X, y, Config(rule=rule)
                    ),
                    np.asarray,
                )
            )
    table("Scale", ["", "warm", "peak above the inputs", "of which output", "accuracy"], rows)


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide every count by this")
    args = parser.parse_args()
    print(machine())
    permutations(max(1000 // args.shrink, 2))
    scale(args.shrink)


if __name__ == "__main__":
    main()
