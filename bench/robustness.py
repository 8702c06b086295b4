"""Search made-up tables for the ones on which the defaults trail logistic regression the most."""

import argparse
import warnings
from typing import Any

import numpy as np
from harness import say, table
from recipes import GRIDS, Recipe, Table, recipes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from jaxmpa import CurvedMPAClassifier, MPAClassifier, MPAClassifierCV

MODELS = {
    "paper": MPAClassifier(),
    "shared": MPAClassifier(rule="shared"),
    "curved": CurvedMPAClassifier(),
    "cv": MPAClassifierCV(),
}


def _accuracy(model: Any, data: Table) -> float:
    return 100 * model.fit(*data[:3]).score(*data[3:])


def leads(recipe: Recipe, models: list[Any], draws: int) -> np.ndarray:
    """Each model's mean lead in points on standardised logistic regression."""
    found = []
    for data in map(recipe.table, range(draws)):
        if data.y.min() < data.y.max():
            scaler = StandardScaler().fit(data.X)
            scaled = data._replace(X=scaler.transform(data.X), X_test=scaler.transform(data.X_test))
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                peer = _accuracy(LogisticRegression(), scaled)
            found.append([_accuracy(model, data) - peer for model in models])
    return np.mean(found, axis=0)


def main() -> None:
    """Print the spread of each estimator's lead, and its worst recipes."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--recipes", type=int, default=400)
    add("--draws", type=int, default=6, help="tables made from each recipe")
    add("--seed", type=int, help="without it, a fresh one")
    add("--grid", choices=GRIDS, default="extended")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--worst", type=int, default=5, help="recipes to list for each estimator")
    args = parser.parse_args()
    seed = np.random.default_rng().integers(10**6) if args.seed is None else args.seed
    drawn = sorted(recipes(args.recipes, seed, args.grid))  # one shape after another
    found = []
    for i, recipe in enumerate(drawn):
        if i % 50 == 0:
            say(f"recipe {i + 1} of {len(drawn)}")
        found.append(leads(recipe, [MODELS[name] for name in args.models], args.draws))

    spreads, worst = [], []
    for name, lead in zip(args.models, np.transpose(found), strict=True):
        points = lead.mean(), *np.percentile(lead, [0, 5, 50, 95])
        behind = (f"{np.mean(lead < -gap):.1%}" for gap in (3, 5))
        spreads.append([name, *(f"{value:+.1f}" for value in points), *behind])
        worst += [[name, f"{lead[i]:+.1f}", *drawn[i]] for i in lead.argsort()[: args.worst]]
    header = ["", "mean", "worst", "5%", "median", "95%", "over 3 behind", "over 5 behind"]
    title = f"Lead on logistic regression: {len(drawn)} {args.grid} recipes of seed {seed}"
    table(title, header, spreads)
    table("The worst recipes", ["", "lead", *Recipe._fields], worst)


if __name__ == "__main__":
    main()
