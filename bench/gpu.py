"""Check the engines on a GPU against float64 on the CPU, then time them beside the peers."""

import argparse
import functools
import importlib.util
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import baselines
import cuda_mpa
import jax
import numba_mpa
import numpy as np
from harness import duration, gaussians, keys, machine, measure, say, table
from sklearn.datasets import load_breast_cancer, make_moons

import jaxmpa
from jaxmpa import Config
from jaxmpa import _engines as engines

WIDTHS = {"paper": [2, 8, 16, 24, 30, 32, 64], "shared": [20, 64, 128], "oriented": [2, 8]}
RULES = {"paper": {}, "shared": {"rule": "shared"}, "oriented": {"boundary": "oriented"}}


class Setup(NamedTuple):
    """The device under test, the name of its fused engine, and the limits of the run."""

    device: Any
    fused: str
    toy: bool
    deadline: float

    def count(self, problems: int) -> int:
        """The problems in a batch: as asked, or a few in a toy run."""
        return min(problems, 4) if self.toy else problems

    def models(self) -> Iterator[tuple[str, int]]:
        """Each rule and width, while there is time."""
        every = [(rule, d) for rule, widths in WIDTHS.items() for d in widths]
        return self.in_time([("paper", 8)] if self.toy else every)

    def in_time(self, items: Any) -> Iterator[Any]:
        """``items``, up to the deadline."""
        for item in items:
            if time.monotonic() > self.deadline:
                say("out of time; raise --minutes for the rest")
                return
            yield item

    def measure(self, call: Callable[[], Any], device: Any = None) -> Any:
        """Time ``call`` with ``device`` as the default, or with none named."""
        with jax.default_device(device):
            return measure(call, 0.0 if self.toy else 0.3)


class Job(NamedTuple):
    """A call on X and y. ``config`` is set where it is a plain batch, which the peers can fit."""

    name: str
    call: Callable[[Any, Any], Any]
    X: np.ndarray
    y: np.ndarray
    config: Config | None = None


def parity(setup: Setup) -> bool:
    """Short runs, in which float32 should stay close to float64. A near tie may split a few."""
    rows, passed, count = [], True, setup.count(500)
    for rule, d in setup.models():
        say(f"checking the {rule} rule with {d} features")
        X, y = gaussians(d, count, 4 * d + 20, d, 1.0)
        config = Config(**RULES[rule], max_epochs=2, keep="last")

        def scores(engine: str, X: Any = X, y: Any = y, config: Config = config) -> np.ndarray:
            fits = jaxmpa.fit_batch(keys(count), X, y, config, engine=engine)
            return np.asarray(jaxmpa.decision_function(fits, X))

        with jax.default_device("cpu"), jax.enable_x64(True):
            exact = scores("seek")
        with jax.default_device(setup.device):
            errors = np.abs(scores(setup.fused) - exact).max(1)
        close = np.mean(errors < 1e-3)
        passed &= close >= 0.95
        rows.append([rule, d, f"{np.median(errors):.1e}", f"{close:.1%}"])
    table("The kernels against float64", ["rule", "features", "median error", "within 1e-3"], rows)
    return passed


def training_alone(setup: Setup) -> None:
    """Ten full epochs on prepared problems that are on the device."""
    rows, count, n = [], setup.count(16_384), 16 if setup.toy else 200
    plain = {"max_epochs": 10, "keep": "last", "schedule": "constant", "step_budget": None}
    for rule, d in setup.models():
        say(f"training alone: the {rule} rule with {d} features")
        init = functools.partial(jaxmpa.init, config=Config(**RULES[rule], **plain))
        data = keys(count), *gaussians(d, count, n, d, 2.0, np.float32)
        tasks, now, *_ = jax.jit(jax.vmap(init))(*jax.device_put(data, setup.device))
        train = jax.jit(engines.train, static_argnums=(2, 3))
        ours, portable = (
            setup.measure(functools.partial(train, tasks, now, engine, "gpu"))
            for engine in (setup.fused, "lanes")
        )
        mistakes = np.sum(ours.result.n_updates) / np.sum(ours.result.n_epochs) / n
        row = [rule, d, f"{mistakes:.0%}", *map(duration, (ours.first, ours.warm, portable.warm))]
        by_hand = ["", ""]
        fits_a_warp = rule == "paper" and 2 < d <= cuda_mpa.MAX_FEATURES
        if fits_a_warp and not setup.toy and importlib.util.find_spec("cupy"):
            _, warm, (_, _, normals, _) = setup.measure(cuda_mpa.trainer(tasks, now.model))
            gaps = np.abs(normals.get() - np.asarray(ours.result.model.normal)).max(1)
            by_hand = [duration(warm), f"{np.median(gaps):.1e}"]
        rows.append(row + by_hand)
    header = ["rule", "features", "mistakes", "first call", "fused", "lanes", "by hand", "its gap"]
    table(f"Training alone: {count:,} problems × {n} rows × 10 epochs", header, rows)


