"""Curved boundaries and MPAClassifierCV beside scikit-learn's classifiers.

The parts: "large" times one large table, and "times" the real tables; "accuracy" gives accuracy and
log loss on those; "shapes" and "pictures" show each boundary on problems that no plane solves.
"""

import argparse
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import tables
from harness import duration, machine, measure, save_figure, say, table
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_circles, make_classification, make_gaussian_quantiles, make_moons
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import jaxmpa
from jaxmpa import Config, CurvedMPAClassifier, MPAClassifierCV, plot
from jaxmpa.curves import HeightRule, Polynomial

BOUNDARIES = {name: Config(boundary=name) for name in ("polynomial", "spline", "oriented")}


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


def contenders() -> dict[str, Any]:
    """Ours get the raw features, and scikit-learn's get standardised ones."""
    peers = {
        "logistic": LogisticRegression(max_iter=1000),
        "SVC": SVC(),
        "calibrated SVC": CalibratedClassifierCV(SVC(), ensemble=False),
        "tuned SVC": GridSearchCV(SVC(), {"C": [0.25, 1, 4, 16, 64]}, cv=3),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }
    ours = {"MPAClassifierCV": MPAClassifierCV(), "CurvedMPAClassifier": CurvedMPAClassifier()}
    return ours | {name: make_pipeline(StandardScaler(), peer) for name, peer in peers.items()}


def on_shapes(count: int) -> None:
    """Every boundary on the problems in two dimensions, and on a shell in three."""
    start = {"untrained start": Config(boundary="oriented", max_epochs=0)}
    models = start | BOUNDARIES | {"MPAClassifierCV": MPAClassifierCV(), "SVC": SVC()}
    shell = make_gaussian_quantiles(n_samples=2000, n_features=3, n_classes=2, random_state=0)
    rows = []
    for name, (X, y) in (shapes(0) | {"shell": shell}).items():
        say(name)
        splits, unfit = tables.Splits.of((X, y), count), ("polynomial", "spline") * (X.shape[1] > 2)
        scores = ("" if key in unfit else f"{splits.score(m)[0]:.1f}" for key, m in models.items())
        rows.append([name, *scores])
    table(f"Shapes: test accuracy (%), {count} splits", ["", *models], rows)


def quality(model: Any, splits: tables.Splits) -> np.ndarray:
    """Mean test accuracy in percent, and log loss if the model gives probabilities."""
    figures = []
    for X, y, X_test, y_test in zip(*splits, strict=True):
        accuracy, loss = 100 * model.fit(X, y).score(X_test, y_test), np.nan
        if hasattr(model, "predict_proba"):
            loss = log_loss(y_test, model.predict_proba(X_test), labels=model.classes_)
        figures.append((accuracy, loss))
    return np.mean(figures, axis=0)


def on_tables(data: dict[str, tables.Table], count: int) -> None:
    """Accuracy and log loss on each table; and their means, for two classes and for more."""
    models, figures = contenders(), {}
    for name, one in data.items():
        say(name)
        splits = tables.Splits.of(one, count)
        figures[name] = np.array([quality(model, splits) for model in models.values()])
    for kind, many in (("two classes", False), ("more classes", True)):
        if own := [figures[name] for name, (_, y) in data.items() if (y.max() > 1) == many]:
            figures[f"mean of {len(own)} with {kind}"] = np.mean(own, axis=0)
    for title, column, digits in (("test accuracy (%)", 0, 2), ("test log loss", 1, 3)):
        values = np.array(list(figures.values()))[..., column]
        known = ~np.isnan(values[0])
        rows = [
            [name, *(f"{value:.{digits}f}" for value in row[known])]
            for name, row in zip(figures, values, strict=True)
        ]
        table(f"Tables: {title}, {count} splits", ["", *compress(models, known)], rows)


def times(title: str, data: dict[str, tables.Table], test_size: float, repeats: int) -> None:
    """The seconds to fit and to predict, summed over one split of each table."""
    rows = []
    for name, model in contenders().items():
        say(f"timing {name}")
        seconds, accuracies = np.zeros(4), []
        for one in data.values():
            X, y, X_test, y_test = (part[0] for part in tables.Splits.of(one, 1, test_size))
            fit = measure(partial(model.fit, X, y), 0, repeats)
            predict = measure(partial(model.predict, X_test), 0, repeats)
            seconds += *fit[:2], *predict[:2]
            accuracies.append(100 * np.mean(predict.result == y_test))
        rows.append([name, *map(duration, seconds), f"{np.mean(accuracies):.1f}"])
    table(title, ["", "first fit", "fit", "first predict", "predict", "test accuracy"], rows)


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
    parts = ["large", "times", "accuracy", "shapes", "pictures"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--data-dir", type=Path, help="CSV files, label last; or folders of them")
    parser.add_argument("--tables", type=int, help="use only the first few of each folder")
    parser.add_argument("--out", type=Path, default=Path("figures"))
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--rows", type=int, default=10_000, help="training rows of the large table")
    args = parser.parse_args()
    print(machine())
    real = {
        name: one
        for folder in tables.folders(args.data_dir).values()
        for name, one in list(folder.items())[: args.tables]
    }
    if "large" in args.parts:
        n = args.rows * 5 // 4
        X, y = make_classification(n, 8, n_informative=6, n_clusters_per_class=3, random_state=0)
        title = (
            f"make_classification: {args.rows} rows of 8 features, and {n - args.rows} to predict"
        )
        times(title, {"large": (X, y)}, 0.2, 3)
    if "times" in args.parts:
        times(f"{len(real)} tables, in all", real, 0.25, 1)
    if "accuracy" in args.parts:
        on_tables(real, args.splits)
    if "shapes" in args.parts:
        on_shapes(args.splits)
    if "pictures" in args.parts:
        plt.switch_backend("agg")
        pictures(args.out)


if __name__ == "__main__":
    main()
