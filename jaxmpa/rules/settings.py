"""The part of ``Config`` that a rule reads."""

import dataclasses
from typing import Any, Literal

type Number = Any
"""A real number; an array of them for a batch; a traced scalar by the time a rule reads it."""

AUTO: Any = "auto"


def numeric(default: Number | None, optional: bool = False) -> Any:
    """A field that is traced, and so a leaf of the pytree. If ``optional``, it may be None."""
    return dataclasses.field(default=default, metadata={"numeric": True, "optional": optional})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of the update and the start. "auto" stands for the rule's own default.

    Attributes:
        learning_rate: η.
        alpha: the guard's threshold (§3.3); 0 turns it off.
        spread: the circumradius of the starting simplex.
        margin: a row counts as a mistake while its λ is below this. With ``start="prior"`` it is
            in units of the narrower class's spread, and with ``keep="best"`` it may narrow.
        saturation: the most that a mistake's |λ| counts for, or None.
        step_cap: the longest step, as a share of the moving point's height, or None.
        step_budget: the distance that a point may travel in an epoch on average, or None.
        shrinkage: the share of the covariance, from 0 to 1, that whitening gives to the identity.
            None chooses it from the data.
        n_points: the number of points of a curved boundary.
        frame: the coordinates of training: "raw", "scaled" or "whitened".
        start: the bisector of the class "means" or "medians", or "prior", which allows for
            classes of unequal size.
    """

    learning_rate: Number = numeric(AUTO)
    alpha: Number = numeric(1.0)
    spread: Number = numeric(2.0)
    margin: Number = numeric(AUTO)
    saturation: Number | None = numeric(AUTO, optional=True)
    step_cap: Number | None = numeric(0.25, optional=True)
    step_budget: Number | None = numeric(1.0, optional=True)
    shrinkage: Number | None = numeric(None, optional=True)

    n_points: int = 16
    frame: Literal["raw", "scaled", "whitened"] = "whitened"
    start: Literal["means", "medians", "prior"] = "prior"
