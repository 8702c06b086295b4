"""The small check that a GPU kernel must pass on a device before "auto" takes it there.

A kernel is compiled anew for each rule, width, GPU and version of JAX, and few of those
combinations can have been tested. So it first trains some made-up problems beside "lanes".
"""

import functools
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxmpa._backend import devices
from jaxmpa._backend.calls import with_these_settings
from jaxmpa._engines import lanes
from jaxmpa._engines.epoch import Progress, Task, begin
from jaxmpa._engines.gpu import fused
from jaxmpa._prepare.rows import Row
from jaxmpa.config import altered

_PROBLEMS = 130  # more than any block holds
_ROWS, _SLOTS, _EPOCHS = 12, 64, 2
_TOLERANCE = 1e-3
_AGREEING = 0.9  # of the problems: a near tie may send a few their own way


def _shrunk(tasks: Task, model: Any) -> tuple[Task, Any]:
    """The shapes of the made-up problems, which depend on neither the batch nor its rows."""

    def cut(tree: Any, *lead: int) -> Any:
        return jax.tree.map(
            lambda a: jax.ShapeDtypeStruct((*lead, *a.shape[len(lead) :]), a.dtype), tree
        )

    # With weights and a schedule, so that one check serves fits with and without them.
    return cut(tasks, _PROBLEMS)._replace(
        rows=cut(tasks.rows._replace(weight=tasks.rows.sign), _PROBLEMS, _ROWS),
        pool=cut(tasks.pool, _PROBLEMS, _SLOTS),
        schedule=cut(tasks.rows.sign, _PROBLEMS, _EPOCHS),
        config=altered(cut(tasks.config, _PROBLEMS), max_epochs=_EPOCHS),
    ), cut(model, _PROBLEMS)


def _made_up(tasks: Task, model: Any) -> tuple[Task, Any]:
    """Numbers for these shapes. Two engines should agree on any model, meaningful or not."""
    rng = np.random.default_rng(0)

    def positive(like: Any) -> np.ndarray:
        size = math.prod(like.shape[1:][-1:])
        return (rng.uniform(0.1, 0.6, like.shape) / math.sqrt(size)).astype(like.dtype)

    def normal(like: Any) -> np.ndarray:
        return rng.normal(size=like.shape).astype(like.dtype)

    tasks, model = jax.tree.map(positive, (tasks, model))
    x, sign, weight = jax.tree.map(normal, tasks.rows)
    rows = Row(x, np.sign(sign), np.maximum(weight + 1, 0))
    return tasks._replace(
        rows=rows,
        pool=jax.tree.map(normal, tasks.pool),
        n_rows=np.full_like(tasks.n_rows, _ROWS),
        max_epochs=np.full_like(tasks.max_epochs, _EPOCHS),
    ), model


def _begun(tasks: Task, model: Any) -> Progress:
    """The progress before training, with every problem running, however good its start."""
    now, zeros = jax.vmap(begin)(model, tasks, tasks.max_epochs > 0), 0 * tasks.max_epochs
    return now._replace(n_epochs=zeros, running=zeros + 1)


def _fault(device: Any, tasks: Task, model: Any) -> str | None:
    """How the kernel differs from "lanes" on ``device``, if it does."""

    @jax.jit
    def by_both(tasks: Task, model: Any) -> tuple[Progress, Progress]:
        now = _begun(tasks, model)
        return fused.train(tasks, now), lanes.train(tasks, now, "gpu")

    with jax.default_device(device):
        found, expected = jax.device_get(by_both(*_made_up(tasks, model)))
    agree = np.ones(_PROBLEMS, bool)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        agree &= np.isclose(a, b, _TOLERANCE, _TOLERANCE).reshape(_PROBLEMS, -1).all(1)
    if not expected.n_updates[agree].any() or agree.mean() < _AGREEING:
        return f"{agree.sum()} of {_PROBLEMS} results agreed, in {expected.n_updates.sum()} updates"
    return None


@functools.cache
def _passes(device: Any, structure: Any, shapes: tuple[Any, ...]) -> bool:
    tasks, model = structure.unflatten(shapes)
    try:
        fused.kernel_for(tasks, jax.eval_shape(_begun, tasks, model))
    except NotImplementedError:
        return False
    try:
        fault = _fault(device, tasks, model)
    except Exception as error:  # tracing, compiling and launching each raise kinds of their own
        fault = f"{type(error).__name__}: {error!s:.300}"
    if fault:
        warnings.warn(
            f"the GPU kernel for this rule with {tasks.rows.x.shape[-1]} features failed its check "
            f"on {device.device_kind}, so a slower engine is used ({fault})",
            RuntimeWarning,
            stacklevel=1,
        )
    return fault is None


def passes(tasks: Task, now: Progress) -> bool:
    """Whether there is a kernel for these shapes, which works on each kind of local GPU."""
    kinds = {device.device_kind: device for device in reversed(devices.accelerators())}
    if not (kinds and all(map(fused.runs_on, kinds.values())) and fused.has_room(tasks)):
        return False
    shapes, structure = jax.tree.flatten(_shrunk(tasks, now.model))
    check = with_these_settings(lambda device: _passes(device, structure, tuple(shapes)))
    with ThreadPoolExecutor(1) as thread:  # which is outside the caller's trace and mesh
        return all(thread.map(check, kinds.values()))
