"""The settings that :class:`MPAClassifierCV` tries, and how they are gathered into batches."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import ParameterGrid

from jaxmpa.config import FIELDS, Config, stacked
from jaxmpa.estimators.tuned.views import FEATURES

Candidate = Mapping[str, Any] | Config
Candidates = Literal["auto", "planes"] | Candidate | Iterable[Candidate]
"""The name of a preset, or dicts of ``Config`` fields and "features", or whole configs."""

# These start on the plain bisector. The stack learns the prior odds and ranks undo skew, so the
# default's tilt would only fit noise.
_PLANES = {"boundary": "hyperplane", "rule": "shared", "start": "means", "features": FEATURES}
_CURVE = {"boundary": "oriented", "start": "means"}
_PRESETS = {
    "planes": [_PLANES],
    "auto": [
        _PLANES,
        {**_CURVE, "features": "raw", "margin": 1.0},
        {**_CURVE, "features": "ranks", "margin": 0.4},
    ],
}
# Averaging the folds smooths out a short, hasty training, and held-out rows stand guard over it.
_BRISK = {"max_epochs": 6, "learning_rate": 1.2, "saturation": 1.0, "keep": "last"}


def spelled_out(candidates: Candidates, pair_rows: float) -> list[dict[str, Any]]:
    """One dict for each candidate, for pairs of classes that train on about ``pair_rows`` rows.

    Unless it says otherwise, an oriented curve trains briskly, with about √rows points.
    """
    given = _PRESETS.get(candidates, ()) if isinstance(candidates, str) else candidates
    listed = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    )
    if not listed or not all(isinstance(one, Mapping | Config) for one in listed):
        raise ValueError(
            f"candidates must be one of {tuple(_PRESETS)}, or a list of dicts or Configs, "
            f"not {candidates!r}"
        )
    n_points = 2 ** min(max(int(math.log2(pair_rows) / 2), 4), 7)
    oriented = {**_BRISK, "step_budget": None, "n_points": n_points}
    return [
        {"features": "raw", **(oriented if one.get("boundary") == "oriented" else {}), **one}
        for one in ParameterGrid(list(map(_grid, listed)))
    ]


def _grid(candidate: Any) -> dict[str, Any]:
    """The values to try for each name."""
    if isinstance(candidate, Config):
        candidate = {name: getattr(candidate, name) for name in FIELDS}
    if unknown := set(candidate) - {"features", *FIELDS}:
        raise ValueError(f"candidates take 'features' and the fields of Config, not {unknown}")
    return {
        name: np.ravel(value).tolist() if hasattr(value, "shape") else _as_list(value)
        for name, value in candidate.items()
    }


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def batched(params: list[dict[str, Any]]) -> dict[str, list[tuple[list[int], Config]]]:
    """By view: the indices of candidates that differ only in numbers, and one config for them."""
    views: dict[str, dict[int, Config]] = {}
    for index, candidate in enumerate(params):
        fields = dict(candidate)
        if (features := fields.pop("features")) not in FEATURES:
            raise ValueError(f"features must be one of {FEATURES}, not {features!r}")
        views.setdefault(features, {})[index] = Config(**fields)
    return {
        features: [
            ([list(own)[i] for i in some], config) for some, config in stacked([*own.values()])
        ]
        for features, own in views.items()
    }
