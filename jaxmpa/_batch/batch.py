"""The one way from arrays on the host into a training program, and back."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmpa import _engines as engines
from jaxmpa._backend import calls, devices
from jaxmpa._batch import placement, planning
from jaxmpa._batch.planning import Options, Plan
from jaxmpa._data.dataset import broadcast_axes
from jaxmpa._data.padding import Shapes, padded
from jaxmpa._data.tables import Indices, pick
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.program import Chunk, solve_chunk
from jaxmpa._fit.schedule import open_ended, split_schedule
from jaxmpa.config import Config
from jaxmpa.result import Fit

_solve = calls.program(solve_chunk)


class Batch(NamedTuple):
    """The keys and the settings of problems that broadcast to ``shape``, and how to run them.

    ``numbers`` holds each problem's leaves of the config, which has this ``structure``, and its
    epochs. If ``movable``, the user has not asked for the ``devices``, and the CPU may be taken.
    If ``committed``, an argument is bound to the first of them.
    """

    seed: np.ndarray
    config: Config
    structure: Any
    numbers: np.ndarray
    factors: np.ndarray | None
    shape: tuple[int, ...]
    devices: list[Any]
    movable: bool
    committed: bool
    options: Options

    @staticmethod
    def of(
        problem: Problem, data: Any, options: Options, epochs: Any = None, **axes: tuple[int, ...]
    ) -> Batch:
        """A batch that runs where ``data`` lies. ``axes`` are those of arguments held elsewhere.

        ``epochs`` may give each problem its own number, in the shape of the numeric settings.
        """
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"unexpected keyword arguments: {sorted(unknown)}")
        for name in ("chunk_size", "memory_budget"):
            if (value := options.get(name)) is not None and not value >= 1:
                raise ValueError(f"{name} must be at least 1, not {value!r}")
        if calls.is_traced(leaves := jax.tree.leaves((data, problem))):
            raise ValueError("a batch runs outside jit and vmap; inside them, use jax.vmap(fit)")
        shape, found = broadcast_axes(problem.leading_axes() | axes), devices.devices_for(leaves)
        engines.check(options.get("engine", "auto"), found[0])
        movable = options.get("engine") != "fused" and devices.may_use_cpu(data, leaves)
        config, (n_epochs, factors) = split_schedule(problem.config)
        settings, structure = jax.tree.flatten(open_ended(config))
        settings.append(n_epochs if epochs is None else epochs)
        if any(type(value) is not float for value in settings):
            settings = np.stack(np.broadcast_arrays(*settings), -1)
        seed, numbers = np.asarray(problem.seed), np.asarray(settings, float)
        where = found, movable, devices.committed_device(leaves) is not None
        return Batch(seed, config, structure, numbers, factors, shape, *where, options)

    def shapes(self, n_fits: int, n_rows: int, n_features: int) -> Shapes:
        """How to pad such fits. A rule of the caller's own might notice columns of padding."""
        widen = self.config.is_built_in and self.config.boundary in ("hyperplane", "oriented")
        return Shapes(n_fits, n_rows, n_features, widen)

    def placed(self, size: int, shape: tuple[int, int], dtype: np.dtype[Any]) -> Batch:
        """This batch, with the devices settled for ``size`` fits."""
        auto = self.options.get("engine", "auto") == "auto"
        if not self.movable or (
            auto and placement.gpu_pays(size, open_ended(self.config), shape, dtype)
        ):
            return self
        return self._replace(devices=jax.local_devices(backend="cpu"), movable=False)

    def on_device(self, results: Any) -> Any:
        """A pytree of NumPy arrays as JAX arrays, on the first of the devices."""
        return devices.put(results, self.devices[0], self.committed)

    def plan(
        self, size: int, shape: tuple[int, int], dtype: np.dtype[Any], more_bytes: float = 0
    ) -> Plan:
        """How to run ``size`` fits of this shape, each of which also holds ``more_bytes``."""
        n_bytes = planning.fit_bytes(self.config, *shape, dtype) + more_bytes
        return planning.plan(size, shape, self.config, n_bytes, self.devices, self.options)

    @np.errstate(all="ignore")  # what overflows gets a status
    def solve(
        self, plan: Plan, device: Any, which: Indices, data: Problem, points: bool = True
    ) -> Fit:
        """Train the problems ``which`` on their ``data``, and give the fits as NumPy arrays.

        The arrays of ``data`` have the problems along their first axis, or 1 there if shared.
        The weights must be in the dtype of the computation.
        """
        count, dtype, (n, d) = len(which), data.sample_weight.dtype, plan.shape
        settings = pick(self.numbers, 1, self.shape, which)
        numbers, k = np.zeros((plan.capacity, settings.shape[1] + 2 + d), dtype), settings.shape[1]
        numbers[:count, :k] = settings
        numbers[:count, k], numbers[:count, k + 1] = data.imprecise, data.width
        if data.table_scale is not None:
            numbers[:count, k + 2 :][:, : data.table_scale.shape[1]] = data.table_scale

        def filled(array: Any, *shape: int, dtype: np.dtype[Any] = dtype) -> Any:
            once = len(array) == 1 and plan.platform != "cpu"  # a shared array travels once
            return padded(
                array, (1 if once else plan.capacity, *shape), dtype, 1 if once else count
            )

        seed = pick(self.seed, 1, self.shape, which)
        chunk = Chunk(
            np.asarray(count, np.int32),
            filled(seed, seed.shape[1], dtype=np.dtype(np.uint32)),
            filled(data.X, n, d),
            filled(data.y, n),
            filled(data.sample_weight, n),
            None if data.initial is None else filled(data.initial, *data.initial.shape[1:]),
            numbers,
            None if self.factors is None else self.factors.astype(dtype),
        )
        static = {"engine": self.options.get("engine", "auto"), "platform": plan.platform}
        with jax.default_device(device):
            fits = _solve(chunk, settings=self.structure, points=bool(points), **static)
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], fits)
