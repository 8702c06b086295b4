"""Real tables for the benchmarks, and repeated splits of them."""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from harness import keys
from sklearn import datasets
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmpa

Table = tuple[np.ndarray, np.ndarray]


def read(path: Path) -> Table:
    """A CSV file with a header, numeric features and a last column of labels."""
    frame = pd.read_csv(path).dropna(how="all")
    classes, y = np.unique(frame.iloc[:, -1].astype(str), return_inverse=True)
    numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes.iloc[:-1]))
    if frame.shape[1] < 2 or len(classes) < 2 or not numeric or frame.isna().any(axis=None):
        sys.exit(f"{path}: expected comma-separated numbers, no gaps, and two or more labels last")
    return frame.iloc[:, :-1].to_numpy(float), y


def load(folder: Path | None) -> dict[str, Table]:
    """Every CSV file of a folder, or else two-class tasks from scikit-learn's bundled data."""
    if folder is not None:
        found = {path.stem: read(path) for path in sorted(folder.glob("*.csv"))}
        return found or sys.exit(f"{folder} holds no .csv file")
    (iris, species), (wine, grape), (digits, digit) = (
        loader(return_X_y=True)
        for loader in (datasets.load_iris, datasets.load_wine, datasets.load_digits)
    )
    return {
        "iris_versicolor_virginica": (iris[species > 0], species[species > 0] - 1),
        "wine_class_1": (wine, (grape == 1).astype(int)),
        "wdbc": datasets.load_breast_cancer(return_X_y=True),
        "digits_odd": (digits, digit % 2),
    }


def folders(root: Path | None) -> dict[str, dict[str, Table]]:
    """The tables of ``root`` and of each folder in it, or else scikit-learn's bundled data."""
    if root is None:
        loaders = {
            "iris": datasets.load_iris,
            "wine": datasets.load_wine,
            "digits": datasets.load_digits,
        }
        many = {name: loader(return_X_y=True) for name, loader in loaders.items()}
        return {"two classes": load(None), "many classes": many}
    found = sorted({path.parent for path in (*root.glob("*.csv"), *root.glob("*/*.csv"))})
    if not found:
        sys.exit(f"{root} holds no .csv file, nor does any folder in it")
    return {folder.resolve().name: load(folder) for folder in found}


class Splits(NamedTuple):
    """Stratified splits of one table, along the first axis."""

    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @staticmethod
    def of(table: Table, count: int, test_size: float = 0.25) -> Splits:
        """``count`` seeded splits."""
        X, y = table
        splitter = StratifiedShuffleSplit(count, test_size=test_size, random_state=0)
        train, test = map(np.stack, zip(*splitter.split(X, y), strict=True))
        return Splits(X[train], y[train], X[test], y[test])

    def score(self, model: Any) -> np.ndarray:
        """Mean test accuracy and balanced accuracy in percent.

        A Config (for two classes only) and our estimators get the raw features. Other estimators
        get standardised ones.
        """
        if isinstance(model, jaxmpa.Config):
            fits = jaxmpa.fit_batch(keys(len(self.X_train)), *self[:2], model, progress=False)
            predicted = np.asarray(jaxmpa.predict(fits, self.X_test))
        else:
            if type(model).__module__ != "jaxmpa":
                model = make_pipeline(StandardScaler(), model)
            predicted = [model.fit(X, y).predict(Z) for X, y, Z, _ in zip(*self, strict=True)]
        balanced = list(map(balanced_accuracy_score, self.y_test, predicted, strict=True))
        return 100 * np.array([np.mean(predicted == self.y_test), np.mean(balanced)])
