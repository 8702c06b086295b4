"""The one walk over a traced function, with which engines rewrite a rule into another form."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Literal

from jaxmpa._backend.primitives import CALLS


def bind(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The results of one primitive, as JAX has it."""
    results = eqn.primitive.bind(*operands, **eqn.primitive.get_bind_params(eqn.params))
    return results if eqn.primitive.multiple_results else [results]


def has_one_dtype(eqn: JaxprEqn) -> bool:
    """Whether the operands and the results all have the same dtype."""
    return len({getattr(v.aval, "dtype", None) for v in (*eqn.invars, *eqn.outvars)}) == 1


def paired(eqn: JaxprEqn, operands: Sequence[Any]) -> list[Any] | None:
    """For a plain product of arrays, its factors as ``(k, m, 1, ...)`` and ``(k, 1, n, ...)``.

    The product is then a sum along the first axis. Axes past the traced ones stay at the end.
    """
    (left, right), (batched, _) = eqn.params["dimension_numbers"]
    if len(left) != 1 or batched or not has_one_dtype(eqn):
        return None
    factors = []
    for x, v, (axis,), form in zip(
        operands, eqn.invars, (left, right), ((-1, 1), (1, -1)), strict=True
    ):
        x = x.transpose(axis, *(i for i in range(x.ndim) if i != axis))
        factors.append(x.reshape(len(x), *form, *x.shape[v.aval.ndim :]))  # type: ignore[attr-defined]
    return factors


def walk[V](
    jaxpr: Any,
    inputs: Sequence[V],
    apply: Callable[[JaxprEqn, list[V]], Sequence[V]],
    constant: Callable[[Any, Any], V],
) -> list[V]:
    """Evaluate a jaxpr on values of an engine's own kind, with its calls inlined.

    ``apply(equation, operands)`` gives the results of one primitive, and ``constant(value, type)``
    turns a literal or a captured array into such a value.
    """
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, captured in zip(jaxpr.constvars, jaxpr.consts, strict=True):
        values[variable] = constant(captured, variable.aval)

    def value(v: Any) -> V:
        return constant(v.val, v.aval) if isinstance(v, Literal) else values[v]

    for eqn in jaxpr.eqns:
        operands = [value(v) for v in eqn.invars]
        if parameter := CALLS.get(eqn.primitive.name):
            results = walk(eqn.params[parameter], operands, apply, constant)
        else:
            results = apply(eqn, operands)
        values.update(zip(eqn.outvars, results, strict=True))
    return [value(v) for v in jaxpr.outvars]
