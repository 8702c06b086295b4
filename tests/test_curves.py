import curves as gallery
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.interpolate
from common import KEY, assert_same, blobs, keys
from sklearn.datasets import make_gaussian_quantiles

import jaxmpa
from jaxmpa import Config
from jaxmpa.curves import HeightCurve, HeightRule, Polynomial, Spline
from jaxmpa.curves.oriented import Facets, OrientedRule
from jaxmpa.rules.base import Epoch, Mistake

pytestmark = pytest.mark.thorough

BOUNDARIES = pytest.mark.parametrize("boundary", ["oriented", "spline", "polynomial"])
ORIENTED = Config(boundary="oriented")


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
        assert (scores.mean(1) >= [0.95, 0.98, 0.93, 0.96]).all()
        assert scores.min() > 0.8, "a start failed"


@pytest.mark.parametrize("d", [90, 1, 6])
def test_oriented_points_lie_on_the_boundary_in_any_dimension(d):
    X, y = blobs(80, d, batch=(4,))
    fits = jaxmpa.fit_batch(keys(4), X, y, Config(boundary="oriented", keep="last", max_epochs=5))
    assert fits.points.shape == (4, 16, d)
    assert np.abs(jaxmpa.decision_function(fits, fits.points)).max() < 1e-3


def random_facets(rng, count=7, d=5):
    normals = rng.normal(size=(count, d))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return Facets(
        *map(
            jnp.array, (rng.normal(size=(count, d)), normals, rng.uniform(0.5, 2, d), 1.0, 0.0, 0.0)
        )
    )


def test_the_oriented_score_is_the_documented_mean(x64, rng):
    model, x = random_facets(rng), rng.normal(size=5)
    offsets = np.asarray(x * model.stretch) - np.asarray(model.points)
    heights, distances = np.vecdot(offsets, model.normals), np.linalg.norm(offsets, axis=1)
    assert_same(OrientedRule().score(model, x), np.average(heights, weights=distances**-4), 1e-7)


@pytest.mark.parametrize("sign", [-1.0, 1.0])
def test_a_small_oriented_update_is_the_documented_one_and_helps_its_row(x64, rng, sign):
    rule = OrientedRule()
    for _ in range(20):
        model, x = random_facets(rng), rng.normal(size=5)
        moved = rule.update(model, Mistake(x, sign, 0.5, 0.01, None), ORIENTED)
        assert sign * (rule.score(moved, x) - rule.score(model, x)) > 0

        points, normals, stretch, *_ = map(np.asarray, model)
        shares = np.linalg.norm(x * stretch - points, axis=1) ** -4
        score = float(rule.score(model, x))
        for k, (p, n, w) in enumerate(zip(points, normals, shares / shares.sum(), strict=True)):
            a, D = sign * 0.01 * 0.5 * w, x * stretch - p
            turned = n + 2 * a * (D - (D @ n) * n) / np.sqrt(1 + D @ D)
            assert_same(
                moved.points[k], p + a * (6 * (D @ n - score) * D / (D @ D + 0.1) - n), 1e-8
            )
            assert_same(moved.normals[k], turned / np.linalg.norm(turned), 1e-8)


def test_weighing_the_features_moves_no_point_and_no_plane(x64, rng):
    before = random_facets(rng)
    after, _ = OrientedRule().begin_epoch(before, Epoch(100.0, 1.0, 5.0), ORIENTED)
    assert np.abs(after.stretch - before.stretch).max() > 0.1
    assert_same(after.points / after.stretch[None], before.points / before.stretch[None], 1e-9)
    ratios = np.asarray(
        after.normals * after.stretch[None] / (before.normals * before.stretch[None])
    )
    assert (ratios > 0).all()
    assert np.ptp(ratios, axis=1).max() < 1e-9


def test_a_shell_in_three_dimensions():
    drawn = [
        make_gaussian_quantiles(n_samples=2000, n_features=3, n_classes=2, random_state=seed)
        for seed in range(10)
    ]
    X, y = map(np.array, zip(*drawn, strict=True))
    fits = jaxmpa.fit_batch(keys(10), X[:, :1500], y[:, :1500], ORIENTED)
    assert jaxmpa.accuracy(fits, X[:, 1500:], y[:, 1500:]).mean() >= 0.93


def test_circles_among_eight_columns_of_noise(shapes, rng):
    X, y = np.dstack([shapes[0][1], rng.normal(size=(25, 1000, 8))]), shapes[1][1]
    fits = jaxmpa.fit_batch(keys(25), X[:, :750], y[:, :750], ORIENTED)
    assert jaxmpa.accuracy(fits, X[:, 750:], y[:, 750:]).mean() >= 0.97


@pytest.mark.parametrize(("n", "gap"), [(100, 1.0), (200, 1.5), (750, 1.0), (750, 3.0)])
def test_an_oriented_curve_does_not_learn_noise(n, gap):
    X, y = blobs(3000, 10, gap=gap, batch=(25,))
    weight = np.arange(750) < n
    config = ORIENTED.replace(learning_rate=np.array([[0.0], [ORIENTED.learning_rate]]))
    fits = jaxmpa.fit_batch(keys(25), X[:, :750], y[:, :750], config, sample_weight=weight)
    plane, curve = jaxmpa.accuracy(fits, X[:, 750:], y[:, 750:]).mean(1)
    assert curve > plane - 0.015


def test_absent_rows_and_constant_columns_change_no_oriented_fit(x64):
    config = ORIENTED.replace(keep="last", max_epochs=3)
    X, y = blobs(20, 24)  # wide as it is, and tall once it is padded
    padded, weight = np.pad(X, ((0, 20), (0, 3)), constant_values=7), np.arange(40) < 20
    plain = jaxmpa.fit(KEY, X, y, config)
    fit = jaxmpa.fit(KEY, padded, np.pad(y, (0, 20)), config, sample_weight=weight)
    assert plain.n_updates > 0
    assert_same(fit.points[:, :24], plain.points, 1e-6)


def test_gradients_through_oriented_training_are_finite(shapes):
    X, y = np.pad(shapes[0][0, 0, :12], ((0, 0), (0, 1))), shapes[1][0, 0, :12]

    def loss(X):
        state = jaxmpa.init(KEY, X, y, ORIENTED.replace(keep="last"))
        fit = jaxmpa.train_epoch(jaxmpa.train_epoch(state)).result()
        return jaxmpa.decision_function(fit, X).sum()

    gradient = np.asarray(jax.jit(jax.grad(loss))(X.astype(np.float32)))
    assert np.isfinite(gradient).all()
    assert gradient[:, :2].all()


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
