"""What a fit has learned, in the caller's coordinates: one type for each kind of boundary."""

import dataclasses
from typing import Any, ClassVar, Self, cast, dataclass_transform

import jax
import numpy as np
from jax import Array
from jax.tree_util import GetAttrKey

from jaxmpa._backend.arrays import direction_and_length, dot
from jaxmpa.geometry import Plane, displacement

KINDS: dict[str, type[Boundary]] = {}
"""Every boundary type, by the name under which it is saved."""


@dataclass_transform(frozen_default=True, eq_default=False)
class Boundary:
    """A subclass lists its arrays as fields, and becomes a frozen pytree that can be saved.

    Every field may carry the leading axes of a batch.
    """

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        if kind is None:
            return
        cls.kind, KINDS[kind] = kind, cls
        names = [field.name for field in dataclasses.fields(cast(Any, cls))]
        # Not register_dataclass: to it, two classes with the same fields are one structure, so
        # jit could score a spline with a polynomial's program.
        jax.tree_util.register_pytree_with_keys(
            cls,
            lambda self: ([(GetAttrKey(name), getattr(self, name)) for name in names], None),
            lambda _, leaves: cls(*leaves),
            lambda self: ([getattr(self, name) for name in names], None),
        )

    @property
    def n_features(self) -> int:
        """The number of features in a row."""
        return cast(Any, self).points.shape[-1]

    def score(self, x: Array) -> Array:
        """For one boundary, the score of one row: positive on the larger label's side."""
        raise NotImplementedError

    def for_scoring(self) -> Self:
        """The boundary without any large part that no score depends on."""
        return self

    def as_dict(self) -> dict[str, Any]:
        """The kind and the fields, which name no class."""
        return {"kind": self.kind, **vars(self)}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> Boundary:
        """The inverse of :meth:`as_dict`."""
        return KINDS[saved["kind"]](**{name: a for name, a in saved.items() if name != "kind"})

    def cropped(self, n_rows: int, n_features: int) -> Self:
        """A batch of built-in boundaries, without what the padding of their table has added."""
        spare = self.n_features - n_features
        return jax.tree.map(lambda a: a[..., : a.shape[-1] - spare] if a.ndim > 1 else a, self)


class Hyperplane(Boundary, kind="hyperplane"):
    """The plane through ``points``: ``normal · (x − origin) + shift = 0``.

    ``origin`` lies amid the training data, which keeps scores accurate far from zero. ``gain``
    turns a distance into a score free of the features' units, so that boundaries can be compared.
    """

    origin: Array
    points: Array
    normal: Array
    shift: Array
    gain: Array

    @property
    def plane(self) -> Plane:
        """The unit normal and the offset."""
        return Plane(self.normal, self.shift - dot(self.normal, self.origin))

    def score(self, x: Array) -> Array:
        """The displacement of ``x`` (equation 2)."""
        return displacement(Plane(self.normal, self.shift), x - self.origin)

    def for_scoring(self) -> Self:
        """The same plane, with none of its points."""
        return dataclasses.replace(self, points=self.points[..., :0, :])

    def cropped(self, n_rows: int, n_features: int) -> Self:
        """There is a point for each feature, or for each row if those are fewer."""
        points = self.points[:, : min(n_rows, n_features)]
        return super(Hyperplane, dataclasses.replace(self, points=points)).cropped(0, n_features)

    def linear(self, origin: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The weights and intercept in float64, if training took ``origin`` from the rows.

        Float64 has the digits to spare that the rows need not be centred first.
        """
        normal, origin = np.asarray(self.normal, float), np.asarray(self.origin, float) + origin
        return normal, np.asarray(self.shift) - np.vecdot(normal, origin)


class Weights(Boundary, kind="perceptron"):
    """A perceptron's raw ``weights``, the bias first."""

    weights: Array

    @property
    def n_features(self) -> int:
        """The number of features in a row."""
        return self.weights.shape[-1] - 1

    @property
    def plane(self) -> Plane:
        """The unit normal and the offset."""
        normal, length = direction_and_length(self.weights[..., 1:])
        return Plane(normal, self.weights[..., 0] / length)

    def score(self, x: Array) -> Array:
        """The inner product of the weights with (1, x)."""
        return self.weights[0] + dot(self.weights[1:], x)
