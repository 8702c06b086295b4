"""scikit-learn estimators: thin wrappers that add label encoding and one-vs-one."""

from jaxmpa import _migration
from jaxmpa.estimators.curved import CurvedMPAClassifier
from jaxmpa.estimators.linear import MPAClassifier
from jaxmpa.estimators.tuned.classifier import MPAClassifierCV

__all__ = ["CurvedMPAClassifier", "MPAClassifier", "MPAClassifierCV"]

# Pickles then name jaxmpa.MPAClassifier, wherever its file may move.
CurvedMPAClassifier.__module__ = MPAClassifier.__module__ = MPAClassifierCV.__module__ = "jaxmpa"
_points = _retrained_points = _migration.Record  # names in the pickles of 0.2
