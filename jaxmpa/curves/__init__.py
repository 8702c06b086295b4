"""Curved boundaries (§3.6), and the names by which ``Config`` selects them."""

from typing import Any

from jaxmpa.rules.base import Rule

CURVES: dict[str, Rule[Any]] = {}
