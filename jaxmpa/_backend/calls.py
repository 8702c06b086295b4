"""The way from the caller's arrays, and the caller's thread, into compiled code."""

import contextlib
import functools
import importlib
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, cast

import jax
import jax.core
import numpy as np
from jax.experimental import serialize_executable

from jaxmpa._backend import cache, compiler, devices, xla

PROGRAMS_KEPT = 20
"""The shapes and static settings for which each :func:`program` stays compiled: the latest used."""

_QUIET_SECONDS = 1.0
_SETTINGS: list[Any] = [s for s in vars(jax).values() if isinstance(s, type(jax.enable_x64))]


def is_traced(tree: Any) -> bool:
    """Whether any leaf of ``tree`` is being traced by a JAX transformation."""
    kinds = set(map(type, jax.tree.leaves(tree)))
    return any(issubclass(kind, jax.core.Tracer) for kind in kinds)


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
    first = jax.tree.leaves(result)[0]
    if any(isinstance(leaf, np.ndarray) for leaf in leaves) and not is_traced(first):
        first.block_until_ready()
    return result


def jit[F: Callable[..., Any]](function: F) -> F:
    """``jax.jit``, made safe for NumPy arguments."""
    jitted = jax.jit(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        args, kwargs = structure.unflatten(_safe(leaves, is_traced(leaves)))
        return _once_read(jitted(*args, **kwargs), leaves)

    vars(call).update(lower=jitted.lower, trace=jitted.trace)
    return cast(F, call)


def _is_ours(value: Any) -> bool:
    """Whether a static argument holds nothing of the caller's making, so its repr says all."""
    if isinstance(value, jax.tree_util.PyTreeDef):
        kind, data = value.node_data() or (tuple, None)
        known = kind.__module__.partition(".")[0] in ("builtins", "jaxmpa")
        return known and _is_ours([data, *value.children()])
    if isinstance(value, list | tuple):
        return all(map(_is_ours, value))
    return value is None or isinstance(value, str | int | np.integer)


@contextlib.contextmanager
def _announced() -> Iterator[None]:
    """On a terminal or in a notebook, say what a long wait is for."""
    message, terminal = "jaxmpa: compiling …", sys.stderr is not None and sys.stderr.isatty()
    say = functools.partial(print, file=sys.stderr, end="\r" if terminal else "\n", flush=True)
    timer, start = threading.Timer(_QUIET_SECONDS, say, [message]), time.monotonic()
    if terminal or "ipykernel" in sys.modules:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if terminal and time.monotonic() > start + _QUIET_SECONDS:
            say(" " * len(message))


def _dump(compiled: Any) -> bytes:
    return pickle.dumps(serialize_executable.serialize(compiled))


def _load(device: Any, content: bytes) -> Any:
    """Lowering would have set up the libraries that the program calls, so that is done here."""
    if b"lapack_" in content:
        importlib.import_module("jaxlib.lapack").prepare_lapack_call("potrf_ffi", np.float32)
    if b"mosaic_gpu" in content:
        importlib.import_module("jax.experimental.mosaic.gpu")
    code, inputs, outputs = pickle.loads(content)
    return serialize_executable.deserialize_and_load(code, inputs, outputs, device.client, [device])


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """:func:`jit` for our large programs, with our compiler options. Keywords are static.

    On concrete arrays of one device, a program for the built-in rules is kept on disk.
    """

    def bound(keywords: Any) -> Callable[..., Any]:
        # JAX keeps what it compiled for as long as this function lives, and no longer.
        return functools.wraps(function)(lambda *args: function(*args, **dict(keywords)))

    @functools.lru_cache(PROGRAMS_KEPT)
    def jitted(keywords: Any, *_: Any) -> Callable[..., Any]:
        return jax.jit(bound(keywords))

    @functools.lru_cache(PROGRAMS_KEPT)
    def slot(*_: Any) -> tuple[Any, list[Any]]:
        return threading.Lock(), []  # or each worker of a batch would compile its own

    def compiled(signature: Any, device: Any, args: Any) -> Any:
        def compile_(to_keep: bool) -> Any:
            whole = bound(signature[0])
            jit = xla.jit_for_cpu if device.platform == "cpu" else jax.jit
            if to_keep:  # a program from JAX's own cache is saved without its code, so miss that
                whole.__name__ += f"_{uuid.uuid4().hex}"
            return jit(whole).lower(*args).compile()

        with _announced():
            if not _is_ours(signature[:2]):
                return compile_(False)
            description = function.__module__, function.__name__, signature
            return cache.kept(
                description, device, compile_, _dump, functools.partial(_load, device)
            )

    def call(*args: Any, **keywords: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        static, traced = tuple(keywords.items()), is_traced(leaves)
        args = structure.unflatten(leaves := _safe(leaves, traced))
        if traced or jax.config.jax_disable_jit or devices.is_spread(leaves):  # type: ignore[attr-defined]
            return _once_read(jitted(static, structure, *map(np.shape, leaves))(*args), leaves)
        types = [
            (a.shape, a.dtype, getattr(a, "weak_type", False)) if hasattr(a, "shape") else type(a)
            for a in leaves
        ]
        options, device = tuple(compiler.OPTIONS.items()), devices.devices_for(leaves)[0]
        signature = static, structure, options, devices.committed_device(leaves), *types
        lock, held = slot(signature, device, *[setting.value for setting in _SETTINGS])
        with jax.core.eval_context():  # concrete arguments can be run at once, even under a jit
            with lock:
                if not held:
                    with jax.default_device(device):
                        held.append(compiled(signature, device, args))
            return _once_read(held[0](*args), leaves)

    return call


def with_these_settings[F: Callable[..., Any]](function: F) -> F:
    """``function``, to run on any thread under the JAX settings of this one."""
    values = [setting.value for setting in _SETTINGS]

    def call(*args: Any) -> Any:
        with contextlib.ExitStack() as stack:
            for setting, value in zip(_SETTINGS, values, strict=True):
                if setting.value is not value:
                    stack.enter_context(setting(value))
            return function(*args)

    return cast(F, call)
