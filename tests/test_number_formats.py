"""How numbers are rounded, ordered and held in memory never changes a result in silence."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from common import KEY, Batched, Functional, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config, MPAClassifier
from jaxmpa._data.padding import aligned
from jaxmpa._fit.schedule import split_schedule

X, Y = blobs(400, 4, gap=3.0)
INTERFACES = pytest.mark.parametrize("make", [Functional, Batched, MPAClassifier])


def with_column(column, dtype=float):
    return np.column_stack([column, X[:, 1:]]).astype(dtype)


def shares(rng, dtype):
    parts = rng.random((400, 12)).astype(dtype)
    return (parts / parts.sum(1, keepdims=True)).sum(1)


ROUND_OFF = {
    "by class": lambda rng: with_column(np.where(Y, 0.3, 0.1 + 0.2)),
    "rare": lambda rng: with_column(np.where(np.arange(400) == 77, 0.3, 0.1 + 0.2)),
    "large": lambda rng: with_column(-1e7 * np.where(Y, 0.3, 0.1 + 0.2)),
    "shares": lambda rng: with_column(shares(rng, float)),
    "float32 shares": lambda rng: with_column(shares(rng, np.float32), np.float32),
    "float32 shares, widened": lambda rng: with_column(shares(rng, np.float32)),
    "across a float32 tie": lambda rng: with_column(1 + 2.0**-24 + 2.0**-52 * (Y - 0.5) * 2),
}


@INTERFACES
@pytest.mark.parametrize("table", ROUND_OFF.values(), ids=ROUND_OFF)
def test_a_column_of_round_off_gets_no_weight(make, rng, table):
    rows = table(rng)
    assert np.ptp(rows[:, 0]) > 0
    model = make().fit(rows, Y)
    assert model.coef_[0, 0] == 0
    assert_same(model.coef_, make().fit(with_column(np.ones(400), rows.dtype), Y).coef_, 1e-5)


@pytest.mark.parametrize("make", [Functional, MPAClassifier])
def test_round_off_in_64_bit_mode(x64, rng, make):
    assert make().fit(ROUND_OFF["shares"](rng), Y).coef_[0, 0] == 0


@INTERFACES
@pytest.mark.parametrize("zeros", [np.s_[:4], np.s_[:9], np.s_[-5:], np.s_[::50]])
@pytest.mark.parametrize("offset", [1e9, 3e7])
def test_timestamps_are_not_judged_by_a_few_rows(make, rng, zeros, offset):
    rows = rng.normal(size=(400, 4))
    rows[:, 0] += offset + 3 * Y
    clean = rows.copy()
    rows[zeros, 0] = 0
    if make is MPAClassifier:
        assert make().fit(rows, Y).score(clean, Y) > 0.9
    else:
        with pytest.raises(ValueError, match="float32"):
            make().fit(rows, Y)


@INTERFACES
def test_large_whole_numbers_are_never_taken_for_round_off(make):
    rows = with_column(1e7 + Y)
    if make is MPAClassifier:
        assert make().fit(rows, Y).score(rows, Y) == 1
    else:
        with pytest.raises(ValueError, match="float32"):
            make().fit(rows, Y)


def swapped(array):
    return np.asarray(array).astype(np.asarray(array).dtype.newbyteorder())


def test_the_byte_order_of_any_argument(rng):
    rows, y, weight = X.astype("f4"), Y.astype("i4"), rng.uniform(1, 2, 400).astype("f4")
    points, rate = rng.normal(size=(4, 4)).astype("f4"), np.float32([0.1, 0.2])

    def everything(form):
        data, key = (form(rows), form(y)), form(jax.random.PRNGKey(3))
        given = {"sample_weight": form(weight), "initial_points": form(points)}
        fit = jaxmpa.fit(key, *data, **given)
        plane = jax.tree.map(form, jaxmpa.hyperplane(form(points)))
        return (
            fit,
            jaxmpa.fit_batch(key, *data, Config(learning_rate=form(rate)), **given),
            jaxmpa.predict(jax.tree.map(form, fit), data[0]),
            jaxmpa.accuracy(fit, *data, sample_weight=form(weight)),
            jaxmpa.displacement(plane, data[0]),
            jaxmpa.move_point(form(points), *data[0][:2], form(rate[0])),
            MPAClassifier().fit(*data, form(weight)).predict(data[0]),
        )

    assert_same(everything(np.asarray), everything(swapped), 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, X, y: jaxmpa.decision_function(fit, X),
        lambda fit, X, y: jaxmpa.accuracy(fit, X, y),
        lambda fit, X, y: jaxmpa.displacement(fit.plane, X),
        lambda fit, X, y: jax.vmap(lambda one: jaxmpa.accuracy(one, X, y))(fit[None]),
    ],
)
def test_the_caller_may_overwrite_its_array_at_once(call):
    fit, (many, y) = jaxmpa.fit(KEY, X, Y), blobs(300_000, 4, gap=3.0)
    expected, rows = np.array(call(fit, many, y)), aligned(many.shape, np.dtype("f4"))
    for _ in range(5):
        rows[:] = many
        result = call(fit, rows, y)
        rows[-1000:] = np.nan
        assert_same(result, expected)


@pytest.mark.parametrize(
    "schedule",
    [
        optax.cosine_onecycle_schedule(8, 1.0),
        optax.piecewise_interpolate_schedule("linear", 1.0, {3: 0.5, 6: 0.1}),
        lambda step: 1.0 if step < 2 else 0.5,
    ],
)
@pytest.mark.parametrize("epochs", [2, 3, 8])
def test_a_schedule_is_asked_for_one_step_at_a_time(schedule, epochs):
    with jax.numpy_dtype_promotion("standard"):
        expected = np.array([schedule(step) for step in range(epochs)])
    found = split_schedule(Config(schedule=schedule, max_epochs=epochs))[1]
    assert_same(found.factors[:epochs], expected, 1e-6)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float8_e4m3fn, np.float16])
def test_narrow_float_labels_survive_a_file(tmp_path, dtype):
    fits = jaxmpa.fit_batch(keys(1), X, jnp.asarray(2 * Y + 1, dtype))
    jaxmpa.save(tmp_path / "fit.npz", fits)
    loaded = jaxmpa.load(tmp_path / "fit.npz")
    assert loaded.classes.tolist() == [[1, 3]]
    assert jaxmpa.accuracy(loaded, X, (2 * Y + 1).astype(dtype)) > 0.9
