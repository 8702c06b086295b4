"""The first call of a script: with an empty cache, with a full one, and for the peer.

Each is a fresh process. Its clock starts once the imports are done and the arguments are made.
"""

import argparse
import importlib.util
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baselines
import decoding
import jax
import numpy as np
import tables
from harness import duration, in_own_process, keys, machine, measure, say, table
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import jaxmpa
from jaxmpa import Config, MPAClassifier, MPAClassifierCV

Call = Callable[[], Any]
"""Does a job, and gives its test accuracies."""


def the_sweep(ours: bool, _: Path | None) -> Call:
    """The paper's 500 datasets."""
    (X, y, *test), batch = jaxmpa.datasets.blobs_sweep(), keys(500)
    if ours:
        return lambda: jaxmpa.accuracy(jaxmpa.fit_batch(batch, X, y, Config.paper()), *test)
    peer = baselines.LINEAR["LinearSVC"]
    return lambda: baselines.accuracy(baselines.sklearn_loop(peer, X, y), *test)


def _in_turn(ours: bool, model: Any, splits: list[tables.Splits]) -> Call:
    if not ours:
        model = make_pipeline(StandardScaler(), model)
        threadpool_limits(1)  # on small tables, more threads make it several times slower
    every = [split for own in splits for split in zip(*own, strict=True)]
    return lambda: [model.fit(X, y).score(*test) for X, y, *test in every]


def _wdbc() -> list[tables.Splits]:
    return [tables.Splits.of(load_breast_cancer(return_X_y=True), 1)]


def one_fit(ours: bool, _: Path | None) -> Call:
    """One split of a table of 569 × 30."""
    return _in_turn(ours, MPAClassifier() if ours else LogisticRegression(), _wdbc())


def one_tuned_fit(ours: bool, _: Path | None) -> Call:
    """The same, for the classifiers that tune themselves."""
    peer = GridSearchCV(SVC(), {"C": [0.25, 1, 4, 16, 64]}, cv=3)
    return _in_turn(ours, MPAClassifierCV() if ours else peer, _wdbc())


def over_time(ours: bool, _: Path | None) -> Call:
    """200 trials × 64 channels × 100 times, in 5 folds."""
    X, y, _signal = decoding.epochs(100)
    if ours:
        return lambda: decoding.over_time(X, y, Config(rule="shared"))
    return decoding.by_mne("SlidingEstimator", X, y)


def many_tables(ours: bool, root: Path | None) -> Call:
    """Four splits of every table."""
    found = (one for folder in tables.folders(root).values() for one in folder.values())
    splits = [tables.Splits.of(one, 4) for one in found]
    return _in_turn(ours, MPAClassifier() if ours else LogisticRegression(), splits)


JOBS = {
    "the sweep": (the_sweep, "LinearSVC loop"),
    "MPAClassifier, 569 × 30": (one_fit, "logistic regression"),
    "MPAClassifierCV, 569 × 30": (one_tuned_fit, "tuned SVC"),
    "decoding over time": (over_time, "MNE"),
    "MPAClassifier, 4 splits of each table": (many_tables, "logistic regression"),
}


def timed(name: str, ours: bool, root: Path | None, cache: str) -> tuple[float, float, float, int]:
    """The first and the warm time, the accuracy, and the training programs that were compiled."""
    os.environ["JAXMPA_CACHE_DIR"] = cache
    warnings.simplefilter("ignore", ConvergenceWarning)
    call, compiled = JOBS[name][0](ours, root), []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **about: compiled.append(about) if "backend_compile" in event else None
    )
    first, warm, scores = measure(call)
    return first, warm, float(np.mean(scores)), sum("solve" in c["fun_name"] for c in compiled)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="CSV files, or folders of them")
    parser.add_argument("--only", default="", help="only the jobs whose name holds this text")
    args, rows = parser.parse_args(), []
    print(machine())
    for name, (_, peer) in JOBS.items():
        if args.only in name and (peer != "MNE" or importlib.util.find_spec("mne")):
            say(name)
            with tempfile.TemporaryDirectory() as cache:
                empty, full, theirs = (
                    in_own_process(timed, name, ours, args.data_dir, cache)
                    for ours in (True, True, False)
                )
            times = map(duration, (empty[0], *full[:2], *theirs[:2]))
            rows.append([name, peer, *times, empty[3], f"{full[2]:.3f} / {theirs[2]:.3f}"])
    header = ["", "peer", "empty cache", "full cache", "warm", "its first", "its warm"]
    table("First calls", [*header, "programs", "accuracy, ours / its"], rows)


if __name__ == "__main__":
    main()
