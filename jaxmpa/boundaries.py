"""What a fit has learned, in the caller's coordinates: one type for each kind of boundary."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self, cast, dataclass_transform

import jax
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
