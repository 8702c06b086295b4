"""What a fit returns."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.core
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmpa.boundaries import Boundary
from jaxmpa.geometry import Plane
from jaxmpa.status import Status


def summary(status: Any, **counts: Any) -> str:
    """For a repr: the shape of a batch and its failures, or one fit's status and ``counts``."""
    if isinstance(status, jax.core.Tracer) or getattr(status, "dtype", None) != np.int8:
        return f"status={status!r:.60}"  # JAX may put anything in the place of an array
    if not isinstance(status, jax.Array | np.ndarray | np.generic):
        return f"shape={status.shape}"
    if status.ndim:
        return f"shape={status.shape}, failed={np.count_nonzero(status)}"
    known = "".join(f", {name}={count}" for name, count in counts.items())
    return f"status={Status(int(status)).name}{known}"


class _HasBoundary:
    boundary: Boundary

    def _part(self, name: str) -> Any:
        if not hasattr(self.boundary, name):
            raise AttributeError(f"a boundary of kind {self.boundary.kind!r} has no {name}")
        return getattr(self.boundary, name)

    @property
    def plane(self) -> Plane:
        """The unit normal and the offset of a flat boundary."""
        return self._part("plane")

    @property
    def points(self) -> Array:
        """The moving points, one to a row."""
        return self._part("points")

    @property
    def weights(self) -> Array:
        """A perceptron's raw weights, the bias first."""
        return self._part("weights")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class History(_HasBoundary):
    """The course of training. Every array has a time axis after those of the batch.

    Entry 0 is the start, and entry t follows epoch t or update t. Entries past the fit's
    ``n_epochs`` or ``n_updates`` repeat the last one.

    Attributes:
        boundary: the boundary at each time; ``points``, ``plane`` and ``weights`` read from it.
        errors: the weighted number of misclassified training rows.
        row: for updates, the index in X of the row that caused each; −1 where there was none.
        target: for updates of the paper's rule, the member moved towards; NaN where none.
    """

    boundary: Boundary
    errors: Array
    row: Array | None = None
    target: Array | None = None

    def __repr__(self) -> str:
        return f"History({self.boundary.kind!r}, shape={getattr(self.errors, 'shape', None)})"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fit(_HasBoundary):
    """One trained classifier, or a batch of them. A pytree; ``fits[i]`` selects from a batch.

    Attributes:
        boundary: what was learned, in the caller's coordinates; NaN if the fit failed.
            ``points``, ``plane`` and ``weights`` read from it.
        classes: the two labels, the smaller first.
        status: a :class:`Status` code, 0 on success.
        n_epochs: the epochs run, a final one without a mistake included.
        n_updates: the updates made.
        history: a :class:`History` if ``Config.history`` asked for one.
        kept_epoch: the epoch whose boundary this is; 0 is the untrained start. It is None in a
            fit that was saved without it.
    """

    boundary: Boundary
    classes: Array
    status: Array
    n_epochs: Array
    n_updates: Array
    history: History | None = None
    kept_epoch: Array | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the batch; ``()`` for one fit."""
        return self.status.shape

    def at(self, time: ArrayLike) -> Fit:
        """The fit with the boundary of entry ``time`` of its history, to predict with or draw.

        An array of times adds its axes after those of the batch.
        """
        if self.history is None:
            raise ValueError("the fit has no history; train with Config(history='epoch')")
        time, rank = np.arange(self.history.errors.shape[-1])[np.asarray(time)], len(self.shape)
        index = (slice(None),) * rank + (0 * time,)
        rest = dataclasses.replace(self, boundary=None, history=None)
        rest = jax.tree.map(lambda leaf: leaf[(*index[:rank], None)][index], rest)
        then = jax.tree.map(lambda leaf: leaf[(*index[:rank], time)], self.history.boundary)
        epoch = rest.n_epochs.clip(max=np.broadcast_to(time, rest.shape).astype(np.int32))
        return dataclasses.replace(
            rest, boundary=then, kept_epoch=epoch if self.history.row is None else None
        )

    def __repr__(self) -> str:
        counts = {name: getattr(self, name) for name in ("n_epochs", "kept_epoch", "n_updates")}
        state = summary(self.status, **counts)
        history = "" if self.history is None else f", history={self.history!r}"
        return f"Fit({self.boundary.kind!r}, {state}{history})"

    def __len__(self) -> int:
        return len(self.status)

    def __bool__(self) -> bool:
        return True  # or one fit, which has no length, could not stand in an `if`

    def __iter__(self) -> Iterator[Fit]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Fit:
        index = index if isinstance(index, tuple) else (index,)
        np.broadcast_to(0, self.shape)[index]  # raises out of bounds, where JAX would clamp
        index = tuple(np.asarray(part) if isinstance(part, list) else part for part in index)
        whole, rank = (slice(None),), len(self.shape)
        return jax.tree.map(lambda leaf: leaf[index + whole * (leaf.ndim - rank)], self)
