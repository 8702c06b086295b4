import curves as gallery
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.interpolate
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config
from jaxmpa.curves import HeightCurve, HeightRule, Polynomial, Spline

BOUNDARIES = pytest.mark.parametrize("boundary", ["polynomial", "spline", "oriented"])


@pytest.fixture(scope="module")
def shapes():
    """Moons, circles, sine and XOR along the first axis, and 25 draws along the second."""
    drawn = [list(gallery.shapes(seed).values()) for seed in range(25)]
    return tuple(
        np.array([[pair[i] for pair in row] for row in drawn]).swapaxes(0, 1) for i in (0, 1)
    )


@pytest.mark.parametrize("count", [2, 5, 16])
def test_interpolation_matches_scipy(x64, rng, count):
    heights = rng.normal(size=count)
    for curve, oracle in (
        (Polynomial, scipy.interpolate.BarycentricInterpolator),
        (Spline, lambda x, y: scipy.interpolate.CubicSpline(x, y, bc_type="natural")),
    ):
        places = np.append(rng.uniform(-1, 1, 50), curve.nodes(count))
        ours = jax.jit(jax.vmap(curve.interpolate, (None, 0)))(heights, places)
        np.testing.assert_allclose(ours, oracle(curve.nodes(count), heights)(places), atol=1e-9)


@BOUNDARIES
def test_accuracy_and_that_each_point_lies_on_its_boundary(shapes, boundary):
    X, y = shapes[0] * [3, 0.1] + [10, -1], shapes[1]
    fits = jaxmpa.fit_batch(keys(25), X[:, :, :750], y[:, :, :750], Config(boundary=boundary))
    scores = np.asarray(jaxmpa.accuracy(fits, X[:, :, 750:], y[:, :, 750:]))
    assert np.abs(jaxmpa.decision_function(fits, fits.points)).max() < 5e-3
    assert scores[0].mean() >= 0.94
    if boundary == "oriented":
        assert (scores.mean(1) >= [0.95, 0.975, 0.9, 0.95]).all()
        assert scores.min() > 0.85, "a start failed"


@pytest.mark.parametrize("d", [1, 6, 90])
def test_oriented_points_lie_on_the_boundary_in_any_dimension(d):
    X, y = blobs(80, d, batch=(4,))
    fits = jaxmpa.fit_batch(keys(4), X, y, Config(boundary="oriented", keep="last", max_epochs=5))
    assert fits.points.shape == (4, 16, d)
    assert np.abs(jaxmpa.decision_function(fits, fits.points)).max() < 1e-3


@BOUNDARIES
def test_a_curve_that_earns_nothing_stays_the_plane(boundary):
    X, y = blobs(200, 2, gap=1.0, batch=(20,))
    curved = jaxmpa.fit_batch(keys(20), X, y, Config(boundary=boundary))
    flat = jaxmpa.fit_batch(keys(20), X, y, Config(max_epochs=0))
    assert (np.asarray(curved.n_updates) > 0).all()
    assert (jaxmpa.predict(curved, X) == jaxmpa.predict(flat, X)).all(1).mean() >= 0.8


def test_classes_whose_means_coincide_exactly(shapes):
    X, y = shapes[0][1, 0, :300], shapes[1][1, 0, :300]
    fit = jaxmpa.fit(KEY, np.vstack([X, -X]), np.tile(y, 2), Config(boundary="oriented"))
    assert jaxmpa.accuracy(fit, shapes[0][1, 1], shapes[1][1, 1]) > 0.95


@pytest.mark.parametrize("boundary", ["polynomial", "spline"])
def test_two_dimensional_boundaries_refuse_other_data(boundary):
    with pytest.raises(ValueError, match=r"needs 2 features, but X has 3"):
        jaxmpa.CurvedMPAClassifier(boundary=boundary).fit(*blobs())


def test_boundaries_with_the_same_fields_never_share_a_program():
    assert jax.tree.structure(Polynomial(*range(5))) != jax.tree.structure(Spline(*range(5)))


def test_a_new_method_of_inference_works_everywhere(shapes, tmp_path):
    class Polyline(HeightCurve, kind="test polyline"):
        @classmethod
        def interpolate(cls, heights, place):
            return jnp.interp(place, jnp.linspace(-1, 1, len(heights)), heights)

    X, y = shapes[0][0, 0], shapes[1][0, 0]
    config = Config(boundary=HeightRule(Polyline), history="epoch")
    fit = jaxmpa.fit(KEY, X, y, config)
    jaxmpa.save(tmp_path / "fit.npz", fit)
    assert_same(jaxmpa.load(tmp_path / "fit.npz"), fit, 0)
    assert jaxmpa.accuracy(fit.at(0), X, y) < 0.9 < jaxmpa.cross_val_score(KEY, X, y, config).mean()
