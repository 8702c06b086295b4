"""Rosenblatt's perceptron: w ← w + y x on every mistake."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmpa._backend.arrays import dot, matmul
from jaxmpa._prepare import frame as frames
from jaxmpa._prepare.rows import Rows
from jaxmpa.boundaries import Weights
from jaxmpa.rules.base import Mistake, Rule, Start
from jaxmpa.rules.settings import Settings


class Affine(NamedTuple):
    """The function ``bias + w · x``."""

    bias: Array
    w: Array


class PerceptronRule(Rule[Affine]):
    """The classic perceptron."""

    def start(
        self, seed: Array, rows: Rows, initial: Array | None, config: Settings
    ) -> tuple[Start, Rows, Affine]:
        """Zero weights, or the caller's. The raw frame is not centred: this rule could tell."""
        if config.frame == "raw":
            frame = frames.identity(rows)
        else:
            frame, rows = frames.choose(config.frame, rows, config.shrinkage)
        zero = jnp.zeros_like(rows.x[:, 0])
        if initial is None:
            return Start(frame), rows, Affine(zero[0], zero)
        w = initial[1:] * frame.scale
        w = w if frame.backward is None else matmul(frame.backward, w)
        return Start(frame), rows, Affine(initial[0] + dot(initial[1:], frame.leave(zero)), w)

    def score(self, model: Affine, x: Array) -> Array:
        """The inner product of the weights with (1, x)."""
        return dot(model.w, x) + model.bias

    def is_mistake(self, lam: Array, config: Settings) -> Array:
        """A row on the boundary is a mistake too, or zero weights would never move."""
        return lam <= config.margin

    def update(self, model: Affine, mistake: Mistake, config: Settings) -> Affine:
        """w ← w + y x."""
        step = mistake.rate * mistake.sign
        return Affine(model.bias + step, model.w + step * mistake.x)

    def finish(self, model: Affine, start: Start, config: Settings) -> Weights:
        """The raw weights, the bias first."""
        w = start.frame.coefficients(model.w)
        bias = model.bias - dot(w, start.frame.origin + start.frame.centre)
        return Weights(jnp.concatenate([bias[None], w]))

    def initial_shape(self, n_rows: int, n_features: int) -> tuple[int, ...]:
        """The bias, then a weight for each feature."""
        return (n_features + 1,)
