"""The peers. Each takes ``X (problems, n, d)`` and 0/1 labels, and gives rows of (bias, w)."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
from jax import Array
from joblib import Parallel, cpu_count, delayed
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.svm import LinearSVC

LINEAR = {
    "LinearSVC": LinearSVC(),
    "LogisticRegression": LogisticRegression(),
    "LDA": LinearDiscriminantAnalysis(),
    "Perceptron": Perceptron(random_state=8),
}


def accuracy(weights: Any, X: np.ndarray, y: np.ndarray) -> float:
    """The mean accuracy of the planes ``weights`` on their datasets."""
    weights = np.asarray(weights)
    scores = (X @ weights[..., 1:, None])[..., 0] + weights[..., :1]
    return float(((scores > 0) == y).mean())


def sklearn_loop(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One estimator refitted on each dataset, with the checks that can be skipped turned off."""
    model, planes = clone(model), []
    skipped = sklearn.config_context(assume_finite=True, skip_parameter_validation=True)
    with skipped, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for rows, labels in zip(X, y, strict=True):
            model.fit(rows, labels)
            planes.append(np.append(model.intercept_, model.coef_))
    return np.array(planes)


def sklearn_parallel(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same loop, cut into one piece for each core and run in worker processes."""
    jobs = min(cpu_count(), len(X))
    pieces = zip(np.array_split(X, jobs), np.array_split(y, jobs), strict=True)
    return np.vstack(Parallel(jobs)(delayed(sklearn_loop)(model, *piece) for piece in pieces))


def _newton(X: Array, y: Array, steps: int = 8) -> Array:
    """L2-penalised logistic regression (C = 1) by Newton's method, on centred features."""
    centre = X.mean(0)
    A = jnp.concatenate([jnp.ones_like(X[:, :1]), X - centre[None]], axis=1)
    penalty = jnp.ones(A.shape[1]).at[0].set(1e-6)

    def step(_: int, w: Array) -> Array:
        p = jax.nn.sigmoid(A @ w)
        hessian = (A.T * (p * (1 - p))[None]) @ A + jnp.diag(penalty)
        return w - jnp.linalg.solve(hessian, A.T @ (p - y.astype(p.dtype)) + penalty * w)

    w = jax.lax.fori_loop(0, steps, step, jnp.zeros(A.shape[1]))
    return w.at[0].add(-w[1:] @ centre)


def _discriminant(X: Array, y: Array) -> Array:
    """Linear discriminant analysis with a small ridge."""
    members = jnp.stack([1 - y, y]).astype(X.dtype)
    counts = members.sum(1)
    means = members @ X / counts[:, None]
    residuals = X - members.T @ means
    covariance = residuals.T @ residuals / len(X) + 1e-4 * jnp.eye(X.shape[1])
    w = jnp.linalg.solve(covariance, means[1] - means[0])
    return jnp.append(jnp.log(counts[1] / counts[0]) - w @ means.mean(0), w)


vmapped_logistic = jax.jit(jax.vmap(_newton))
vmapped_lda = jax.jit(jax.vmap(_discriminant))
