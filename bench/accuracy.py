"""Accuracy on real tables beside scikit-learn's linear classifiers, and what each step adds."""

import argparse
import warnings
from pathlib import Path

import baselines
import jax
import numpy as np
import tables
from harness import say, table
from sklearn.exceptions import ConvergenceWarning

from jaxmpa import Config

OURS = {
    "Config()": Config(),
    "shared": Config(rule="shared"),
    "untrained start": Config(max_epochs=0),
}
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


def main() -> None:
    """Print each table's accuracies, their means, the ablation and the skewed data."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="CSV files with the label last")
    parser.add_argument("--splits", type=int, default=8)
    parser.add_argument("--tables", type=int, help="use only the first few")
    parser.add_argument("--no-ablation", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    main_models, steps = OURS | baselines.LINEAR, {} if args.no_ablation else ablation()
    results = {}
    for name, data in list(tables.load(args.data_dir).items())[: args.tables]:
        say(name)
        splits = tables.Splits.of(data, args.splits)
        results[name] = {model: splits.score(m) for model, m in (main_models | steps).items()}
        jax.clear_caches()  # every table has its own shape

    rows = [
        [name, *(f"{r[m][0]:.1f} / {r[m][1]:.1f}" for m in main_models)]
        for name, r in results.items()
    ]
    table(f"Accuracy / balanced accuracy (%), {args.splits} splits", ["", *main_models], rows)
    for title, models in (("Means over the tables", main_models), ("Ablation", steps)):
        rows = []
        for model in models:
            means = np.mean([r[model] for r in results.values()], axis=0)
            gaps = [r[model][0] - r["LinearSVC"][0] for r in results.values()]
            rows.append(
                [model, *(f"{m:.2f}" for m in means), f"{np.mean(gaps):+.2f}", f"{min(gaps):+.1f}"]
            )
        if rows:
            table(title, ["", "accuracy", "balanced", "against LinearSVC", "worst table"], rows)
    data = skewed()
    rows = [[name, f"{data.score(model)[0]:.1f}"] for name, model in main_models.items()]
    table("Skewed data: 2,048 × 20, mean of 12 seeds", ["", "test accuracy"], rows)


if __name__ == "__main__":
    main()
