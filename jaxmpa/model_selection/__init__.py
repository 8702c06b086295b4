"""Cross-validation, permutation tests, and the pairs of classes behind one-vs-one."""

from jaxmpa.model_selection.permutations import PermutationTest
from jaxmpa.model_selection.validation import (
    cross_val_fit,
    cross_val_predict,
    cross_val_score,
    permutation_test_score,
)

__all__ = [
    "PermutationTest",
    "cross_val_fit",
    "cross_val_predict",
    "cross_val_score",
    "permutation_test_score",
]
