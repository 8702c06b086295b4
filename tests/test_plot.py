import matplotlib.pyplot as plt
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from matplotlib.contour import ContourSet

import jaxmpa
from jaxmpa import Config, plot

RECORDED = Config.paper(learning_rate=0.3, max_epochs=2, history="update")


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "config", [RECORDED, Config.perceptron(max_epochs=2), Config(boundary="oriented")]
)
def test_the_drawn_line_is_the_boundary(config):
    X, y = blobs(d=2)
    fit, ax = jaxmpa.fit(KEY, X, y, config), plt.figure().add_subplot()
    assert plot.boundary(fit, X, y, ax) is ax
    (line,) = (c for c in ax.collections if isinstance(c, ContourSet) and not c.filled)
    assert np.abs(jaxmpa.decision_function(fit, line.get_paths()[0].vertices)).max() < 1e-2
    assert_same(np.asarray(ax.collections[1].get_offsets()), X[y == 1])


def test_three_dimensions():
    X, y = blobs()
    fit = jaxmpa.fit(KEY, X, y, RECORDED)
    assert plot.paths(fit, plot.boundary(fit, X, y)).name == "3d"
    hexagon = plot._section(np.ones(3), 0.0, np.array([[-1.0] * 3, [1.0] * 3]))
    assert_same(np.linalg.norm(hexagon - np.roll(hexagon, 1, 0), axis=1), np.full(6, np.sqrt(2)))


def test_paths_update_and_animation(tmp_path):
    X, y = blobs(d=2)
    fit = jaxmpa.fit(KEY, X, y, RECORDED)
    assert_same(np.stack([line.get_xydata()[-1] for line in plot.paths(fit).lines]), fit.points)
    u, w, v, t = (np.subtract(a.xy, a.xyann) for a in plot.update(fit, X, 2).texts if a.arrow_patch)
    assert_same(v, w - u)
    assert_same(t, (fit.history.points[2] - fit.history.points[1]).sum(0))
    plot.animate(fit, X, y, frames=3).save(tmp_path / "a.gif", writer="pillow", dpi=30)
    assert plt.gca().get_title().startswith(f"update {fit.n_updates}:")


def test_the_learning_curve_is_the_median():
    fits = jaxmpa.fit_batch(keys(5), *blobs(), RECORDED.replace(history="epoch"))
    assert_same(plot.learning_curve(fits).lines[0].get_ydata(), np.median(fits.history.errors, 0))


def test_the_learning_curve_of_test_data():
    fits = jaxmpa.fit_batch(keys(5), *blobs(), RECORDED.replace(history="epoch"))
    X, y = blobs(200, seed=1, batch=(5,))
    expected = [1 - np.median(jaxmpa.accuracy(fits.at(t), X, y)) for t in range(3)]
    (line,) = plot.learning_curve(fits, X_test=X, y_test=y).lines
    assert_same(line.get_ydata(), np.array(expected))


def test_a_batch_is_a_band_of_its_boundaries():
    X, y = blobs(d=2)
    fits = jaxmpa.fit_batch(keys(6).reshape(2, 3), X, y, RECORDED)
    drawn = [c for c in plot.boundary(fits, X, y).collections if isinstance(c, ContourSet)]
    assert [c.filled for c in drawn] == [False] * 6 + [True]
    for line, index in zip(drawn, np.ndindex(2, 3), strict=False):
        scores = jaxmpa.decision_function(fits[index], line.get_paths()[0].vertices)
        assert np.abs(scores).max() < 1e-2


def test_refusals():
    X, y = blobs(d=4)
    fits = jaxmpa.fit_batch(keys(2), X, y)
    for call, cause in [
        (lambda: plot.paths(fits), "batch"),
        (lambda: plot.boundary(fits[0], X, y), "2 or 3 features"),
        (lambda: plot.learning_curve(fits), "no history"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_labels_that_do_not_match_the_fits_are_refused():
    X, y = blobs(d=2)
    fits = jaxmpa.fit_batch(keys(2), X, np.stack([y, 2 * y]), RECORDED)
    for call, cause in [
        (lambda: plot.boundary(fits, X, y), "different pairs"),
        (lambda: plot.boundary(fits[0], X, y + 5), "neither"),
        (lambda: plot.learning_curve(fits, X_test=X, y_test=y), "label unknown"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
