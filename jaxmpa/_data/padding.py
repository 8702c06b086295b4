"""Arrays padded to one of a few shapes, since every new shape is compiled anew.

Rows of padding have weight 0 and columns of padding are zero, so neither changes a fit.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

MAX_DIMENSION = 4096
"""Training holds square matrices whose side is the smaller of the rows and the features."""

MANY_FITS = 64
"""From these on, a job has a program of its own."""

_SMALL_JOB = 5_000_000  # padded numbers in all its tables
_COARSE_ROWS, _COARSE_COLUMNS = (336, 1296, 5136), (1, 2, 16, 32, 64, 128)


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """An empty array. A large one lies on a 64-byte boundary, so that XLA need not copy it."""
    if (size := math.prod(shape) * dtype.itemsize) < 1 << 18:
        return np.empty(shape, dtype)
    memory = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % 64)


def padded(array: Any, shape: tuple[int, ...], dtype: np.dtype[Any], count: int = 0) -> Any:
    """``array`` in this dtype, padded with zeros. Spare entries of the first axis are arbitrary.

    An array with a single entry fills the first ``count``.
    """
    if array.shape == shape and array.dtype == dtype:
        return array
    if not isinstance(array, np.ndarray):
        return jnp.pad(array.astype(dtype), [(0, n) for n in np.subtract(shape, array.shape)])
    result = aligned(shape, dtype)
    own = (slice(max(count, len(array))), *map(slice, array.shape[1:]))
    if array.shape[2:] != shape[2:]:  # clearing all is faster than clearing the ends of rows
        result[own[0]] = 0
    elif array.shape[1:] != shape[1:]:
        result[own[0], array.shape[1] :] = 0
    result[own] = array
    return result


def joined(arrays: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """``arrays`` joined along their first axis, and padded with ``fill`` along the others."""
    if len(arrays) == 1:
        return arrays[0]
    shape = sum(map(len, arrays)), *np.max([array.shape[1:] for array in arrays], axis=0)
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or {arrays[0].dtype})
    result, stop = np.full(shape, fill, dtype), 0
    for array in arrays:
        start, stop = stop, stop + len(array)
        result[start:stop, *map(slice, array.shape[1:])] = array
    return result


def rounded_up(n: int) -> int:
    """The next of eight sizes to each doubling, in whole multiples of 8.

    Large sizes avoid round numbers, whose rows would compete for the same places in a cache.
    """
    step, spare = 1 << max(n.bit_length() - 4, 3), 16 * (n > 512)
    return -(-(n - spare) // step) * step + spare


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _coarse(n: int, d: int) -> tuple[int, int] | None:
    """One of a dozen shapes for a small table."""
    if max(n, d) > _COARSE_ROWS[-1] or min(n, d) > _COARSE_COLUMNS[-1]:
        return None
    if n < d:
        return (rows := _power_of_two(max(n, 16))), max(_power_of_two(d), 4 * rows)
    return min(k for k in _COARSE_ROWS if k >= n), min(k for k in _COARSE_COLUMNS if k >= d)


def _step(size: int, usual: int) -> int:
    """``usual``, divided by 4 or multiplied by 5/4 as often as ``size`` allows or needs."""
    while usual < size:
        usual += -(-usual // 4)
    while usual >= 4 * max(size, 4):  # the smallest sizes are not worth programs of their own
        usual //= 4
    return usual


class Shapes(NamedTuple):
    """The shapes to which a job pads its fits, the largest of which has these rows and features.

    A small job gets a coarse shape, which many others share: a wasted millisecond is cheaper than
    a compilation. A large job gets tight ones. Columns are padded only if ``widen``.
    """

    n_fits: int
    n_rows: int
    n_features: int
    widen: bool

    @property
    def coarse(self) -> bool:
        """Whether the job is small."""
        shape = _coarse(self.n_rows, self.n_features) if self.n_fits < MANY_FITS else None
        return shape is not None and self.n_fits * math.prod(shape) <= _SMALL_JOB

    @functools.lru_cache(maxsize=1024)  # noqa: B019
    def of(self, n: int, d: int) -> tuple[int, int]:
        """The shape for a fit to n rows of d features.

        A table with more columns than rows is trained in the span of its rows. So a wide one
        stays wide, and a tall one tall.
        """
        if self.coarse:
            rows, columns = max(n, self.n_rows), self.n_features if self.widen else d
            inner = (min(rows, columns - 1), columns) if n < d else (rows, min(columns, rows))
            rows, columns = _coarse(*inner) or inner
        else:
            rows, columns = _step(n, rounded_up(self.n_rows)), _step(d, self.n_features)
            if d > 2 and self.n_fits < MANY_FITS and rows * columns < _SMALL_JOB:
                columns = rounded_up(columns)
        columns = columns if self.widen else d
        if n < d:
            return min(rows, columns - 1, MAX_DIMENSION), columns
        return rows, min(columns, rows, MAX_DIMENSION)
