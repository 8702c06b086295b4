"""A problem as the caller gives it: its arrays, their shapes, and the dtypes to compute in."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa._fit import inputs, precision
from jaxmpa.config import NUMERIC, Config

MAX_HISTORY = 1 << 26
"""The most numbers that one fit's history may hold."""


class Problem(NamedTuple):
    """The inputs of one fit, or of a batch, whose axes come first.

    ``imprecise`` is set by :meth:`narrowed`: whether rounding X has lost too much of it.
    ``width`` counts X's own columns, if columns of zeros have been added after them.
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
    ) -> "Problem":
        """The caller's arguments as arrays, with whatever leading axes they have."""
        seed = Problem.without_data(key, config).seed
        initial = None if initial is None else inputs.as_array(initial, "the initial values")
        return Problem(seed, *inputs.as_data(X, y, sample_weight), initial, config)

    @staticmethod
    def without_data(key: Array, config: Config) -> "Problem":
        """The key and the settings alone, for fits whose rows are gathered later."""
        if not isinstance(config, Config):
            raise ValueError(f"config must be a jaxmpa.Config, not {config!r:.60}")
        return Problem(inputs.as_seeds(key), None, None, None, None, config)

    def arrays(self) -> dict[str, tuple[Any, int]]:
        """Each array and batched setting by name, with the number of axes that one fit gives it."""
        ranks = {"seed": 1, "X": 2, "y": 1, "sample_weight": 1}
        if self.initial is not None:
            ranks["initial"] = len(self.config.algorithm.initial_shape(1, 1))
        found = {name: (getattr(self, name), rank) for name, rank in ranks.items()}
        found |= {name: (getattr(self.config, name), 0) for name in NUMERIC}
        return {name: pair for name, pair in found.items() if getattr(pair[0], "ndim", 0)}

    def leading_axes(self) -> dict[str, tuple[int, ...]]:
        """The batch axes of the arguments that have any, under the caller's names for them."""
        return {
            {"seed": "key", "initial": "initial values"}.get(name, name): a.shape[: a.ndim - rank]
            for name, (a, rank) in self.arrays().items()
            if a.ndim > rank
        }

    def check(self, n_rows: int) -> None:
        """Refuse, from shapes alone, what cannot be trained on ``n_rows`` of the rows."""
        config, d = self.config, self.X.shape[-1]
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

    def narrowed(self) -> "Problem":
        """The same in the dtypes that it is computed in, ready for a program."""
        seed, X, y, weight, initial, config, _, width, table_scale = self
        dtype = inputs.float_type(X)
        with np.errstate(all="ignore"):  # what overflows gets a status
            imprecise = precision.is_lost(X, weight, dtype)
            weight = None if weight is None else inputs.narrow_weights(weight, dtype)
            initial = None if initial is None else initial.astype(dtype)
            X, y = inputs.cast(X), inputs.narrow_labels(y)
        return Problem(seed, X, y, weight, initial, config, imprecise, width, table_scale)


def history_size(config: Config, n_rows: int, n_features: int) -> int:
    """About how many numbers one fit's history holds."""
    steps = {None: 0, "epoch": 1, "update": n_rows}[config.history] * config.max_epochs
    return steps * (min(n_rows, n_features) + 4) * n_features
