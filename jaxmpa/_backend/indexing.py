"""Reading and replacing one row of an array, in the form that loops run best."""

from jax import Array, lax


def take(rows: Array, k: Array) -> Array:
    """``rows[k]``, without the wrap-around of negative indices that slows a loop."""
    return lax.dynamic_index_in_dim(rows, k, keepdims=False, allow_negative_indices=False)


def put(rows: Array, k: Array, row: Array) -> Array:
    """``rows`` with row ``k`` replaced."""
    return lax.dynamic_update_index_in_dim(rows, row, k, 0, allow_negative_indices=False)
