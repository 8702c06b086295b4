"""Curved boundaries (§3.6), and the names by which ``Config`` selects them."""

from typing import Any

from jaxmpa.boundaries import Boundary
from jaxmpa.curves.base import CurveRule
from jaxmpa.curves.heights import HeightCurve, HeightRule
from jaxmpa.curves.oriented import OrientedRule
from jaxmpa.curves.polynomial import Polynomial
from jaxmpa.curves.spline import Spline
from jaxmpa.rules.base import Rule

__all__ = ["CURVES", "Boundary", "CurveRule", "HeightCurve", "HeightRule", "Polynomial", "Spline"]

CURVES: dict[str, Rule[Any]] = {
    "polynomial": HeightRule(Polynomial),
    "spline": HeightRule(Spline),
    "oriented": OrientedRule(),
}
