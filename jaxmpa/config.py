"""The settings of a fit."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, get_args, get_origin

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmpa.curves import CURVES
from jaxmpa.rules import RULES, Rule
from jaxmpa.rules.settings import AUTO, Number, Settings, numeric


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """How to train: by default, the paper's update rule inside a frame that makes it safe.

    A frozen pytree. The numeric fields are its leaves: changing one never recompiles, and in
    :func:`fit_batch` each may be an array that broadcasts against the batch. The other fields are
    static. It has the fields of :class:`jaxmpa.rules.Settings` (``learning_rate``, ``alpha``,
    ``margin``, ``shrinkage``, ``frame`` and so on), and these of the loop:

    Attributes:
        rule: "paper", "shared", "perceptron", or a :class:`jaxmpa.rules.Rule` of your own.
        boundary: "hyperplane", "polynomial", "spline", "oriented", or a curve of your own.
        max_epochs: the number of passes over the rows; 0 gives the untrained start.
        max_visits: large problems run fewer epochs, to visit about this many rows; or None.
        schedule: "linear" (decay to 0), "constant", or an optax schedule of the epoch. It
            multiplies the rate.
        shuffle: visit the rows in one fixed random order, and not in the given one.
        keep: return the "last" epoch, or the earliest with the fewest errors ("best").
        patience: with ``keep="best"``, stop after this many epochs with no gain; or None.
        history: record the boundary after each "epoch" or each "update"; or None.
    """

    rule: str | Rule[Any] = "paper"
    boundary: str | Rule[Any] = "hyperplane"
    max_epochs: int = AUTO
    max_visits: int | None = 1_000_000
    schedule: Literal["linear", "constant"] | Callable[[Any], Any] = "linear"
    shuffle: Literal[True, False] = True
    keep: Literal["last", "best"] = "best"
    patience: Number | None = numeric(AUTO, optional=True)
    history: Literal["epoch", "update", None] = None

    @classmethod
    def paper(cls, **changes: Any) -> Self:
        """The paper's algorithm and nothing else. Where it gives no value, ours is a reading."""
        ours = {"learning_rate": 5e-5, "max_epochs": 150, "alpha": 0.5, "spread": 1.0}
        return cls(**{**_PLAIN, **ours, **changes})

    @classmethod
    def perceptron(cls, **changes: Any) -> Self:
        """The classic perceptron: rate 1, raw features, rows in order, the last weights."""
        classic = {"rule": "perceptron", "learning_rate": 1.0, "max_epochs": 1000}
        return cls(**{**_PLAIN, **classic, **changes})

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. Those at their rule's default follow a new rule."""
        changed = dataclasses.replace(self, **changes)
        old, new = _defaults(self), _defaults(changed)
        following = [name for name in old if name not in changes and old[name] != new[name]]
        moved = {name: _following(getattr(self, name), old[name], new[name]) for name in following}
        return dataclasses.replace(changed, **moved) if moved else changed

    @property
    def algorithm(self) -> Rule[Any]:
        """The update rule that ``rule`` and ``boundary`` select."""
        chosen = self.rule if self.boundary == "hyperplane" else self.boundary
        return chosen if isinstance(chosen, Rule) else {**RULES, **CURVES}[chosen]

    @property
    def is_built_in(self) -> bool:
        """Whether the rule and the boundary are chosen by name, and so are the library's own."""
        return isinstance(self.rule, str) and isinstance(self.boundary, str)

    def __post_init__(self) -> None:
        values = vars(self)
        for name, choices in _CHOICES.items():
            value, (kind, example) = values[name], _OPEN_TO.get(name, ((), ""))
            if isinstance(value, Rule):  # programs are kept by rule, so it must not change later
                values[name] = copy.copy(value)
            if not (isinstance(value, kind) or value in choices):
                raise ValueError(f"{name} must be one of {choices}{example}, not {value!r}")
        if self.boundary != "hyperplane" and self.rule != "paper":
            raise ValueError(f"rule={self.rule!r} needs boundary='hyperplane'")
        for name, default in _defaults(self).items():
            if isinstance(values[name], str) and values[name] == AUTO:
                values[name] = default
        for name, least in (("max_epochs", 0), ("n_points", 2), ("max_visits", 1)):
            value = values[name]
            whole = isinstance(value, numbers.Integral) and int(value) >= least
            if not whole and (name, value) != ("max_visits", None):
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
            values[name] = int(value) if whole else None  # a NumPy integer could overflow later
        values.update({name: _number(name, values[name]) for name in NUMERIC})


