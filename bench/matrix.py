"""Every interface on small and large inputs, beside the fastest peer; the worst ratios first.

Each cell runs in a process of its own on freshly seeded data, so its first call is cold and its
memory is its own. scikit-learn-intelex and Snap ML join the peers if they are installed.

``--targets`` runs only the cells that have a goal, each beside the peer that the goal names.
"""

import argparse
import functools
import importlib.util
import secrets
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import baselines
import jax
import numba_mpa
import numpy as np
import psutil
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
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.feature_selection import RFE
from sklearn.linear_model import Perceptron, SGDClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC

import jaxmpa
from jaxmpa import Config

CONFIGS = {
    "default": Config(),
    "shared": Config(rule="shared"),
    "max_epochs=0": Config(max_epochs=0),
    "paper": Config.paper(),
    "paper, rate 0.01": Config.paper(learning_rate=0.01),
    "perceptron": Config.perceptron(max_epochs=20),
    "oriented": Config(boundary="oriented"),
}
ESTIMATORS = {
    "default": jaxmpa.MPAClassifier(),
    "shared": jaxmpa.MPAClassifier(rule="shared"),
    "oriented": jaxmpa.CurvedMPAClassifier(),
    "self-tuned": jaxmpa.MPAClassifierCV(),
}
Contender = tuple[Callable[[], Any], Callable[[Any], Any]]
"""A call to time, and the test accuracy of its result."""


class Cell(NamedTuple):
    """One measurement. ``gap`` is the distance between the classes; 0 stands for the sweep.

    With ``mixed``, the features are random mixtures of independent ones, as real ones tend to be.
    An estimator fits the problems one after another, which averages over their seeds.
    """

    interface: str
    config: str
    problems: int
    n: int
    d: int
    gap: float
    mixed: bool = False
    classes: int = 2

    def __str__(self) -> str:
        data = f"{self.problems:,} × {self.n:,} × {self.d}, gap {self.gap}" + self.mixed * ", mixed"
        data += f", {self.classes} classes" * (self.classes > 2)
        sweep = "the sweep" + f" × {self.problems // SWEEP[0]}" * (self.problems > SWEEP[0])
        return f"{self.interface}, {self.config}: {data if self.gap else sweep}"


