"""Derivatives for code whose fast form has none."""

from collections.abc import Callable
from typing import Any, cast

import jax
from jax.custom_derivatives import SymbolicZero


def differentiated_as[F: Callable[..., Any]](plain: F, fast: F) -> F:
    """``fast``, unless a derivative is taken: then ``plain``, which gives the same values."""

    def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        leaves, structure = jax.tree.flatten(primals)
        moving = {
            i: t for i, t in enumerate(jax.tree.leaves(tangents)) if type(t) is not SymbolicZero
        }

        def of_moving(values: dict[int, Any]) -> Any:
            return plain(*structure.unflatten(values.get(i, a) for i, a in enumerate(leaves)))

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    function = jax.custom_jvp(lambda *args: fast(*args))
    function.defjvp(jvp, symbolic_zeros=True)
    return cast(F, function)
