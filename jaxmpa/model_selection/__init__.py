"""Cross-validation and permutation tests."""

from jaxmpa.model_selection.validation import (
    PermutationTest,
    cross_val_score,
    permutation_test_score,
)

__all__ = ["PermutationTest", "cross_val_score", "permutation_test_score"]