def jobs(setup: Setup) -> Iterator[Job]:
    """Whole jobs, each from NumPy arrays."""
    count, key = setup.count, jax.random.key(0)

    def batch(name: str, size: int, X: np.ndarray, y: np.ndarray, config: Config) -> Job:
        call = functools.partial(jaxmpa.fit_batch, keys(count(size)), config=config, progress=False)
        return Job(name, call, X.astype(np.float32), y, config)

    sweep = jaxmpa.datasets.blobs_sweep(range(1 if setup.toy else 50))
    X, y = sweep.X_train[: count(500)], sweep.y_train[: count(500)]
    yield batch("the sweep", 500, X, y, Config.paper())
    X, y = load_breast_cancer(return_X_y=True)
    yield Job("one fit, 569 × 30", functools.partial(jaxmpa.fit, key), X.astype(np.float32), y)
    yield batch("1,000 seeds on that table", 1000, X, y, Config())
    X, y = gaussians(0, count(20_000), 200, 8, 2.0, np.float32)
    yield batch("20,000 × 200 × 8", 20_000, X, y, Config())
    X, y = gaussians(1, count(10_000), 200, 20, 2.0, np.float32)
    yield batch("10,000 × 200 × 20", 10_000, X, y, Config())
    yield batch("the same, shared rule", 10_000, X, y, Config(rule="shared"))
    yield batch("the same, the start alone", 10_000, X, y, Config(max_epochs=0))
    test = functools.partial(jaxmpa.permutation_test_score, key, n_permutations=count(1000))
    yield Job("1,000 permutations × 5 folds, 200 × 20", test, X[0], y[0])
    X, y = gaussians(2, 1, 100, 5000, 10.0, np.float32)
    lights = list((np.arange(count(5000))[:, None] + np.arange(27)) % 5000)
    search = functools.partial(jaxmpa.cross_val_score, key, features=lights)
    yield Job("5,000 searchlights × 5 folds, 100 × 27", search, X[0], y[0])
    X, y = make_moons(500, noise=0.2, random_state=0)
    yield batch("1,000 seeds, oriented, 500 × 2", 1000, X, y, Config(boundary="oriented"))


def peers(setup: Setup, job: Job, resident: tuple[Any, Any]) -> list[str]:
    """Numba on the cores, if it has the job's settings; and logistic regression on the device."""
    if job.config is None or job.X.ndim < 3:
        return [""] * 3
    calls = [
        functools.partial(numba_mpa.fit, job.X, job.y) if job.config == Config.paper() else None,
        functools.partial(baselines.vmapped_logistic, job.X, job.y),
        functools.partial(baselines.vmapped_logistic, *resident),
    ]
    return [duration(setup.measure(call, setup.device).warm) if call else "" for call in calls]


def whole_jobs(setup: Setup, named: str) -> None:
    """Each job on the device, with its data there already, on the cores, and left to choose."""
    rows = []
    for job in setup.in_time(job for job in jobs(setup) if named in job.name):
        say(job.name)
        from_host = functools.partial(job.call, job.X, job.y)
        resident = jax.device_put((job.X, job.y), setup.device)
        first, warm, _ = setup.measure(from_host, setup.device)
        held = setup.measure(functools.partial(job.call, *resident)).warm
        cores, chosen = (setup.measure(from_host, device).warm for device in ("cpu", None))
        times = map(duration, (first, warm, held, cores, chosen))
        rows.append([job.name, *times, *peers(setup, job, resident)])
    ours = ["GPU, first call", "GPU", "resident", "CPU", "no device named"]
    table("Whole jobs", ["job", *ours, "Numba", "logistic", "logistic, resident"], rows)


def main() -> None:
    """Time whole jobs first, so that their first calls are cold. Exit with 1 if a check fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--interpret", action="store_true", help="toy sizes on a CPU; the times mean nothing")
    add("--only", choices=["jobs", "parity", "training"], help="one of the three tables")
    add("--job", default="", metavar="TEXT", help="only the whole jobs with this in their name")
    add("--minutes", type=float, default=20, help="start no timing after this long")
    args = parser.parse_args()
    toy, device = args.interpret, jax.local_devices()[0]
    if not toy and device.platform != "gpu":
        sys.exit("JAX sees no GPU. Install the 'cuda' extra, or try --interpret.")
    fused = "fused-interpreted" if toy else "fused"
    setup = Setup(device, fused, toy, time.monotonic() + 60 * args.minutes)
    print(machine() + ("; INTERPRETED, so no time below is a GPU's" if toy else ""))
    if args.only in (None, "jobs"):
        whole_jobs(setup, args.job)
    try:
        engines.check(fused, device)
    except ValueError as error:
        print(f"The kernels' tables are skipped: {error}")
        return
    passed = args.only not in (None, "parity") or parity(setup._replace(deadline=np.inf))
    if args.only in (None, "training"):
        training_alone(setup)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