def _defaults(config: Config) -> dict[str, Any]:
    return {**Rule.defaults, **config.algorithm.defaults}


def _following(value: Any, old: Any, new: Any) -> Any:
    """``new`` if ``value`` is the ``old`` default, which a ``jit`` may have rounded."""
    if value is None or old is None or np.ndim(value):
        return new if value is old else value
    if isinstance(value, jax.core.Tracer):
        return value if new is None else jnp.where(value == old, new, value)
    return new if np.float32(value) == np.float32(old) else value


def _literals(annotation: Any) -> tuple[Any, ...]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return next((get_args(a) for a in get_args(annotation) if get_origin(a) is Literal), ())


_FIELDS = dataclasses.fields(Config)
FIELDS = tuple(field.name for field in _FIELDS)
NUMERIC = tuple(field.name for field in _FIELDS if field.metadata.get("numeric"))
_OPTIONAL = tuple(field.name for field in _FIELDS if field.metadata.get("optional"))
_STATIC = tuple(field.name for field in _FIELDS if field.name not in NUMERIC)
_CHOICES = {
    "rule": tuple(RULES),
    "boundary": ("hyperplane", *CURVES),
    **{field.name: choices for field in _FIELDS if (choices := _literals(field.type))},
}
_OPEN_TO: dict[str, tuple[Any, str]] = {
    "schedule": (Callable, " or an optax schedule"),
    **dict.fromkeys(("rule", "boundary"), (Rule, " or an instance of jaxmpa.rules.Rule")),
}
_PLAIN: dict[str, Any] = {
    **dict.fromkeys((*_OPTIONAL, "max_visits")),
    "margin": 0.0,
    "schedule": "constant",
    "frame": "raw",
    "start": "means",
    "shuffle": False,
    "keep": "last",
}


def _number(name: str, value: Any) -> Number:
    if (
        type(value) is float
        or (value is None and name in _OPTIONAL)
        or isinstance(value, jax.Array)
    ):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        hint = "; an optax schedule goes in schedule=" if callable(value) else ""
        raise ValueError(f"{name} must be a number or an array of numbers, not {value!r}{hint}")
    return array.astype(float) if array.ndim else float(array)


def _assemble(static: tuple[Any, ...], leaves: Iterable[Any]) -> Config:
    """Build a Config unchecked: JAX puts anything in the place of a leaf."""
    config = object.__new__(Config)
    vars(config).update(zip(NUMERIC + _STATIC, (*leaves, *static), strict=True))
    return config


jax.tree_util.register_pytree_node(
    Config,
    lambda config: (
        [getattr(config, name) for name in NUMERIC],
        tuple(getattr(config, name) for name in _STATIC),
    ),
    _assemble,
)


def altered(config: Config, **changes: Any) -> Config:
    """``config.replace`` without the checks, for values that are known to be good."""
    changed = object.__new__(Config)
    vars(changed).update(vars(config), **changes)
    return changed


def is_valid(config: Config) -> Array:
    """Whether every numeric setting lies in its range."""
    valid = config.spread > 0
    for name in NUMERIC:
        if (value := getattr(config, name)) is not None:
            valid &= (value >= 0) & (jnp.isfinite(value) | (name in _OPTIONAL))
    return valid if config.shrinkage is None else valid & (config.shrinkage <= 1)


def stacked(configs: list[Config]) -> list[tuple[list[int], Config]]:
    """The indices of configs that differ only in numbers, and one config with arrays of those."""
    alike: dict[Any, dict[int, Config]] = {}
    for index, config in enumerate(configs):
        alike.setdefault(jax.tree.structure(config), {})[index] = config
    return [
        (list(own), jax.tree.map(lambda *numbers: np.array(numbers, float), *own.values()))
        for own in alike.values()
    ]
