"""The update rules, each written once, and all that a rule of your own needs."""

from typing import Any

from jaxmpa._prepare.frame import Frame
from jaxmpa._prepare.rows import Rows
from jaxmpa._prepare.start import Bisector
from jaxmpa.boundaries import Boundary, Hyperplane
from jaxmpa.geometry import Line, Plane, Simplex
from jaxmpa.rules.base import Epoch, Mistake, Outcome, Rule, Start
from jaxmpa.rules.classic import PerceptronRule
from jaxmpa.rules.paper import PaperRule, Points
from jaxmpa.rules.planes import PlaneRule
from jaxmpa.rules.settings import Settings
from jaxmpa.rules.shared import SharedRule

__all__ = [
    "Bisector",
    "Boundary",
    "Epoch",
    "Frame",
    "Hyperplane",
    "Line",
    "Mistake",
    "Outcome",
    "PaperRule",
    "PerceptronRule",
    "Plane",
    "PlaneRule",
    "Points",
    "Rows",
    "Rule",
    "Settings",
    "SharedRule",
    "Simplex",
    "Start",
]

RULES: dict[str, Rule[Any]] = {
    "paper": PaperRule(),
    "shared": SharedRule(),
    "perceptron": PerceptronRule(),
}
"""The names by which ``Config`` selects them."""
