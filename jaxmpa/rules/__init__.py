"""The update rules, each written once, and the names by which ``Config`` selects them."""

from typing import Any

from jaxmpa.rules.base import Rule
from jaxmpa.rules.classic import PerceptronRule
from jaxmpa.rules.paper import PaperRule
from jaxmpa.rules.shared import SharedRule

RULES: dict[str, Rule[Any]] = {
    "paper": PaperRule(),
    "shared": SharedRule(),
    "perceptron": PerceptronRule(),
}
