"""A problem as the caller gives it: its arrays, their shapes, and the dtypes to compute in."""

from typing import Any, NamedTuple

import jax.core
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa._data import inputs, precision
from jaxmpa.config import NUMERIC, Config

MAX_HISTORY = 1 << 26
"""The most numbers that one fit's history may hold."""


class Problem(NamedTuple):
    """The inputs of one fit, or of a batch, whose axes come first.

    ``imprecise`` says whether rounding X has lost too much of it. ``width`` and ``table_scale``
    are as in :class:`Rows`.
    """

    seed: Any
    X: Any
    y: Any
    sample_weight: Any
    initial: Any
    config: Config
    imprecise: Any = None
    width: Any = None
    table_scale: Any = None

    @staticmethod
    def of(
        key: Array,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        initial: ArrayLike | None,
        config: Config,
    ) -> Problem:
        """The caller's arguments as arrays, with whatever leading axes they have."""
        seed = Problem.without_data(key, config).seed
        initial = None if initial is None else inputs.as_array(initial, "the initial values")
        return Problem(seed, *inputs.as_data(X, y, sample_weight), initial, config)

    @staticmethod
    def without_data(key: Array, config: Config) -> Problem:
        """The key and the settings alone, for fits whose rows are gathered later."""
        if not isinstance(config, Config):
            raise ValueError(f"config must be a jaxmpa.Config, not {config!r:.60}")
        return Problem(inputs.as_seeds(key), None, None, None, None, config)

    def leading_axes(self) -> dict[str, tuple[int, ...]]:
        """The batch axes of the arguments that have any, under the caller's names for them."""
        found = {"key": (self.seed, 1), "X": (self.X, 2), "y": (self.y, 1)}
        found |= {"sample_weight": (self.sample_weight, 1)}
        found |= {name: (getattr(self.config, name), 0) for name in NUMERIC}
        if self.initial is not None:
            found["initial values"] = self.initial, len(self.config.algorithm.initial_shape(1, 1))
        return {
            name: array.shape[: array.ndim - rank]
            for name, (array, rank) in found.items()
            if getattr(array, "ndim", 0) > rank
        }

    def check(self) -> None:
        """Refuse, from shapes alone, what cannot be trained."""
        config, (n_rows, d) = self.config, self.X.shape[-2:]
        inputs.check_size(n_rows, d)
        if history_size(config, n_rows, d) > MAX_HISTORY:
            raise ValueError(
                f"history={config.history!r} over {config.max_epochs} epochs of {n_rows} × {d} "
                f"data would hold more than {MAX_HISTORY} numbers; lower max_epochs"
            )
        if self.initial is not None:
            least, most = (config.algorithm.initial_shape(n, d) for n in (n_rows, d))
            given = self.initial.shape[-len(least) :]
            if len(given) != len(least) or not least <= given <= most or given[-1] != most[-1]:
                raise ValueError(
                    f"with {d} features the initial values must have shape (..., "
                    f"{', '.join(map(str, least))}), not {self.initial.shape}"
                )

    def narrowed(self) -> Problem:
        """One problem in the dtypes that it is computed in, for a caller's own transformation."""
        X, weight, initial = self.X, self.sample_weight, self.initial
        dtype = inputs.float_type(X)
        known = weight is not None and not isinstance(weight, jax.core.Tracer)
        (lost,) = precision.is_lost(X[None], np.asarray(weight)[None] > 0 if known else None, dtype)
        return self._replace(
            X=inputs.cast(X),
            y=inputs.narrow_labels(self.y),
            sample_weight=None if weight is None else inputs.narrow_weights(weight, dtype),
            initial=None if initial is None else initial.astype(dtype),
            imprecise=np.asarray(lost),
        )


def history_size(config: Config, n_rows: int, n_features: int) -> int:
    """About how many numbers one fit's history holds."""
    steps = {None: 0, "epoch": 1, "update": n_rows}[config.history] * config.max_epochs
    return steps * (min(n_rows, n_features) + 4) * n_features
