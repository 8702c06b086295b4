"""The interface between an update rule and the engines that drive it."""

from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxmpa._prepare.frame import Frame
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import POOL_SIZE, Bisector
from jaxmpa.boundaries import Boundary
from jaxmpa.rules.settings import Settings


class Start(NamedTuple):
    """What a rule found before training: the frame to train in, and the bisector if it uses one."""

    frame: Frame
    bisector: Bisector | None = None


class Outcome(NamedTuple):
    """How an epoch went: the weighted errors after it, its updates, and the axes that vary."""

    errors: Array
    n_updates: Array
    n_axes: Array


class Epoch(NamedTuple):
    """What a rule may set an epoch's rate by: the live rows, their summed shortfall, and the axes
    along which they vary.
    """

    n_rows: Array
    shortfall: Array
    n_axes: Array


class Mistake(NamedTuple):
    """A row that the model got wrong, in the frame of training.

    ``shortfall`` is how far its λ fell short: the paper's |λ|. ``rate`` is the epoch's rate times
    the row's weight. ``target`` is the member to move towards, or None if there is no pool.
    """

    x: Array
    sign: Array
    shortfall: Array
    rate: Array
    target: Any


class Rule[Model]:
    """An update rule: start, score a row, update on a row, finish.

    Every method is a pure function of one problem, in ordinary JAX, and the model is any pytree of
    arrays. The engines decide in what order and shape to call them. Rules of one class with equal
    attributes are equal, and share their compiled programs.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.1,
        "max_epochs": 25,
        "patience": 5,
        "margin": 0.5,
        "saturation": 0.5,
    }
    """The values of the ``Config`` fields that are left at "auto"."""

    required_gain: ClassVar[float] = 0.0
    """To be kept as the best, an epoch must beat the start's E errors by this many times √E."""

    required_gain_per_axis: ClassVar[float] = 0.0
    """And by this many more for each axis, since a model of more features fits more noise."""

    def start(
        self, seed: Array, rows: Rows, initial: Array | None, config: Settings
    ) -> tuple[Start, Rows, Model]:
        """Choose the frame; return it, the rows in it, and the untrained model.

        ``seed`` holds the words of the fit's key, and ``initial`` is the caller's own start.
        """
        raise NotImplementedError

    def score(self, model: Model, x: Array) -> Array:
        """The score of a row, positive on the larger label's side. Times its sign, this is λ."""
        raise NotImplementedError

    def update(self, model: Model, mistake: Mistake, config: Settings) -> Model:
        """The model after learning from one mistake."""
        raise NotImplementedError

    def finish(self, model: Model, start: Start, config: Settings) -> Boundary:
        """The model in the caller's coordinates."""
        raise NotImplementedError

    def draw_pool(self, seed: Array, rows: Rows, model: Model, config: Settings) -> Array | None:
        """The targets that mistakes may move towards, if the rule wants any.

        Either ``(slots, d)``, or ``(slots, 2, d)`` with a member of each class, the smaller label
        first. A mistake then gets the member of the other class.
        """
        return None

    def slot(self, row: Array, epoch: Array) -> Array:
        """The slot of the pool for a row in an epoch. Both count from 0, as ``uint32``."""
        return (row + epoch) & np.uint32(POOL_SIZE - 1)

    def is_mistake(self, lam: Array, config: Settings) -> Array:
        """Whether a row with this λ calls for an update."""
        return lam < config.margin

    def begin_epoch(self, model: Model, epoch: Epoch, config: Settings) -> tuple[Model, Array]:
        """The model to go on from, and the rate that the schedule will multiply."""
        return model, config.learning_rate

    def next_margin(self, margin: Array, outcome: Outcome, config: Settings) -> Array:
        """With ``keep="best"``, the margin after an epoch; ``config.margin`` is the first one."""
        return margin

    @property
    def has_bound(self) -> bool:
        """Whether two models' scores of a row differ by at most their drift times its leverage.

        Far rows can then be skipped. A new ``score`` inherits no bound, and with a new
        ``is_mistake`` no row is known to be far.
        """
        names = {"squared_drift", "score"}
        latest = next(base for base in type(self).__mro__ if vars(base).keys() & names)
        stated = latest is not Rule and "squared_drift" in vars(latest)
        return stated and type(self).is_mistake is Rule.is_mistake

    def landmark(self, model: Model) -> Any:
        """What :meth:`squared_drift` needs to know of a model."""
        raise NotImplementedError

    def squared_drift(self, landmark: Any, other: Any) -> Array:
        """The square of the drift between two models. See :attr:`has_bound`."""
        raise NotImplementedError

    def leverage(self, x: Array) -> Array:
        """The most that the score of a row can change for each unit of drift."""
        raise NotImplementedError

    def initial_shape(self, n_rows: int, n_features: int) -> tuple[int, ...]:
        """The smallest shape of the caller's own start."""
        raise ValueError("only hyperplanes take initial_points")

    def _identity(self) -> Any:
        leaves, structure = jax.tree.flatten(vars(self))
        return structure, [(type(a), a if isinstance(a, Hashable) else id(a)) for a in leaves]

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._identity() == Rule._identity(other)  # type: ignore[arg-type]

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        attributes = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({attributes})"
