"""Cross-validation, permutation tests and sweeps. They only describe jobs and read results."""

from jaxmpa.model_selection.permutations import PermutationTest
from jaxmpa.model_selection.sweeps import Sweep, sweep
from jaxmpa.model_selection.validation import (
    cross_val_fit,
    cross_val_predict,
    cross_val_score,
    permutation_test_score,
)

__all__ = [
    "PermutationTest",
    "Sweep",
    "cross_val_fit",
    "cross_val_predict",
    "cross_val_score",
    "permutation_test_score",
    "sweep",
]
