"""Accuracy on real tables beside scikit-learn's linear classifiers, and what each step adds."""

import argparse
import warnings
from pathlib import Path
from typing import Any

import baselines
import numpy as np
import tables
from harness import say, table
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from jaxmpa import Config, MPAClassifier

MODELS = {
    "the paper's rule": MPAClassifier(),
    "the shared rule": MPAClassifier(rule="shared"),
    "untrained start": MPAClassifier(learning_rate=0.0),  # max_epochs=0 would compile anew
    **baselines.LINEAR,
}
PEER = "LogisticRegression"
STEPS = {
    "scaled features": {"frame": "scaled", "shuffle": True},
    "whitening": {"frame": "whitened"},
    "the prior": {"start": "prior"},
    "a rate that moves the points": {
        name: getattr(Config(), name)
        for name in (
            "learning_rate",
            "max_epochs",
            "schedule",
            "spread",
            "alpha",
            "step_cap",
            "step_budget",
        )
    },
    "the best epoch": {"keep": "best", "patience": Config().patience},
    "the margin": {
        name: getattr(Config(), name) for name in ("margin", "saturation", "max_visits")
    },
}


def ablation() -> dict[str, Config]:
    """From the paper's settings to the default, one step at a time."""
    configs = {
        "the paper's start, untrained": Config.paper(max_epochs=0),
        "Config.paper()": Config.paper(),
    }
    for name, changes in STEPS.items():
        configs[f"+ {name}"] = list(configs.values())[-1].replace(**changes)
    assert list(configs.values())[-1] == Config()
    return configs


def skewed() -> tables.Splits:
    """Twelve draws of log-normal features under a linear rule, which misleads the start."""
    X = np.stack(
        [np.exp(np.random.default_rng(seed).normal(size=(4096, 20))) for seed in range(12)]
    )
    w = np.cos(1.7 * np.arange(20))
    y = (X @ w - 1.65 * w.sum() > 2).astype(int)
    return tables.Splits(X[:, :2048], y[:, :2048], X[:, 2048:], y[:, 2048:])


def million(seed: int) -> tables.Splits:
    """A million rows with two clusters to a class, of which a quarter are held out."""
    data: Any = make_classification(10**6, 20, n_informative=10, random_state=seed)
    return tables.Splits.of(data, 1)


def summary(title: str, scores: dict[str, dict[str, np.ndarray]], models: list[str]) -> None:
    """Each model's mean over the tables, and the table on which it trails the peer the most."""
    rows = []
    for model in models:
        means = np.mean([each[model] for each in scores.values()], axis=0)
        leads = {name: each[model][0] - each[PEER][0] for name, each in scores.items()}
        least, worst = min((lead, name) for name, lead in leads.items())
        lead = f"{np.mean(list(leads.values())):+.2f}"
        against = ["", ""] if model == PEER else [lead, f"{least:+.1f} ({worst})"]
        rows.append([model, *(f"{mean:.2f}" for mean in means), *against])
    table(title, ["", "accuracy", "balanced", f"against {PEER}", "worst table"], rows)


def compare(
    folder: str, data: dict[str, tables.Table], count: int, steps: dict[str, Config]
) -> None:
    """Print each table's accuracies over ``count`` splits, their means, and those of ``steps``."""
    if any(len(np.unique(y)) > 2 for _, y in data.values()):
        steps = {}  # a Config fits two classes
    models: dict[str, Any] = MODELS | steps
    scores = {}
    for name, one in data.items():
        say(f"{folder}: {name}")
        splits = tables.Splits.of(one, count)
        scores[name] = {label: splits.score(model) for label, model in models.items()}

    rows = [
        [name, *("{:.1f} / {:.1f}".format(*each[model]) for model in MODELS)]
        for name, each in scores.items()
    ]
    table(f"{folder}: accuracy / balanced accuracy (%), {count} splits", ["", *MODELS], rows)
    summary(f"{folder}: means over {len(scores)} tables", scores, list(MODELS))
    if steps:
        summary(f"{folder}: ablation", scores, list(steps))


def main() -> None:
    """Print the accuracies on each folder of tables, and then on the synthetic data."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data-dir", type=Path, help="CSV files with the label last, or folders of such files"
    )
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--tables", type=int, help="use only the first few of each folder")
    parser.add_argument(
        "--ablation",
        action=argparse.BooleanOptionalAction,
        help="on two-class folders, go from the paper's settings to the default a step at a time",
    )
    parser.add_argument(
        "--million", type=int, default=0, metavar="DRAWS", help="add tables of a million rows"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    for folder, data in tables.folders(args.data_dir).items():
        first = dict(list(data.items())[: args.tables])
        compare(folder, first, args.splits, ablation() if args.ablation else {})

    def row(name: str, splits: tables.Splits) -> list[str]:
        say(name)
        return [name, *(f"{splits.score(model)[0]:.2f}" for model in MODELS.values())]

    rows = [row("log-normal, 2,048 × 20, mean of 12 draws", skewed())]
    rows += [row(f"a million × 20, draw {seed}", million(seed)) for seed in range(args.million)]
    table("Synthetic data: test accuracy (%)", ["", *MODELS], rows)


if __name__ == "__main__":
    main()
