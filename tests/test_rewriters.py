"""One conformance test for every rewriter: on any idiom, JAX's own result or a clean refusal."""

import functools

import jax
import jax.numpy as jnp
import pytest
from common import assert_same
from idioms import KNOWN, OTHERS

from jaxmpa import geometry
from jaxmpa._backend import arrays, indexing, xla
from jaxmpa._engines.rewrite import axes, blocks, scalars, vectors

pytestmark = pytest.mark.optimised


def moves(A, v):
    """What the built-in rules do."""
    k = geometry.nearest(A, v)
    row, sums = indexing.take(A, k), arrays.dot(A, v)
    B = indexing.put(jnp.where(A > 0, A, sums[:, None] * row[None]), k, v / (1 + v @ v))
    return B, B.max(0), B.T @ sums, sums @ B, sums @ (A / sums[:, None])  # 0 / 0 in any padding


def far_indices(A, v):
    beyond = (20 * v[0]).astype(jnp.int32)
    return indexing.put(A, beyond, v), indexing.take(v, beyond), indexing.take(A, beyond)


def integers(A, v):
    marks, signs = (A > 0).astype(jnp.int32), (v > 0).astype(jnp.int32)
    return jax.lax.reduce_sum(signs, (0,)), jax.lax.reduce_sum(marks, (1,)), marks @ signs


def parts(A, v):
    both = jnp.stack([v[::-1], jnp.concatenate([v[1:], v[:1]])])
    return A @ both.T, v[1:].sum(), jnp.ones(2, v.dtype)


ANY_SHAPE = {
    "moves": moves,
    "far indices": far_indices,
    "integers": integers,
    "parts": parts,
    "extremes of NaN": lambda A, v: (jnp.argmin(jnp.sqrt(v)), jnp.argmax(jnp.sqrt(v))),
    "ties": lambda A, v: (jnp.argmin(jnp.sign(v).astype(jnp.int32)), jnp.argmax(jnp.sign(v))),
}


def by_entries(function, A, v):
    return scalars.join(scalars.call(function, *scalars.split((A, v))))


def by_blocks(function, A, v):
    return xla.one_kernel(functools.partial(blocks.call, function))(A, v)


def by_columns(function, A, v):
    def one(both):
        return vectors.join(vectors.call(function, *vectors.split(both)))

    found = jax.lax.map(xla.one_kernel(one), (jnp.moveaxis(A, -1, 0), v.T))
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), found)


def on_tiles(function, A, v):
    """Layouts do not change values, so the tile's arithmetic runs as ordinary JAX."""
    from jaxmpa._engines.gpu import tiles

    k, d, count = A.shape
    tile = tiles.Tile({"k": k, "j": d})
    lanes = jnp.arange(tile.problems) % count
    A = tile.pack(jnp.moveaxis(A, -1, 0)[lanes], axes.Spec((k, d), A.dtype, "kj"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles.plgpu, "layout_cast", lambda array, layout: array)
        patch.setattr(
            tiles.plgpu, "broadcasted_iota", lambda *a, layout: jax.lax.broadcasted_iota(*a)
        )
        found = tile.call(function, A, tile.pack(v.T[lanes], axes.Spec((d,), v.dtype, "j")))
    return tiles.map_tiled(lambda tiled: jnp.moveaxis(tile.unpack(tiled)[:count], 0, -1), found)


def conforms(rewriter, functions, shape, rng):
    """The names of the functions that the rewriter takes; on those it must equal ``vmap``."""
    A, v = jnp.asarray(rng.normal(size=(*shape, 9))), jnp.asarray(rng.normal(size=(shape[1], 9)))
    taken = {}
    for name, function in functions.items():
        try:
            jax.eval_shape(functools.partial(rewriter, function), A, v)
        except NotImplementedError:
            continue
        taken[name] = function

    def together(A, v):
        return {name: function(A, v) for name, function in taken.items()}

    found = jax.jit(functools.partial(rewriter, together))(A, v)
    expected = jax.jit(jax.vmap(together, -1, -1))(A, v)
    assert jax.tree.map(jnp.result_type, found) == jax.tree.map(jnp.result_type, expected)
    assert_same(found, expected, 1e-9)
    return set(taken)


@pytest.mark.parametrize(
    ("rewriter", "shape"),
    [
        *((by_entries, shape) for shape in [(1, 1), (3, 4)]),
        *((by_blocks, shape) for shape in [(1, 1), (3, 7), (30, 12)]),
        *((by_columns, shape) for shape in [(1, 1), (3, 7), (13, 13), (30, 26), (21, 80)]),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_what_rules_do_with_arrays_of_any_shape(x64, rng, rewriter, shape):
    assert conforms(rewriter, ANY_SHAPE, shape, rng) == set(ANY_SHAPE)


@pytest.mark.parametrize("rewriter", [by_entries, by_blocks, by_columns])
def test_the_cpu_forms_know_the_common_idioms(x64, rng, rewriter):
    assert conforms(rewriter, KNOWN, (5, 5), rng) == set(KNOWN)


@pytest.mark.parametrize("rewriter", [by_entries, by_blocks, by_columns])
def test_any_other_operation_is_left_to_jax_or_declined(x64, rng, rewriter):
    taken = conforms(rewriter, {**OTHERS, "moves": moves}, (5, 5), rng)
    assert "sort" not in taken if rewriter is by_entries else taken >= set(OTHERS)


def test_tiles_conform_where_they_do_not_decline(x64, rng):
    taken = conforms(on_tiles, ANY_SHAPE | KNOWN | OTHERS, (7, 7), rng)
    assert taken >= {"moves", "far indices", "integers", "extremes of NaN", "ties", "norms"}
    assert "sort" not in taken
