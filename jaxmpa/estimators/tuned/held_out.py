"""Train the candidates on the inner folds, and collect their scores for the held-out rows."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from jaxmpa._backend.calls import with_these_settings
from jaxmpa._data.dataset import ABSENT
from jaxmpa._pairs.store import FitStore
from jaxmpa._pairs.training import Trained
from jaxmpa.config import Config
from jaxmpa.estimators.fitting import Table, train
from jaxmpa.estimators.tuned.candidates import batched
from jaxmpa.estimators.tuned.views import View
from jaxmpa.model_selection.folds import Folds
from jaxmpa.result import Fit

_SMALL = 1 << 18  # numbers in a table that trains in less time than its programs compile


class Validated(NamedTuple):
    """Candidates that differ only in numbers, and their fits, flat, by candidate, pair and fold.

    ``scores`` is ``(candidates, entries)``. Each entry is one of the ``rows``, and they lie
    together by pair, in these ``sizes``.
    """

    members: list[int]
    view: View
    fits: Fit
    scores: np.ndarray
    rows: np.ndarray
    sizes: np.ndarray

    def saved(self) -> dict[str, Any]:
        """What prediction needs, as plain data."""
        boundaries = self.fits.boundary.as_dict()
        return {"members": self.members, "view": self.view._asdict(), "boundaries": boundaries}


def validated(
    key: Any, table: Table, params: list[dict[str, Any]], folds: Folds
) -> list[Validated]:
    """A batch for each set of candidates that share a view and a program."""
    n_pairs, n_folds = math.comb(table.n_classes, 2), len(folds.train)
    if not folds.test.size:
        folds = folds._replace(test=np.full((n_folds, 1), ABSENT))

    def one_batch(view: View, seen: np.ndarray, members: list[int], config: Config) -> Validated:
        store, entries = FitStore((len(members) * n_pairs * n_folds,)), []

        def keep(trained: Trained, _: np.ndarray) -> None:
            job, pair, fits, scores, test = trained
            number = (job // n_folds * n_pairs + pair) * n_folds + job % n_folds
            store.put((number,), dataclasses.replace(fits, boundary=fits.boundary.for_scoring()))
            fit, place = np.nonzero(test.rows != ABSENT)
            entries.append((number[fit], test.rows[fit, place], scores[fit, 0, place]))

        train(key, config, table._replace(X=seen), keep, points=False, folds=folds)
        numbers, rows, scores = map(np.concatenate, zip(*entries, strict=True))
        order = numbers.argsort(stable=True).reshape(len(members), len(rows) // len(members))
        sizes = np.bincount(numbers[order[0]] // n_folds, minlength=n_pairs)
        return Validated(members, view, store.result(), scores[order], rows[order[0]], sizes)

    views = ((View.of(table.X, features), batches) for features, batches in batched(params).items())
    arguments = [(*view, *batch) for view, batches in views for batch in batches]
    if table.X.size > _SMALL:
        return [one_batch(*own) for own in arguments]
    with ThreadPoolExecutor() as threads:  # so that their programs compile side by side
        return list(threads.map(with_these_settings(one_batch), *zip(*arguments, strict=True)))
