"""Made-up tables that cross the ways in which real ones are awkward."""

import itertools
from typing import NamedTuple

import numpy as np

LOOKS = "normal", "skewed", "heavy", "counts", "binary", "rare", "mixed"
LABELS = "shift", "threshold", "one column", "rare class"
DEFECTS = (
    "none",
    "bootstrap",
    "oversampled",
    "jittered",
    "sentinels",
    "wild cell",
    "both",
    "flipped",
)
WEIGHTS = "none", "uneven", "counts", "balanced"
_ROWS, _CORRELATIONS = (24, 70, 200, 700), (0, 0.5, 0.95)

GRIDS = {
    "plain": (_ROWS, (4, 12, 48), LOOKS, LABELS, DEFECTS, _CORRELATIONS),
    "extended": (
        _ROWS,
        (4, 12, 48, 300),
        LOOKS,
        LABELS,
        DEFECTS,
        _CORRELATIONS,
        (2, 3, 8),
        WEIGHTS,
    ),
}
"""The values of each field of a recipe. The second grid adds wide tables, classes and weights."""


class Table(NamedTuple):
    """Training rows with their labels and weights, and test rows with theirs."""

    X: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None
    X_test: np.ndarray
    y_test: np.ndarray
    weight_test: np.ndarray | None


def _with_look(Z: np.ndarray, look: str, rng: np.random.Generator) -> np.ndarray:
    """Standard normal columns, turned into another distribution."""
    match look:
        case "mixed":
            return np.stack([_with_look(z, rng.choice(LOOKS[:-1]), rng) for z in Z.T], 1)
        case "skewed":
            return np.exp(Z)
        case "heavy":
            return np.sinh(1.2 * Z)
        case "counts":
            return rng.poisson(np.exp(Z)).astype(float)
        case "binary":
            return (Z > 0).astype(float)
        case "rare":
            return (Z > 1.3) * np.exp(0.5 * rng.normal(size=Z.shape))
    return Z


class Recipe(NamedTuple):
    """How to make a table."""

    rows: int
    columns: int
    look: str
    labels: str
    defect: str
    correlation: float
    classes: int = 2
    weights: str = "none"

    def _clean(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows and labels. Either each class shifts the columns, or the columns set the class."""
        d, k, rho = self.columns, self.classes, self.correlation
        Z = np.sqrt(rho) * rng.normal(size=(size, 1)) + np.sqrt(1 - rho) * rng.normal(
            size=(size, d)
        )
        used = np.arange(d) < (1 if self.labels == "one column" else max(d // 3, 2))
        w = rng.normal(size=(k - 1, d)) * used
        if self.labels in ("threshold", "one column"):
            X = _with_look(Z, self.look, rng)
            score = X @ w[0] + 0.1 * np.std(X @ w[0]) * rng.normal(size=size)
            return X, np.quantile(score[: self.rows], np.arange(1, k) / k).searchsorted(score)
        shares = np.full(k, 1 / k)
        if self.labels == "rare class":
            shares = np.append(0.24 / k, np.full(k - 1, (1 - 0.24 / k) / (k - 1)))
        y = k - 1 - shares.cumsum()[:-1].searchsorted(rng.random(size))
        y[: 2 * k] = np.arange(k).repeat(2)
        shifts = np.vstack([np.zeros(d), w / np.linalg.norm(w, axis=1, keepdims=True)])[y]
        return _with_look(Z + 2.5 * np.sqrt(1 - rho) * (shifts - shifts.mean(0)), self.look, rng), y

    def table(self, seed: int, n_test: int = 1500) -> Table:
        """One draw. Sentinels are in the test rows too; the other defects only in training."""
        n, d, k, defect = self.rows, self.columns, self.classes, self.defect
        rng = np.random.default_rng([seed, n, d])
        X, y = self._clean(n + n_test, rng)
        if defect in ("sentinels", "both"):
            X[:, -2:][rng.random((len(X), 2)) < 0.1] = -9999
        (X, X_test), (y, y_test) = np.split(X * 10 ** rng.uniform(-2, 2, d), [n]), np.split(y, [n])
        if defect in ("wild cell", "both"):
            X[5, 0] = 1e4 * np.abs(X[:, 0]).max()
        if defect == "flipped":
            y = (y + (rng.random(n) < 0.1)) % k
        rows = np.arange(n)
        if defect == "bootstrap":
            rows = np.r_[: 2 * k, rng.integers(n, size=n - 2 * k)]
        if defect in ("oversampled", "jittered"):
            rows %= max(n // 4, 8, 2 * k)
        X, y = X[rows], y[rows]
        X = X + (defect == "jittered") * 0.03 * X.std(0) * rng.normal(size=X.shape)
        weight = weight_test = None
        if self.weights == "balanced":
            weight, weight_test = (len(a) / k / np.bincount(a)[a] for a in (y, y_test))
        elif self.weights != "none":
            weight = rng.lognormal(size=n) if self.weights == "uneven" else rng.geometric(0.2, n)
        return Table(X, y, weight, X_test, y_test, weight_test)


def recipes(count: int, seed: int, grid: str = "plain") -> list[Recipe]:
    """``count`` different recipes, drawn from a whole grid."""
    every = list(itertools.product(*GRIDS[grid]))
    return [Recipe(*every[i]) for i in np.random.default_rng(seed).permutation(len(every))[:count]]
