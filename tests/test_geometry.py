import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from jax.test_util import check_grads

import jaxmpa
from jaxmpa._backend import draws, linalg


@pytest.mark.parametrize("d", [1, 2, 3, 7])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-10)])
def test_the_three_pieces_match_the_paper(x64, rng, d, dtype, tolerance):
    fired = 0
    for _ in range(20):
        points = rng.normal(size=(d, d)).astype(dtype)
        (x, g) = rng.normal(size=(2, d)).astype(dtype)
        plane, (a, c) = jaxmpa.hyperplane(points), oracle.plane(points.astype(float))
        np.testing.assert_allclose(np.append(*plane), np.append(a, c), atol=tolerance)
        np.testing.assert_allclose(jaxmpa.displacement(plane, x[None]), a @ x + c, atol=tolerance)
        expected, guarded = oracle.move(points.astype(float), x, g, -0.3, 1.5)
        moved = jaxmpa.move_point(points, x, g, -0.3, 1.5)
        np.testing.assert_allclose(moved, expected, atol=tolerance)
        assert plane.normal.dtype == moved.dtype == dtype
        fired += guarded
    assert fired > 0 or d == 1


@pytest.mark.parametrize("d", [1, 3])
def test_plane_and_displacement_are_differentiable(x64, rng, d):
    def distances(points, X):
        return jaxmpa.displacement(jaxmpa.hyperplane(points), X)

    check_grads(distances, (rng.normal(size=(d, d)), rng.normal(size=(4, d))), order=1)


def test_points_that_span_no_plane_give_nan():
    assert np.isnan(jaxmpa.hyperplane([np.ones(2), np.ones(2)]).normal).all()


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match=r"\(2, 3\)"):
        jaxmpa.hyperplane(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"\(4, 3\)"):
        jaxmpa.displacement(jaxmpa.hyperplane(np.eye(2)), np.ones((4, 3)))
    with pytest.raises(ValueError, match=r"\(3,\)"):
        jaxmpa.move_point(np.eye(2), np.ones(3), np.ones(2), 0.1)


@pytest.mark.parametrize("d", [1, 5, 40, 130])
def test_roots_match_numpy(x64, rng, d):
    factors = rng.normal(size=(3, d, 2 * d))
    matrices = factors @ factors.mT
    lower = np.linalg.cholesky(matrices)

    def both(matrix):
        roots = linalg.roots(matrix)
        return roots.inverse, roots.upper

    spare = [(0, 0), (0, 0), (0, 3)]
    found = jax.jit(jax.vmap(both))(np.pad(matrices, spare))
    np.testing.assert_allclose(
        found, [np.pad(root, spare) for root in (np.linalg.inv(lower), lower.mT)], atol=1e-9
    )


def test_shuffles_are_permutations_that_mix_sorted_rows(rng):
    shuffle = jax.jit(draws.shuffled)
    for n in (1, 2, 3, 97, 1000):
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        order = np.asarray(shuffle(seed, np.arange(1000) % n, jnp.int32(n)))[:n]
        assert sorted(order) == list(range(n))
    assert np.abs((order < 500).reshape(10, 100).mean(1) - 0.5).max() < 0.2


def test_members_are_drawn_evenly_from_the_mask():
    mask = np.arange(12) % 3 == 1
    drawn = jax.jit(draws.members, static_argnums=(2, 3))(np.uint32([0, 1]), mask, 4000, 0)
    np.testing.assert_allclose(np.bincount(drawn, minlength=12) / 4000, mask / 4, atol=0.025)
