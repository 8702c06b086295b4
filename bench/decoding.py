"""Decoding studies on simulated data, beside MNE and nilearn where those are installed."""

import argparse
import contextlib
import importlib.util
import io
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from harness import duration, in_own_process, machine, measure, peak_memory, say, table
from joblib import cpu_count
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmpa
from jaxmpa import Config

KEY = jax.random.key(0)
RULES = {
    "shared rule": Config(rule="shared"),
    "shared rule, shrinkage=0.05": Config(rule="shared", shrinkage=0.05),
    "paper's rule": Config(),
}
RADIUS = 2.01  # voxels: a whole sphere holds 33
SMOOTHING = 0.6  # voxels: the deviation of the Gaussian that blurs the noise
HEADER = ["", "first call", "warm", "speed-up", "accuracy", "where there is a signal"]


def epochs(n_times: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """200 trials × 64 channels × times, their labels, and the times that carry a signal.

    The noise is smooth over neighbouring channels and times. Two patterns follow one another.
    """
    rng, t = np.random.default_rng(0), np.linspace(0, 1, n_times)
    y = rng.permutation(np.arange(200) % 2)
    smooth = gaussian_filter(rng.normal(size=(200, 64, n_times)), (0, 2, 1))
    noise = smooth / smooth.std() + 0.5 * rng.normal(size=smooth.shape)
    courses = np.exp(-np.square((t - [[0.35], [0.65]]) / 0.12))
    evoked = 0.2 * rng.normal(size=(64, 2)) @ courses
    return noise + (y - 0.5)[:, None, None] * evoked, y, courses.max(0) > 0.5


def scans(n_voxels: int, smoothing: float = SMOOTHING) -> tuple[np.ndarray, ...]:
    """120 trials × voxels of a ball; 4 conditions; 6 runs; the ball; and its informative voxels."""
    rng, reach = np.random.default_rng(0), (3 * n_voxels / (4 * np.pi)) ** (1 / 3)
    grid = np.indices((2 * int(reach) + 3,) * 3) - int(reach) - 1
    distances = np.linalg.norm(grid, axis=0)
    mask = distances <= np.sort(distances, axis=None)[n_voxels - 1]
    y, runs = np.arange(120) % 4, np.arange(120) // 20
    X = np.stack([gaussian_filter(rng.normal(size=mask.shape), smoothing)[mask] for _ in y])
    active = grid[0][mask] > reach / 3
    return (
        X / X.std() + 0.25 * (rng.normal(size=(4, mask.sum())) * active)[y],
        y,
        runs,
        mask,
        active,
    )


def over_time(X: np.ndarray, y: np.ndarray, config: Config) -> np.ndarray:
    """The accuracy at each time."""
    return np.asarray(jaxmpa.cross_val_score(KEY, X.transpose(2, 0, 1), y, config)).mean(-1)


def across_time(X: np.ndarray, y: np.ndarray, config: Config) -> np.ndarray:
    """The accuracy for each training time and test time."""
    X = X.transpose(2, 0, 1)
    return np.asarray(jaxmpa.cross_val_score(KEY, X[:, None], y, config, X_test=X)).mean(-1)


def searchlight(
    X: np.ndarray, y: np.ndarray, runs: np.ndarray, mask: np.ndarray, config: Config
) -> np.ndarray:
    """The accuracy of the sphere around each voxel. Finding the spheres is part of the job."""
    voxels = np.argwhere(mask)
    spheres = KDTree(voxels).query_ball_point(voxels, RADIUS)
    given = {"cv": LeaveOneGroupOut(), "groups": runs, "features": spheres}
    return np.asarray(jaxmpa.cross_val_score(KEY, X, y, config, **given)).mean(-1)


def compare(
    title: str,
    ours: Callable[[Config], np.ndarray],
    peers: dict[str, Callable[[], np.ndarray]],
    signal: np.ndarray,
    part: np.ndarray | slice = slice(None),
) -> None:
    """Print a table. Peers score only the ``part`` of our results, and their time is scaled up."""
    say(title)
    factor, rows, fastest = signal.size / signal[part].size, [], np.inf

    def accuracies(scores: np.ndarray) -> list[str]:
        return [f"{100 * scores.mean():.1f}", f"{100 * scores[signal[part]].mean():.1f}"]

    for name, peer in peers.items():
        first, warm, scores = measure(peer, repeats=1)
        fastest = min(fastest, factor * warm)
        rows.append(
            [name, duration(factor * first), duration(factor * warm), "", *accuracies(scores)]
        )
    for name, config in RULES.items():
        first, warm, scores = measure(lambda config=config: ours(config), repeats=3)
        speed_up = f"{fastest / warm:.1f}×" if peers else ""
        rows.append([name, duration(first), duration(warm), speed_up, *accuracies(scores[part])])
    table(title, HEADER, rows)


def by_mne(name: str, X: np.ndarray, y: np.ndarray) -> Callable[[], np.ndarray]:
    """A call that gives the scores of one of MNE's estimators, with logistic regression."""
    from mne import decoding

    model = make_pipeline(StandardScaler(), LogisticRegression())
    estimator = getattr(decoding, name)(model, scoring="accuracy", verbose=False)
    given = {"cv": 5, "n_jobs": cpu_count(), "verbose": False}
    return lambda: decoding.cross_val_multiscore(estimator, X, y, **given).mean(0)


def against_mne(n_times: int) -> None:
    """MNE's two estimators, each with a scaler and logistic regression."""
    X, y, signal = epochs(n_times)

    def peers(name: str) -> dict[str, Callable[[], np.ndarray]]:
        return {f"MNE's {name}": by_mne(name, X, y)} if importlib.util.find_spec("mne") else {}

    size = f"200 trials × 64 channels × {n_times} times, 5 folds"
    compare(f"Over time: {size}", lambda c: over_time(X, y, c), peers("SlidingEstimator"), signal)
    generalising, diagonal = peers("GeneralizingEstimator"), np.diag(signal)
    compare(f"Across time: {size}", lambda c: across_time(X, y, c), generalising, diagonal)


def against_nilearn(n_voxels: int, smoothing: float) -> None:
    """nilearn's SearchLight with its default estimator, on every tenth sphere."""
    X, y, runs, mask, active = scans(n_voxels, smoothing)
    part, peers = np.arange(len(active)) % 10 == 0, {}
    if importlib.util.find_spec("nilearn") is not None:
        from nibabel import Nifti1Image
        from nilearn.decoding import SearchLight

        volumes, centres = np.zeros((*mask.shape, len(y))), np.zeros_like(mask)
        volumes[mask], centres[mask] = X.T, part
        data, *masks = (Nifti1Image(a.astype(float), np.eye(4)) for a in (volumes, mask, centres))
        peer = SearchLight(*masks, radius=RADIUS, cv=LeaveOneGroupOut(), n_jobs=cpu_count())
        peers["nilearn's SearchLight, from a tenth"] = lambda: peer.fit(data, y, runs).scores_[
            centres
        ]
    title = f"Searchlight: {len(active):,} spheres, 120 trials, 4 conditions, 6 runs"
    compare(title, lambda config: searchlight(X, y, runs, mask, config), peers, active, part)


def large_job(kind: str, size: int) -> list[Any]:
    """The first call's time, memory and compilations, and whether it showed progress."""
    if kind == "searchlight":
        X, *rest, _ = scans(size)
        name, job = f"searchlight of {X.shape[1]:,} voxels", searchlight
    else:
        X, *rest, _ = epochs(size)
        name, job = f"{size} × {size} times", across_time
    events, start = [], time.perf_counter()
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    with contextlib.redirect_stderr(io.StringIO()) as shown:
        memory, _ = peak_memory(lambda: job(X, *rest, RULES["shared rule"]))
    programs = events.count("/jax/core/compile/backend_compile_duration")
    bar = "yes" if "100%" in shown.getvalue() else "no"
    return [name, duration(time.perf_counter() - start), f"{memory:.0f} MB", programs, bar]


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shrink", type=int, default=1, help="divide times and voxels by this")
    parser.add_argument("--smoothing", type=float, default=SMOOTHING, help="of the scans' noise")
    parts = ("mne", "nilearn", "large")
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    args = parser.parse_args()
    print(machine())
    if "mne" in args.only:
        against_mne(max(100 // args.shrink, 4))
    if "nilearn" in args.only:
        against_nilearn(max(2000 // args.shrink, 30), args.smoothing)
    if "large" in args.only:
        jobs = ("searchlight", 50_000), ("generalisation", 200)
        rows = [in_own_process(large_job, kind, max(n // args.shrink, 4)) for kind, n in jobs]
        header = ["", "first call", "peak above the inputs", "programs compiled", "progress bar"]
        table('Large jobs with rule="shared", each in its own process', header, rows)


if __name__ == "__main__":
    main()
