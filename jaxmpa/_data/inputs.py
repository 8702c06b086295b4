"""Data as callers have it, turned into arrays or refused with the cause."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmpa._backend.arrays import over_largest
from jaxmpa._data import padding

AnyArray = np.ndarray | jax.Array


def check_column_order(tables: Sequence[Any], name: str) -> None:
    """Refuse frames that hold a column of the same name at different positions."""
    places: dict[Any, int] = {}
    for table in tables:
        if isinstance(table, list | tuple) and table:  # a list of frames is checked when it is read
            table = table[0]
        own = {column: i for i, column in enumerate(getattr(table, "columns", ()))}
        if moved := [column for column, i in own.items() if places.setdefault(column, i) != i]:
            raise ValueError(f"the frames of {name} have the columns {moved} in different orders")


def as_array(value: Any, name: str) -> AnyArray:
    """``value`` as an array of real numbers or booleans. Missing values become NaN."""
    if hasattr(type(value), "todense"):  # NumPy would wrap it, and not convert it
        raise ValueError(f"{name} is sparse, and dense data is required; convert it first")
    source: Any = value
    if isinstance(value, jax.Array):
        array = value
    elif isinstance(value, np.ma.MaskedArray):
        array = np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else value.data
    elif isinstance(value, list | tuple) and value and hasattr(value[0], "columns"):
        check_column_order(value, name)
        return as_array([as_array(frame, name) for frame in value], name)
    else:
        try:
            array = np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            array = jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is not rectangular: {error}") from error
    if array.dtype == object:
        cells: Any = source.to_numpy(object, na_value=np.nan) if hasattr(value, "isna") else array
        if not any(isinstance(cell, str | bytes) for cell in cells.flat):
            try:
                array = cells.astype(float)
            except TypeError as error:
                raise ValueError(f"{name} must hold numbers: {error}") from error
    if array.dtype.kind in "OUST":
        advice = "MPAClassifier takes text labels" if name == "y" else "encode it as numbers"
        raise ValueError(f"{name} contains text (strings); {advice}")
    if array.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def as_seeds(keys: Any) -> AnyArray:
    """The words of typed or legacy PRNG keys: ``(..., words)``."""
    if isinstance(keys, list | tuple) and keys and isinstance(keys[0], jax.Array):
        keys = jnp.stack(keys)
    if isinstance(keys, jax.Array) and jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(keys)
    if isinstance(keys, AnyArray) and keys.dtype.name == "uint32" and keys.shape[-1:] == (2,):
        return keys.astype(np.uint32, copy=False)
    raise ValueError(f"key must come from jax.random.key or jax.random.split, not {keys!r:.60}")


def is_ragged(X: Any) -> bool:
    """Whether ``X`` is a list of tables with different numbers of rows."""
    tables = isinstance(X, list | tuple) and len(X) > 1 and np.ndim(X[0]) == 2
    return tables and len({len(table) for table in X}) > 1


def pad(parts: Sequence[Any], name: str, lengths: Sequence[int]) -> np.ndarray:
    """One array for a list of ``parts`` with the given numbers of rows, padded with zeros."""
    arrays = [np.asarray(as_array(part, name)) for part in parts]
    if len(arrays) != len(lengths):
        raise ValueError(f"X lists {len(lengths)} problems but {name} lists {len(arrays)}")
    check_column_order(parts, name)
    for i, (array, n) in enumerate(zip(arrays, lengths, strict=True)):
        if array.shape != (shape := (n, *arrays[0].shape[1:])):
            raise ValueError(f"{name}[{i}] must have shape {shape}, not {array.shape}")
    return padding.joined([array[None] for array in arrays], 0)


def as_data(X: Any, y: Any, weight: Any) -> tuple[AnyArray, AnyArray, AnyArray | None]:
    """``X (..., n, d)``, ``y (..., n)`` and the weights. Ragged lists are padded with weight 0."""
    if is_ragged(X):
        lengths = [len(table) for table in X]
        weight = [np.ones(n) for n in lengths] if weight is None else weight
        X, y = pad(X, "X", lengths), pad(y, "y", lengths)
        weight = pad(weight, "sample_weight", lengths)
    X, y = as_array(X, "X"), as_array(y, "y")
    weight = None if weight is None else as_array(weight, "sample_weight")
    if X.ndim < 2 or X.shape[-1] == 0:
        raise ValueError(f"X must have shape (..., rows, features), not {X.shape}")
    for name, array in (("y", y), ("sample_weight", weight)):
        if array is not None and array.shape[-1:] != X.shape[-2:-1]:
            raise ValueError(
                f"{name} needs one value for each row, but X has shape {X.shape} "
                f"and {name} has shape {array.shape}"
            )
    return X, y, weight


def check_size(n_rows: int, n_features: int) -> None:
    """Refuse a problem that is empty, or too large in both directions."""
    if n_rows == 0:
        raise ValueError(f"X has no rows: its shape is {(n_rows, n_features)}")
    if min(n_rows, n_features) > padding.MAX_DIMENSION:
        raise ValueError(
            f"X has {n_rows} rows and {n_features} features, but at most one of the two may "
            f"exceed {padding.MAX_DIMENSION}; reduce the features first, for example with PCA"
        )


def float_type(X: Any) -> np.dtype[Any]:
    """The dtype to compute in: float64 where JAX allows it, unless X is a narrower float."""
    narrow = X.dtype.kind in "fV" and X.dtype.itemsize <= 4  # bfloat16 is of kind "V"
    return np.dtype(np.float64 if jax.enable_x64.value and not narrow else np.float32)


@np.errstate(all="ignore")  # what overflows is refused later
def cast(X: AnyArray) -> AnyArray:
    """``X`` in its :func:`float_type`, copied at most once on its way to XLA."""
    return padding.padded(X, X.shape, float_type(X))


def narrow_weights(weight: AnyArray, dtype: np.dtype[Any]) -> AnyArray:
    """``weight`` in ``dtype``. Only its ratios count, so its own scale may lie out of range."""
    if isinstance(weight, np.ndarray) and weight.dtype.kind == "f":
        with np.errstate(all="ignore"):  # what is not finite gets a status
            return over_largest(weight.astype(float, copy=False)).astype(dtype)
    return weight.astype(dtype)


def narrowed_exactly(y: AnyArray) -> AnyArray | None:
    """``y`` in a dtype that JAX holds; or None if that would change a value."""
    exotic = y.dtype.kind == "V" or y.dtype.itemsize > 8  # such as bfloat16, which no file can hold
    dtype = np.float64 if exotic else y.dtype.newbyteorder("=")
    with np.errstate(all="ignore"):
        narrowed = y.astype(jax.dtypes.canonicalize_dtype(dtype), copy=False)
    exact = narrowed.itemsize >= y.itemsize or np.array_equal(narrowed, y, y.dtype.kind == "f")
    return narrowed if exact else None


def narrow_labels(y: AnyArray) -> AnyArray:
    """:func:`narrowed_exactly`, or an error."""
    if (narrowed := narrowed_exactly(y)) is None:
        raise ValueError("y holds labels that 32 bits cannot; recode them, or use MPAClassifier")
    return narrowed