COLUMNS = "problems × rows × features", "warm", "compile", "peak MB", "accuracy"
SWEEP = 500, 80, 2, 0
QUICK = [
    Cell("fit_batch", "default", *SWEEP),
    Cell("estimator", "default", 8, 100, 2, 2),
    Cell("fit_batch", "paper", *SWEEP),
    Cell("fit_batch", "paper, rate 0.01", 512, 80, 2, 1.05),
    Cell("jit(vmap(fit))", "paper", *SWEEP),
    Cell("cross_val_score", "default", 1, 200, 20, 2),
    Cell("predict", "default", 1, 100_000, 20, 2),
]
TARGETS: dict[Cell, tuple[str, float | None]] = {
    Cell("fit_batch", "paper", *SWEEP): ("Numba MPA", 2),
    Cell("fit_batch", "paper", 20_000, *SWEEP[1:]): ("Numba MPA", 3),
    Cell("fit_batch", "paper", 10_000, 80, 2, 4): ("Numba MPA", 3),
    **{Cell("fit_batch", "paper", 1000, 200, d, 4): ("Numba MPA", 2) for d in (8, 32)},
    Cell("fit_batch", "paper, rate 0.01", 512, 80, 2, 1.05): ("Numba MPA", 4.5),
    Cell("fit_batch", "default", *SWEEP): ("vmapped logistic", 2),
    Cell("fit_batch", "max_epochs=0", 1000, 200, 20, 2): ("vmapped LDA", 1),
    **{
        Cell("estimator", "default", 8, n, d, 2): ("LinearSVC", None)
        for n, d in ((100, 2), (1000, 10), (5000, 50))
    },
    Cell("estimator", "default", 1, 1500, 256, 3, classes=10): ("LogisticRegression", 1),
    Cell("fit", "shared", 1, 10**6, 20, 2): ("LogisticRegression", 2),
    Cell("estimator", "default", 8, 1000, 10, 3, classes=10): ("LinearSVC", None),
    Cell("estimator", "self-tuned", 1, 1000, 8, 2): ("tuned RBF SVC", None),
    Cell("predict", "default", 1, 100_000, 20, 2): ("NumPy", 0.8),
}
"""For each cell, a peer, and how many times as fast as it we aim to be."""
FULL = [
    *QUICK,
    *(cell for cell in TARGETS if cell not in QUICK),
    *(Cell("fit", rule, 1, 10**5, 20, 2) for rule in ("default", "shared")),
    Cell("fit", "default", 1, 10**6, 20, 2),
    *(Cell("fit", "default", 1, *shape) for shape in ((50, 2, 8), (2000, 300, 3))),
    Cell("fit", "shared", 1, 2000, 300, 3),
    Cell("fit", "paper, rate 0.01", 1, 2000, 10, 2),
    Cell("estimator", "default", 1, 5000, 50, 5),
    *(Cell("estimator", "default", 1, n, d, 2, True) for n, d in ((1000, 10), (5000, 50))),
    Cell("estimator", "shared", 1, 5000, 50, 2),
    Cell("estimator", "oriented", 1, 5000, 8, 2),
    *(Cell("fit_batch", "default", count, 50, 3, 2) for count in (10_000, 100_000)),
    *(Cell("fit_batch", rule, 1000, 200, 20, 1.05) for rule in ("default", "shared")),
    Cell("fit_batch", "default", 1000, 200, 8, 8),
    *(
        Cell("fit_batch", "paper, rate 0.01", *shape)
        for shape in ((512, 80, 4, 1.05), (64, 300, 32, 2))
    ),
    Cell("fit_batch", "perceptron", 2000, 100, 5, 2),
    Cell("fit", "perceptron", 1, 100_000, 20, 2),
    Cell("jit(vmap(fit))", "default", 200, 200, 20, 2),
    Cell("cross_val_score", "shared", 50, 200, 64, 2),
    Cell("predict", "default", 1, 1_000_000, 20, 2),
    Cell("predict", "default", 10_000, 100, 5, 2),
]


