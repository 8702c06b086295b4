"""The way from the caller's arrays, and the caller's thread, into compiled code."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.core
import numpy as np

from jaxmpa._backend import xla
from jaxmpa._backend.devices import platform_of

F = TypeVar("F", bound=Callable[..., Any])

_SETTINGS: list[Any] = [s for s in vars(jax).values() if isinstance(s, type(jax.enable_x64))]


def is_traced(tree: Any) -> bool:
    """Whether any leaf of ``tree`` is being traced by a JAX transformation."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _safe(leaves: list[Any], traced: bool) -> list[Any]:
    """The arguments of a call in native byte order, which a compiled call would not check.

    XLA reads a NumPy array in place, and later. A traced call cannot wait for that, so it copies.
    """
    return [
        leaf.astype(leaf.dtype.newbyteorder("="))
        if isinstance(leaf, np.ndarray) and (traced or not leaf.dtype.isnative)
        else leaf
        for leaf in leaves
    ]


def _once_read(result: Any, leaves: list[Any]) -> Any:
    """``result``, once the caller is free to overwrite the NumPy arrays among ``leaves``."""
    if any(isinstance(leaf, np.ndarray) for leaf in leaves) and not is_traced(result):
        jax.tree.leaves(result)[0].block_until_ready()
    return result


def jit(function: F) -> F:
    """``jax.jit``, made safe for NumPy arguments."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        args, kwargs = structure.unflatten(_safe(leaves, is_traced(leaves)))
        return _once_read(jitted(*args, **kwargs), leaves)

    vars(call).update(lower=jitted.lower, trace=jitted.trace)
    return cast(F, call)


def program(function: Callable[..., Any], wait: bool = True) -> Callable[..., Any]:
    """:func:`jit` for our large programs. Keyword arguments are static.

    It uses our compiler options where it can. Python floats travel as one array, since each
    argument costs time. Without ``wait``, the caller must itself wait for the result.
    """

    def unpacked(layout: Any, numbers: Any, arrays: list[Any]) -> Any:
        structure, is_number, keywords = layout
        sources = iter(arrays), iter(() if numbers is None else numbers)
        return function(*structure.unflatten(next(sources[n]) for n in is_number), **dict(keywords))

    unpacked.__name__ = unpacked.__qualname__ = function.__name__
    plain = jax.jit(unpacked, static_argnums=0)
    for_cpu = functools.cache(lambda: xla.jit_for_cpu(unpacked, static_argnums=0))
    lock = threading.Lock()

    def call(*args: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        layout = structure, tuple(type(leaf) is float for leaf in leaves), tuple(keywords.items())
        numbers = [leaf for leaf in leaves if type(leaf) is float]
        traced = is_traced(leaves)
        arrays = _safe([leaf for leaf in leaves if type(leaf) is not float], traced)
        packed = layout, np.array(numbers) if numbers else None, arrays
        if traced:
            return plain(*packed)
        on_cpu = (keywords.get("platform") or platform_of(arrays)) == "cpu"
        with lock:  # or each thread of a first batch would make, and compile, its own
            jitted = for_cpu() if on_cpu else plain
        with jax.core.eval_context():  # concrete arguments can be run at once, even under a jit
            result = jitted(*packed)
        return _once_read(result, arrays) if wait else result

    return call


def with_these_settings(function: F) -> F:
    """``function``, to run on any thread under the JAX settings of this one."""
    values = [setting.value for setting in _SETTINGS]

    def call(*args: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
                if setting.value is not value:
                    stack.enter_context(setting(value))
            return function(*args)

    return cast(F, call)
