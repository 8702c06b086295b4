"""The interface between an update rule and the engines that drive it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from jax import Array

from jaxmpa._prepare.frame import Frame
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import Bisector
from jaxmpa.boundaries import Boundary

if TYPE_CHECKING:
    from jaxmpa.config import Config

Model = TypeVar("Model")


class Start(NamedTuple):
    """A rule's set-up for one problem.

    ``rows`` are in ``frame``, where ``model`` (any pytree) is trained. ``pool`` holds the members
    to move towards, if the rule wants any. To be kept as the best, an epoch must beat the start's
    count of errors by ``toll`` of that count's standard deviations.
    """

    frame: Frame
    rows: Rows
    model: Any
    bisector: Bisector | None = None
    pool: Array | None = None
    toll: float = 0.0


class Epoch(NamedTuple):
    """What a rule may set an epoch's rate by: the live rows, and their summed shortfall."""

    n_rows: Array
    shortfall: Array


class Mistake(NamedTuple):
    """A row that the model got wrong.

    ``shortfall`` is how far its λ fell short: the paper's |λ|. ``rate`` is the epoch's rate times
    the row's weight. ``target`` is a random member of the other class, if there is a pool.
    """

    x: Array
    sign: Array
    shortfall: Array
    rate: Array
    target: Any


class Rule(Generic[Model]):
    """An update rule: start, score a row, update on a row, finish.

    Every method is a pure function of one problem. The engines decide in what order and shape to
    call them.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "learning_rate": 0.1,
        "max_epochs": 25,
        "patience": 5,
        "margin": 0.5,
        "saturation": 0.5,
    }
    """The values of the ``Config`` fields that are left at "auto"."""

    def start(self, seed: Array, rows: Rows, initial: Array | None, config: Config) -> Start:
        """Choose the frame and the untrained model. ``initial`` is the caller's own start."""
        raise NotImplementedError

    def score(self, model: Model, x: Array) -> Array:
        """The score of a row, positive on the larger label's side. Times its sign, this is λ."""
        raise NotImplementedError

    def update(self, model: Model, mistake: Mistake, config: Config) -> Model:
        """The model after learning from one mistake."""
        raise NotImplementedError

    def finish(self, model: Model, start: Start, config: Config) -> Boundary:
        """The model in the caller's coordinates."""
        raise NotImplementedError

    def draw_pool(self, seed: Array, start: Start, config: Config) -> Array | None:
        """The pool, which a rule may leave to this call: it is skipped if the start is final."""
        return start.pool

    def is_mistake(self, lam: Array, config: Config) -> Array:
        """Whether a row with this λ calls for an update."""
        return lam < config.margin

    def begin_epoch(self, model: Model, epoch: Epoch, config: Config) -> tuple[Model, Array]:
        """The model to go on from, and the rate that the schedule will multiply."""
        return model, config.learning_rate

    def initial_shape(self, n_features: int) -> tuple[int, ...]:
        """The shape of the caller's own start."""
        raise ValueError("only the paper's rule on a hyperplane takes initial_points")