def dataset(cell: Cell, seed: int) -> tuple[Any, ...]:
    """The training rows and labels of each problem, and its test rows and labels."""
    if not cell.gap:
        copies = cell.problems // SWEEP[0]
        return tuple(np.concatenate([part] * copies) for part in jaxmpa.datasets.blobs_sweep())
    held_out = max(50, 20_000 // cell.problems)
    if cell.classes > 2:  # each centre on an axis of its own, so every pair is ``gap`` apart
        centres = np.eye(cell.classes, cell.d) * cell.gap / 2**0.5
        drawn = (
            make_blobs(cell.n + held_out, centers=centres, random_state=seed + i)
            for i in range(cell.problems)
        )
        X, y = map(np.stack, zip(*drawn, strict=True))
        return X[:, : cell.n], y[:, : cell.n], X[:, cell.n :], y[:, cell.n :]
    X, y = gaussians(seed, cell.problems, cell.n, cell.d, cell.gap)
    Z, z = gaussians(seed + 1, cell.problems, held_out, cell.d, cell.gap)
    if cell.mixed:
        mixture = np.random.default_rng(seed).normal(size=(cell.d, cell.d))
        X, Z = X @ mixture, Z @ mixture
    if cell.interface == "cross_val_score":  # the datasets must share their labels
        order = np.argsort(y, axis=1, kind="stable")
        X, y = np.take_along_axis(X, order[..., None], 1), np.sort(y)
    return X, y, Z, z


def in_turn(model: Any, X: Any, y: Any, Z: Any, z: Any) -> Contender:
    """An estimator, fitted to one problem after another."""
    models = [clone(model) for _ in X]
    return (
        lambda: [each.fit(*data) for each, *data in zip(models, X, y, strict=True)],
        lambda fitted: [each.score(*data) for each, *data in zip(fitted, Z, z, strict=True)],
    )


def ours(cell: Cell, X: Any, y: Any, Z: Any, z: Any) -> Contender:
    """jaxmpa through the cell's interface."""
    if cell.interface == "estimator":
        return in_turn(ESTIMATORS[cell.config], X, y, Z, z)
    config, batch, key = CONFIGS[cell.config], keys(cell.problems), jax.random.key(0)

    def tested(fits: jaxmpa.Fit) -> Any:
        return jaxmpa.accuracy(fits, Z, z)

    if cell.interface == "predict":
        fits = jaxmpa.fit_batch(batch, Z, z, config)
        return lambda: jaxmpa.predict(fits, X), lambda labels: labels == y
    plain = jax.jit(jax.vmap(functools.partial(jaxmpa.fit, config=config)))
    return {
        "fit": (lambda: jaxmpa.fit(key, X[0], y[0], config), tested),
        "fit_batch": (lambda: jaxmpa.fit_batch(batch, X, y, config, progress=False), tested),
        "jit(vmap(fit))": (lambda: plain(batch, X, y), tested),
        "cross_val_score": (lambda: jaxmpa.cross_val_score(key, X, y[0], config), np.asarray),
    }[cell.interface]


def is_single(cell: Cell) -> bool:
    """Whether the cell's problems are fitted one at a time."""
    return cell.problems == 1 or cell.interface == "estimator"


def estimators(cell: Cell) -> dict[str, Any]:
    """The estimators that do the cell's job."""
    if cell.config == "perceptron":
        return {"Perceptron": Perceptron(max_iter=20, tol=None, shuffle=False)}
    if cell.config == "oriented":
        return {"RBF SVC": SVC()}
    if cell.config == "self-tuned":
        return {"tuned RBF SVC": GridSearchCV(SVC(), {"C": np.logspace(-2, 2, 5)}, cv=3)}
    models = {name: model for name, model in baselines.LINEAR.items() if name != "Perceptron"}
    if cell.n >= 10**5:
        models["SGDClassifier"] = SGDClassifier()
    for module, name in (("sklearnex.linear_model", "intelex"), ("snapml", "Snap ML")):
        if is_single(cell) and importlib.util.find_spec(module.split(".")[0]):
            models[f"{name} logistic"] = importlib.import_module(module).LogisticRegression()
    return models


def peers(cell: Cell, X: Any, y: Any, Z: Any, z: Any) -> dict[str, Contender]:
    """Everything else that could be used."""
    tested, models = functools.partial(baselines.accuracy, X=Z, y=z), estimators(cell)
    if cell.interface == "predict":
        w = np.asarray(baselines.vmapped_lda(Z, z), float)
        return {"NumPy": (lambda: (X @ w[:, 1:, None])[..., 0] + w[:, :1] > 0, lambda p: p == y)}
    if cell.interface == "cross_val_score":
        return {
            name: (lambda m=model: [cross_val_score(m, rows, y[0]) for rows in X], np.asarray)
            for name, model in models.items()
            if name in baselines.LINEAR
        }
    if is_single(cell):
        found = {name: in_turn(model, X, y, Z, z) for name, model in models.items()}
    elif cell.problems <= 2000:
        found = {
            f"{name} loop": (functools.partial(baselines.sklearn_loop, model, X, y), tested)
            for name, model in models.items()
        }
    else:
        found = {}  # at a third of a millisecond a fit, a loop cannot be the fastest
    if cell.interface == "estimator":
        return found
    config = CONFIGS[cell.config]
    if config.frame == "raw" and config.rule == "paper":
        found["Numba MPA"] = lambda: numba_mpa.fit(X, y, config.learning_rate), tested
    elif config.frame != "raw":
        found["vmapped logistic"] = lambda: baselines.vmapped_logistic(X, y), tested
        found["vmapped LDA"] = lambda: baselines.vmapped_lda(X, y), tested
    return found


def run(cell: Cell, seed: int, seconds: float, peer: str | None = None) -> tuple[float, list[str]]:
    """The ratio against ``peer``, or else the fastest one; and the cell's row of the table."""
    data = dataset(cell, seed)
    call, score = ours(cell, *data)
    start = time.perf_counter()
    memory, _ = peak_memory(call)
    first, (_, warm, result) = time.perf_counter() - start, measure(call, seconds)
    found = {}
    for name, (peer_call, peer_score) in peers(cell, *data).items():
        if peer in (None, name):
            timing = measure(peer_call, seconds)
            found[name] = timing.warm / warm, np.mean(peer_score(timing.result))
    ranking = sorted(found, key=lambda name: found[name][0])
    fastest, *rest = (f"{found[name][0]:.2f}× {name} ({found[name][1]:.3f})" for name in ranking)
    own = (
        duration(warm),
        duration(max(first - warm, 0)),
        f"{memory:.0f}",
        f"{np.mean(score(result)):.3f}",
    )
    return found[ranking[0]][0], [str(cell), *own, fastest, "; ".join(rest)]


def elimination() -> list[str]:
    """RFE from 30 features to 5 in a new process: its time, and the programs that it compiled."""
    X, y = load_breast_cancer(return_X_y=True)
    programs = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **about: programs.append(about) if "backend_compile" in event else None
    )
    timing = measure(lambda: RFE(jaxmpa.MPAClassifier(), n_features_to_select=5).fit(X, y), 0)
    fits = sum("solve" in about["fun_name"] for about in programs)
    return [duration(timing.first), duration(timing.warm), str(fits), str(len(programs) - fits)]


