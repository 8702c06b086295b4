"""Curved boundaries beside LinearSVC and an RBF SVC: accuracy, time, and two pictures."""

import argparse
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import tables
from harness import duration, machine, measure, save_figure, say, table
from sklearn.datasets import make_circles, make_classification, make_moons
from sklearn.svm import SVC, LinearSVC

import jaxmpa
from jaxmpa import Config, CurvedMPAClassifier, plot
from jaxmpa.curves import HeightRule, Polynomial

BOUNDARIES = {name: Config(boundary=name) for name in ("polynomial", "spline", "oriented")}
PEERS = {"LinearSVC": LinearSVC(), "RBF SVC": SVC()}


class EvenPolynomial(Polynomial, kind="even polynomial"):
    """The polynomial through evenly spaced points, which oscillates as Runge found."""

    @staticmethod
    def nodes(count: int) -> np.ndarray:
        """Evenly spaced."""
        return np.linspace(-1, 1, count)


def shapes(seed: int, n: int = 1000) -> dict[str, tables.Table]:
    """Four problems that no line solves."""
    rng = np.random.default_rng(seed)
    corners, wave = rng.integers(0, 2, (n, 2)), rng.uniform(-1, 1, (n, 2)) * [2 * np.pi, 2]
    return {
        "moons": make_moons(n, noise=0.2, random_state=seed),
        "circles": make_circles(n, noise=0.1, factor=0.5, random_state=seed),
        "sine": (wave, (wave[:, 1] + rng.normal(0, 0.15, n) > np.sin(wave[:, 0])).astype(int)),
        "XOR": (2 * corners - 1 + rng.normal(0, 0.45, (n, 2)), corners[:, 0] ^ corners[:, 1]),
    }


def accuracies(
    title: str, data: dict[str, tables.Table], models: dict[str, Any], count: int
) -> None:
    """One row for each table, and their mean."""
    scores = {}
    for name, one in data.items():
        say(name)
        splits = tables.Splits.of(one, count)
        scores[name] = [splits.score(model)[0] for model in models.values()]
    scores["mean"] = np.mean(list(scores.values()), axis=0)
    rows = [[name, *(f"{s:.1f}" for s in row)] for name, row in scores.items()]
    table(f"{title}: test accuracy (%), {count} splits", ["", *models], rows)


def speed(n: int) -> None:
    """Fit and predict through the estimators, and our fit again on a tenth of the rows."""
    X, y = make_classification(
        n + n // 5, 8, n_informative=6, n_clusters_per_class=3, random_state=0
    )
    models = {f"oriented, {k} points": CurvedMPAClassifier(n_points=k) for k in (16, 64)} | PEERS
    runs = [(name, model, n) for name, model in models.items()]
    rows = []
    for name, model, size in [*runs, (*runs[1][:2], n // 10)]:
        say(f"timing {name}")
        fit = measure(lambda m=model, size=size: m.fit(X[:size], y[:size]), n / 25_000)
        predict = measure(lambda m=model: m.predict(X[n:]), n / 50_000)
        times = map(duration, (fit.first, fit.warm, predict.warm))
        rows.append([name, size, *times, f"{100 * np.mean(predict.result == y[n:]):.1f}"])
    header = ["", "rows", "first fit", "fit", f"predict {n // 5}", "test accuracy"]
    table("make_classification with 8 features", header, rows)


def pictures(out: Path) -> None:
    """A gallery of every boundary, and Runge's oscillation."""
    key = jax.random.key(0)
    figure, axes = plt.subplots(3, 4, figsize=(12, 8), layout="constrained")
    for column, (X, y) in zip(axes.T, shapes(0).values(), strict=True):
        for ax, (name, config) in zip(column, BOUNDARIES.items(), strict=True):
            fit = jaxmpa.fit(key, X[:750], y[:750], config)
            plot.boundary(fit, X[750:], y[750:], ax)
            ax.set(
                title=f"{name}: {jaxmpa.accuracy(fit, X[750:], y[750:]):.0%}", xticks=[], yticks=[]
            )
    save_figure(figure, out, "curves.png")

    X = np.random.default_rng(0).uniform([-1, -1], [1, 1.6], (4000, 2))
    y = X[:, 1] > 1 / (1 + 25 * X[:, 0] ** 2)
    kinds = {
        "polynomial, even nodes": HeightRule(EvenPolynomial),
        "polynomial, Chebyshev nodes": "polynomial",
        "spline": "spline",
    }
    figure, axes = plt.subplots(1, 3, figsize=(12, 4.4), layout="constrained")
    for ax, (name, boundary) in zip(axes, kinds.items(), strict=True):
        fit = jaxmpa.fit(key, X[:3000], y[:3000], Config(boundary=boundary, n_points=13))
        ax.set(xlim=(-1.1, 1.1), ylim=(-1, 1.6))
        plot.boundary(fit, X[3000:], y[3000:], ax)
        ax.set_title(f"{name}: {jaxmpa.accuracy(fit, X[3000:], y[3000:]):.1%}")
    figure.suptitle("Runge's function as a class boundary, learned with 13 points")
    save_figure(figure, out, "runge.png")


def main() -> None:
    """Print the tables and write the pictures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="CSV files with the label last")
    parser.add_argument("--tables", type=int, help="use only the first few")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--rows", type=int, default=50_000, help="training rows of the timed fits")
    args = parser.parse_args()
    plt.switch_backend("agg")
    print(machine())
    speed(args.rows)
    start = {"untrained start": Config(boundary="oriented", max_epochs=0)}
    accuracies("Shapes", shapes(0), start | BOUNDARIES | PEERS, args.splits)
    real = dict(list(tables.load(args.data_dir).items())[: args.tables])
    accuracies("Tables", real, start | {"oriented": BOUNDARIES["oriented"]} | PEERS, args.splits)
    pictures(args.out)


if __name__ == "__main__":
    main()
