"""The paper's Table 1 on its 500 make_blobs datasets, and how long it takes beside the peers."""

import argparse
import json
from typing import Any

import baselines
import jax
import numba_mpa
import numpy as np
import pandas as pd
from harness import duration, interval, keys, machine, measure, say, table
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import jaxmpa
from jaxmpa import Config
from jaxmpa._engines import ENGINES
from jaxmpa.datasets import Split

PAPER = {
    "KNN": (0.9834, 0.9705),
    "SVM": (0.9774, 0.9735),
    "MPA": (0.9762, 0.9760),
    "Perceptron": (0.9581, 0.9538),
}
PLAIN = jax.jit(jax.vmap(jax.vmap(jaxmpa.fit, (0, 0, 0, None)), (0, None, None, None)))
"""``fit`` over the datasets, and over the seeds."""


def experiment(data: Split, config: Config, seeds: int) -> pd.DataFrame:
    """MPA on each dataset with each seed, trained and untrained."""
    grid, tests = {"max_epochs": [config.max_epochs, 0]}, {"X_test": data[2], "y_test": data[3]}
    found = jaxmpa.sweep(jax.random.key(0), *data[:2], config, grid=grid, n_seeds=seeds, **tests)
    return pd.DataFrame(found.table)


def scores(fits: pd.DataFrame, max_epochs: int) -> np.ndarray:
    """The training and test accuracy on each dataset, averaged over the seeds."""
    by_dataset = fits[fits.max_epochs == max_epochs].groupby("dataset")
    return by_dataset[["train_accuracy", "test_accuracy"]].mean().to_numpy().T


def peer_scores(data: Split, model: Any) -> np.ndarray:
    """The same for a scikit-learn estimator."""
    pairs = [
        (model.fit(X, y).score(X, y), model.score(Z, z)) for X, y, Z, z in zip(*data, strict=True)
    ]
    return np.transpose(pairs)