def many_shapes(count: int) -> list[list[str]]:
    """The resident memory of a process as it fits ``count`` tables, each of a new shape."""
    rows = []
    for i in range(1, count + 1):
        X, y = gaussians(i, 1, 40 + i, 2 + i % 20, 2)
        jaxmpa.fit(jax.random.key(0), X[0], y[0])
        if i == 1 or i % max(count // 10, 1) == 0:
            rows.append([str(i), f"{psutil.Process().memory_info().rss / 1e6:.0f}"])
            say(f"{i} shapes: {rows[-1][1]} MB")
    return rows


def targets(only: str, seed: int) -> None:
    """Each cell that has a goal, beside the peer that the goal names."""
    rows = []
    for cell, (peer, goal) in TARGETS.items():
        if only in str(cell):
            say(str(cell))
            ratio, row = in_own_process(run, cell, seed, 0.4, peer)
            verdict = "" if goal is None else f"{goal}×: {'met' if ratio >= goal else 'missed'}"
            rows.append([*row[:-1], verdict])
    if rows:
        table("Targets", [*COLUMNS, "our speed against the peer (its accuracy)", "goal"], rows)
    if only in "RFE":
        header = ["cold", "warm", "training programs", "other programs"]
        table("RFE from 30 features to 5, on 569 rows", header, [in_own_process(elimination)])


def main() -> None:
    """Run the cells one after another."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="seven cells, briefly")
    parser.add_argument("--targets", action="store_true", help="the cells that have a goal")
    parser.add_argument("--shapes", type=int, help="only the memory after so many shapes, say 300")
    parser.add_argument("--only", default="", help="only the cells whose name holds this text")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    args = parser.parse_args()
    print(f"{machine()}; seed {args.seed}")
    if args.shapes:
        return table("Memory", ["shapes", "resident MB"], many_shapes(args.shapes))
    if args.targets:
        return targets(args.only, args.seed)
    results = []
    for cell in QUICK if args.quick else FULL:
        if args.only in str(cell):
            say(str(cell))
            # The median of a slow cell needs several calls too: fresh memory makes the first dear.
            seconds = 0.1 if args.quick else 4.0 if cell.n >= 10**6 else 0.7
            results.append(in_own_process(run, cell, args.seed, seconds))
    header = [*COLUMNS, "our speed against the fastest peer (its accuracy)", "against the others"]
    table("The matrix", header, [row for _, row in sorted(results)])


if __name__ == "__main__":
    main()
