"""Every way of driving a rule gives the same fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config
from jaxmpa._backend import arrays, draws, xla
from jaxmpa._engines import lanes

pytestmark = [pytest.mark.optimised, pytest.mark.thorough]

CASES = {
    "paper": (2, Config.paper(learning_rate=0.05, max_epochs=15)),
    "default": (3, Config()),
    "default, arrays in lanes": (8, Config(max_epochs=4)),
    "shared": (4, Config(rule="shared")),
    "perceptron": (2, Config.perceptron(max_epochs=9)),
    "oriented": (2, Config(boundary="oriented", n_points=5, max_epochs=4, keep="last")),
    "spline": (2, Config(boundary="spline", max_epochs=4)),
}


def by_seek(case, rng):
    """Some problems, their config, and their fits."""
    d, config = CASES[case]
    X, y = blobs(40, d, gap=2.0, batch=(200,))
    weight = rng.choice([0, 1, 2.5], size=y.shape, p=[0.1, 0.6, 0.3])
    fits = jaxmpa.fit_batch(keys(200), X, y, config, sample_weight=weight, engine="seek")
    assert (np.asarray(fits.n_updates) > 0).sum() > lanes.CPU_LANES
    return (keys(200), X, y, weight), config, fits


@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree(x64, rng, case):
    (*data, weight), config, expected = by_seek(case, rng)
    given = {"sample_weight": weight, "engine": "lanes", "chunk_size": 200}
    assert_same(jaxmpa.fit_batch(*data, config, **given), expected, 1e-8)


@pytest.mark.parametrize("case", CASES)
def test_one_fit_and_its_vmap_agree_with_a_batch(x64, rng, case):
    problems, config, expected = by_seek(case, rng)

    def one(key, X, y, weight):
        return jaxmpa.fit(key, X, y, config, sample_weight=weight)

    assert_same(jax.jit(jax.vmap(one))(*problems), expected, 1e-8)
    assert_same(one(*(part[7] for part in problems)), expected[7], 1e-8)


def test_nested_vmap_and_map_over_settings():
    X, y = blobs()
    rates = jnp.array([0.0, 0.02])

    def one(key, rate):
        return jaxmpa.fit(key, X, y, Config.paper(learning_rate=rate, max_epochs=3))

    expected = jaxmpa.fit_batch(
        keys(3), X, y, Config.paper(learning_rate=rates[:, None], max_epochs=3)
    )
    assert_same(jax.vmap(jax.vmap(one, (0, None)), (None, 0))(keys(3), rates), expected)
    assert_same(jax.lax.map(lambda key: one(key, rates[1]), keys(3)), expected[1])


def test_concrete_data_under_an_outer_jit():
    X, y = blobs()
    doubled = jax.jit(lambda scale: scale * jaxmpa.fit(KEY, X, y).points)(2.0)
    assert_same(doubled, 2 * jaxmpa.fit(KEY, X, y).points)


def test_jit_can_be_turned_off_for_debugging():
    X, y = blobs(8, 2)
    with jax.disable_jit():
        stepped = jaxmpa.fit(KEY, X, y, Config.paper(learning_rate=0.1, max_epochs=1))
    assert_same(stepped, jaxmpa.fit(KEY, X, y, Config.paper(learning_rate=0.1, max_epochs=1)))


@pytest.mark.oldest
def test_many_features_under_the_callers_jit():
    """Without our compiler options a library takes the large sums, which no kernel may hold."""
    X, y = blobs(300, 70)
    config = Config.paper(learning_rate=0.01, max_epochs=2)
    assert_same(jax.jit(jaxmpa.fit)(KEY, X, y, config), jaxmpa.fit(KEY, X, y, config), 1e-3)


def test_numeric_settings_and_schedules_do_not_recompile(programs):
    import optax

    X, y = blobs(37, 2)
    for value in (0.1, 1, np.float32(0.3)):
        schedule = optax.cosine_decay_schedule(float(value), 10)
        config = Config(
            learning_rate=value,
            alpha=value,
            spread=value,
            patience=3,
            schedule=schedule,
            max_epochs=int(90 * value),
        )
        jaxmpa.fit(KEY, X, y, config)
        jaxmpa.fit_batch(keys(1), X, y, config)
    assert len(programs) == 1


@pytest.mark.oldest
def test_a_schedule_multiplies_the_rate():
    import optax

    X, y = blobs()
    first_two = optax.piecewise_constant_schedule(0.5, {2: 0.0})
    scheduled = jaxmpa.fit(
        KEY, X, y, Config.paper(learning_rate=0.2, max_epochs=5, schedule=first_two)
    )
    assert_same(
        scheduled.points,
        jaxmpa.fit(KEY, X, y, Config.paper(learning_rate=0.1, max_epochs=2)).points,
    )


def test_kernel_forms_match_numpy(x64, rng):
    def function(masks, A, B):
        scatter = arrays.scatter_matrix(A)
        return (
            jax.lax.map(draws.ranked, masks),
            *map(arrays.matmul, (A, B), (B, A), strict=True),
            scatter,
        )

    masks = rng.random((5, 30)) < np.linspace(0, 1, 5)[:, None]
    A, B = rng.normal(size=(30, 50)), rng.normal(size=(50, 30))
    indices = np.array([np.pad(np.flatnonzero(m), (0, (~m).sum())) for m in masks])
    expected = indices, A @ B, B @ A, np.pad(A @ A.T, [(0, 0), (0, 2)])
    assert_same(jax.jit(xla.one_kernel(function))(masks, A, B), expected, 1e-10)