def time_ours(data: Split, config: Config, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    """``fit_batch``, and the plain ``jit(vmap(fit))`` that a user might write."""
    batch = keys(args.seeds, len(data.X_train))
    calls = {
        "fit_batch": lambda: jaxmpa.fit_batch(batch, *data[:2], config, engine=args.engine),
        "jit(vmap(fit))": lambda: PLAIN(batch, *data[:2], config),
    }
    results = {}
    for name, call in calls.items():
        say(f"timing {name}")
        first, warm, fits = measure(call, repeats=args.repeats)  # equally often in every process
        test = float(jaxmpa.accuracy(fits, *data[2:]).mean())
        results[name] = {"first": first, "warm": warm, "test": test}
    return results


def time_peers(data: Split, calls: dict[str, Any], seeds: int) -> dict[str, dict[str, float]]:
    """Each peer, on as many fits as ours."""
    X, y, *test = (np.concatenate([part] * seeds) for part in data)
    results = {}
    for name, call in calls.items():
        say(f"timing {name}")
        first, warm, planes = measure(lambda call=call: call(X, y), seconds=len(X) / 500)
        results[name] = {"first": first, "warm": warm, "test": baselines.accuracy(planes, *test)}
    return results


def other_peers(data: Split, seeds: int) -> dict[str, dict[str, float]]:
    """The fastest plain and parallel scikit-learn loops, and a vmapped logistic regression."""
    results = time_peers(data, {"vmapped logistic regression": baselines.vmapped_logistic}, seeds)
    loops = {"loop": baselines.sklearn_loop, "loop on every core": baselines.sklearn_parallel}
    for kind, loop in loops.items():
        calls = {
            f"scikit-learn {kind} ({name})": lambda X, y, m=model, loop=loop: loop(m, X, y)
            for name, model in baselines.LINEAR.items()
        }
        results.update([min(time_peers(data, calls, seeds).items(), key=lambda r: r[1]["warm"])])
    return results


def arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=1, help="MPA fits per dataset")
    add("--layouts", type=int, default=50, help="make_blobs seeds; each gives 10 datasets")
    add("--preset", choices=["paper", "default"], default="paper")
    add("--rule", choices=["paper", "shared"])
    add("--learning-rate", type=float, help="without it, the paper preset is also timed at 0.01")
    add("--max-epochs", type=int)
    add("--alpha", type=float)
    add("--engine", choices=ENGINES, default="auto")
    add("--device", choices=["cpu", "gpu"], help="without it, fit_batch chooses")
    add("--repeats", type=int, help="warm calls of jaxmpa to time; 200 with one seed")
    add("--no-peers", action="store_true", help="time only jaxmpa")
    add("--csv", metavar="FILE", help="also write a row for each fit of Table 1")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--distributed", action="store_true", help="join the processes of a Slurm or MPI job")
    add("--coordinator", metavar="HOST:PORT", help="or join by hand, with the next two")
    add("--processes", type=int)
    add("--process-id", type=int)
    add("--gpu", type=int, help="this process's GPU; by default, the one of its --process-id")
    args = parser.parse_args()
    if args.seeds < 1 or args.layouts < 2:
        parser.error("--seeds must be at least 1, and --layouts at least 2")
    args.repeats = args.repeats or max(200 // args.seeds, 3)
    return args


def report(
    accuracies: dict[str, np.ndarray], timings: dict[str, Any], args: argparse.Namespace
) -> None:
    """Print the tables, or the same as JSON."""
    ran_on = machine() + (f"; run on the {args.device.upper()}" if args.device else "")
    if args.json:
        names = "train", "test"
        means = {
            k: dict(zip(names, v.mean(1).tolist(), strict=True)) for k, v in accuracies.items()
        }
        print(json.dumps({"machine": ran_on, "table_1": means, "paper": PAPER, "timings": timings}))
        return
    print(ran_on)
    rows = []
    for name, both in accuracies.items():
        # A layout's ten datasets share their random numbers, so layouts are the independent units.
        train, test = both.reshape(2, -1, 10).mean(-1)
        a, b = PAPER.get(name, (0, 0))
        printed = f"{a:.4f} / {b:.4f} / {a - b:.4f}" if a else ""
        rows.append([name, interval(train), interval(test), interval(train - test), printed])
    title = f"Table 1: {10 * args.layouts} datasets, with 95% intervals over the layouts"
    table(title, ["", "train", "test", "gap", "the paper's"], rows)
    for setting, results in timings.items():
        ours = results["fit_batch"]["warm"]
        rows = [
            [
                name,
                duration(r["first"]),
                duration(r["warm"]),
                f"{r['warm'] / ours:.2f}×",
                f"{r['test']:.4f}",
            ]
            for name, r in results.items()
        ]
        header = ["", "first call", "warm", "against fit_batch", "test accuracy"]
        table(f"{10 * args.layouts * args.seeds} fits, {setting}", header, rows)


def run(args: argparse.Namespace) -> None:
    """Time first, so that the first call is cold, then fill in Table 1."""
    given = {name: getattr(args, name) for name in ("rule", "learning_rate", "max_epochs", "alpha")}
    make = Config.paper if args.preset == "paper" else Config
    config = make(**{name: value for name, value in given.items() if value is not None})
    configs = [config]
    if args.preset == "paper" and args.learning_rate is None:
        configs.append(config.replace(learning_rate=0.01))
    settings = {f"{args.preset} preset at rate {c.learning_rate:g}": c for c in configs}

    say("making the datasets")
    data = jaxmpa.datasets.blobs_sweep(range(args.layouts))
    timings = {name: time_ours(data, c, args) for name, c in settings.items()}
    fits = experiment(data, config, args.seeds)
    if jax.process_index() > 0:
        return
    if args.csv:
        fits.to_csv(args.csv, index=False)
    others = {} if args.no_peers else other_peers(data, args.seeds)
    for name, c in settings.items():
        if others and args.preset == c.rule == "paper":
            same = c.learning_rate, c.max_epochs, c.alpha
            native = {"Numba MPA": lambda X, y, same=same: numba_mpa.fit(X, y, *same)}
            timings[name] |= time_peers(data, native, args.seeds)
        timings[name] |= others
    say("fitting Table 1's other classifiers")
    accuracies = {
        "KNN": peer_scores(data, KNeighborsClassifier(3)),
        "SVM": peer_scores(data, SVC()),
        "MPA": scores(fits, config.max_epochs),
        "MPA's untrained start": scores(fits, 0),
        "Perceptron": peer_scores(data, baselines.LINEAR["Perceptron"]),
    }
    report(accuracies, timings, args)


def main() -> None:
    """Join the other processes, if any, and run on the chosen device."""
    args = arguments()
    if args.distributed or args.coordinator:
        # NCCL refuses a GPU that two processes hold. Under Slurm or MPI, JAX picks one itself.
        gpu = args.process_id if args.gpu is None else args.gpu
        where = args.coordinator, args.processes, args.process_id, gpu
        jax.distributed.initialize(*where, coordinator_bind_address=args.coordinator)
    if args.device:
        try:
            jax.local_devices(backend=args.device)
        except RuntimeError as error:
            raise SystemExit(f"--device {args.device}: {error}") from None
    with jax.default_device(args.device):
        run(args)


if __name__ == "__main__":
    main()
