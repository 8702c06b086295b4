"""Turn the held-out scores of several candidates into log odds, for every pair of classes at once.

This is stacking: a logistic regression on the scores, whose slopes cannot be negative. With one
candidate it is Platt's sigmoid.
"""

from typing import NamedTuple

import numpy as np

# A Gaussian prior keeps separable pairs finite, and decides where few rows were held out.
_PRIOR_SLOPE = 3.0  # shared among the candidates; a typical score then means odds of 14 to 1
_SLOPE_PRECISION = 0.3
_INTERCEPT_PRECISION = 1.0
_MAX_STEPS = 100
_TOLERANCE = 1e-4  # of a step in the coefficients


class Evidence(NamedTuple):
    """Held-out rows, one entry for each pair of classes that a row belongs to.

    Attributes:
        scores: what each candidate made of the row, ``(candidates, entries)``.
        is_second: whether the row is of the pair's second class.
        weight: the row's weight, on a scale where an ordinary row has 1.
        sizes: the number of entries of each pair. They lie together, in the order of the pairs.
    """

    scores: np.ndarray
    is_second: np.ndarray
    weight: np.ndarray
    sizes: np.ndarray


class Stack(NamedTuple):
    """Each pair's log odds are ``intercept + Σ slopes · asinh(score / units)`` over the candidates.

    The unit is the size of a typical score, and asinh keeps one wild score from swamping the rest.
    ``units`` and ``slopes`` are ``(candidates, pairs)``. ``loss`` is the mean log loss on the
    evidence.
    """

    units: np.ndarray
    slopes: np.ndarray
    intercept: np.ndarray
    loss: float

    @staticmethod
    def of(evidence: Evidence) -> Stack:
        """The stack that best explains the evidence.

        A pair that had no held-out rows of one of its classes takes the first candidate's word.
        """
        scores, is_second, weight, sizes = evidence
        known = _by_pair(np.stack([is_second, ~is_second]) * weight, sizes).all(1)
        weight = weight * known.repeat(sizes)
        logs = np.log(np.abs(scores), out=np.zeros(scores.shape), where=scores != 0)
        counted = _by_pair(weight * (scores != 0), sizes)
        units = np.exp(_by_pair(weight * logs, sizes) / np.where(counted > 0, counted, 1)).T
        inputs = np.vstack([np.arcsinh(scores / units.repeat(sizes, axis=1)), np.ones(len(weight))])
        coefficients, losses = _regress(inputs * np.where(is_second, 1, -1), weight, sizes)
        coefficients[~known] = np.arange(len(inputs)) == 0
        loss = float(losses.sum() / weight.sum()) if known.any() else np.nan
        return Stack(units, coefficients.T[:-1], coefficients[:, -1], loss)

    @property
    def shares(self) -> np.ndarray:
        """Each candidate's part in the slopes, as a mean over the pairs that have any."""
        totals = self.slopes.sum(0)
        parts = self.slopes[:, totals > 0] / totals[totals > 0]
        return parts.sum(1) / max(parts.shape[1], 1)

    def log_odds(self, scores: np.ndarray) -> np.ndarray:
        """From the candidates' scores ``(candidates, pairs, rows)``, those of each second class."""
        parts = self.slopes[..., None] * np.arcsinh(scores / self.units[..., None])
        return parts.sum(0) + self.intercept[:, None]


def _by_pair(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Sums over the entries of each pair: ``(..., entries)`` gives ``(pairs, ...)``."""
    sums = np.zeros((len(sizes), *values.shape[:-1]))
    sums[sizes > 0] = np.add.reduceat(values.T, (sizes.cumsum() - sizes)[sizes > 0])
    return sums


def _regress(
    inputs: np.ndarray, weight: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's coefficients and summed log loss, by projected Newton steps.

    ``inputs (slopes + 1, entries)`` carry the sign of their class. The last is the intercept's.
    """
    n_slopes = len(inputs) - 1
    prior = np.append(np.full(n_slopes, _PRIOR_SLOPE / n_slopes), 0)
    precision = np.append(np.full(n_slopes, _SLOPE_PRECISION), _INTERCEPT_PRECISION)
    least = np.append(np.zeros(n_slopes), -np.inf)
    best = trial = aim = np.tile(prior, (len(sizes), 1))
    losses = lowest = np.full(len(sizes), np.inf)
    for _ in range(_MAX_STEPS):
        margins = np.einsum("ij,ij->j", inputs, trial.T.repeat(sizes, axis=1))
        row_losses = np.log1p(np.exp(-np.abs(margins))) - np.minimum(margins, 0)
        right = np.exp(-row_losses)
        trial_losses = _by_pair(weight * row_losses, sizes)
        objective = trial_losses + np.square(trial - prior) @ precision / 2
        better = objective <= lowest
        best, lowest = np.where(better[:, None], trial, best), np.minimum(objective, lowest)
        losses = np.where(better, trial_losses, losses)

        pulls = inputs * (weight * (1 - right))
        gradient = precision * (trial - prior) - _by_pair(pulls, sizes)
        curvature = np.stack([_by_pair(pulls * (right * one), sizes) for one in inputs], axis=1)
        free = (trial > least + _TOLERANCE) | (gradient < 0)
        curvature = curvature * (free[:, None] & free[..., None]) + np.diag(precision)
        newton = trial - np.linalg.solve(curvature, gradient[..., None])[..., 0]
        aim = np.where(better[:, None], newton, (3 * best + aim) / 4)  # a step too long is cut
        trial = np.maximum(aim, least)
        if np.abs(trial - best).max() < _TOLERANCE:
            break
    return best, losses
