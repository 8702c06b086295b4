"""Whole programs for a GPU: lowered everywhere, and run where there is one."""

import functools

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from cuda import chunk_of, lowered
from jax.sharding import PartitionSpec

import jaxmpa
from jaxmpa import Config, training
from jaxmpa._backend import devices, linalg
from jaxmpa._batch import batch
from jaxmpa._fit.program import solve_chunk

PAPER = Config.paper(learning_rate=0.05, max_epochs=2)
KERNELS = [
    (2, PAPER),
    (3, Config(max_epochs=2)),
    (8, PAPER),
    (4, Config(rule="shared", max_epochs=2)),
    (2, Config.perceptron(max_epochs=2)),
    *[(d, Config(max_epochs=2)) for d in (9, 20, 30, 33, 64)],
    (100, Config(rule="shared", max_epochs=2)),
    (2, Config(boundary="oriented", max_epochs=2)),
]


def program_for_a_gpu(config, d, engine):
    chunk, static = chunk_of(lambda: jaxmpa.fit_batch(keys(64), *blobs(max(20, d), d), config))
    return lowered(functools.partial(solve_chunk, **static | {"engine": engine}), chunk)


def has_kernels():
    return jax.default_backend() == "gpu" and float(jax.devices()[0].compute_capability) >= 8


def test_the_check_notices_a_default_product():
    with pytest.raises(AssertionError):
        lowered(lambda a: a @ a, np.eye(3))


@pytest.mark.parametrize(("d", "config"), [KERNELS[0], KERNELS[5]])
def test_a_whole_fit_lowers_with_one_kernel(d, config):
    assert program_for_a_gpu(config, d, "fused").count("custom_call @mosaic_gpu") == 1


@pytest.mark.parametrize("engine", ["auto", "seek"])
@pytest.mark.parametrize(
    ("d", "config"),
    [*KERNELS[:4:3], (40, Config()), (3, Config(history="update", max_epochs=2))]
    + [(2, Config(boundary=name)) for name in ("oriented", "polynomial", "spline")],
)
def test_the_other_engines_lower(monkeypatch, engine, d, config):
    monkeypatch.setattr(devices, "accelerators", list)  # as on a GPU that has no kernels
    assert "mosaic" not in program_for_a_gpu(config, d, engine)


def test_a_gpu_factorises_a_batch_in_one_call_and_not_a_column_at_a_time():
    text = lowered(jax.vmap(linalg.roots), np.ones((3, 20, 20), np.float32))
    assert "potrf" in text
    assert "stablehlo.while" not in text


@pytest.mark.parametrize("repeated", [False, True])
def test_a_gpus_basis_for_a_wide_table_is_lapacks(x64, rng, repeated):
    """Signs too, or a fit would depend on its device. Beyond the rank any axes will do."""
    A = rng.normal(size=(40, 9)) * np.logspace(-8, 8, 9)
    A[:, 6:] = A[:, :3] * [1, 0, 1] if repeated else A[:, 6:]
    Q, rank = jax.jit(linalg.by_reflections)(A), 6 if repeated else 9
    assert_same(Q[:, :rank], np.linalg.qr(A)[0][:, :rank], 1e-10)
    assert_same(Q.T @ Q, np.eye(9), 1e-12)
    assert "geqrf" not in lowered(jax.vmap(linalg.orthonormal_basis), A[None])


@pytest.mark.oldest
def test_a_fit_can_be_exported():
    X, y = blobs(20, 2)
    normal = jax.jit(lambda key, X: jaxmpa.fit(key, X, y).plane.normal)
    exported = jax.export.export(normal)(KEY, X)
    assert_same(exported.call(KEY, X), jaxmpa.fit(KEY, X, y).plane.normal)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_every_public_function_lowers(monkeypatch, backend):
    monkeypatch.setattr(training, "platform_of", lambda data: backend)
    # A shape of its own keeps the other backend's trace from being reused.
    X, y = blobs(100 + (backend == "gpu"), 3, batch=(80,))

    def everything(key, X, y):
        fit = jaxmpa.fit(key, X, y, initial_points=X[:3])
        stepped = jaxmpa.train_epoch(jaxmpa.init(key, X, y)).result()
        moved = jaxmpa.move_point(fit.points, X[0], X[1], 0.1)
        return (
            jaxmpa.displacement(jaxmpa.hyperplane(moved), X),
            jaxmpa.decision_function(stepped, X),
            jaxmpa.predict(jaxmpa.perceptron.fit(key, X, y), X),
            jaxmpa.accuracy(fit, X, y),
        )

    assert "stablehlo.while" in lowered(jax.vmap(everything), keys(80), X, y)


@pytest.mark.thorough
def test_the_gpu_forms_give_the_same_results(monkeypatch):
    """Lanes, a history, chunks, and rows gathered on the device, with a CPU standing in."""
    X, y = blobs(30, 3, batch=(50,))
    data, recorded = jax.device_put((X, y)), PAPER.replace(history="update")

    def results():
        scores = jaxmpa.cross_val_predict(KEY, X[0], np.arange(30) % 3, method="decision_function")
        fits = jaxmpa.fit_batch(keys(50), *data, chunk_size=20)
        return fits, scores, jaxmpa.fit_batch(keys(3), X[0], y[0], recorded)

    with jax.default_device("cpu"):
        expected = results()
        monkeypatch.setattr(jaxmpa._engines.lanes, "_GPU_LANES", 4)
        monkeypatch.setattr(jaxmpa._batch.planning.Plan, "platform", "gpu")
        monkeypatch.setattr(devices, "accelerators", list)
        assert_same(results(), expected, 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["lanes", "fused"])
@pytest.mark.parametrize(("d", "config"), KERNELS)
def test_a_gpu_matches_the_cpu(engine, d, config):
    if engine == "fused" and not has_kernels():
        pytest.skip("needs compute capability 8.0")
    X, y = blobs(20 + 10 * d, d, batch=(300,))
    fits = jaxmpa.fit_batch(keys(300), *jax.device_put((X, y)), config, engine=engine)
    assert {device.platform for device in fits.status.devices()} == {"gpu"}
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        exact = np.asarray(jaxmpa.fit_batch(keys(300), X, y, config).plane.normal)
    assert np.mean(np.abs(np.asarray(fits.plane.normal) - exact).max(1) < 1e-3) > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize(("d", "uses_kernel"), [(2, True), (12, True), (65, False)])
def test_the_callers_own_jit_runs_on_either_device(d, uses_kernel):
    X, y = blobs(137, d, batch=(20,))
    many = jax.jit(jax.vmap(functools.partial(jaxmpa.fit, config=PAPER)))
    assert ("mosaic" in many.lower(keys(20), X, y).as_text()) == (uses_kernel and has_kernels())
    on_cpu = many(*jax.device_put((keys(20), X, y), jax.devices("cpu")[0]))
    assert_same(many(keys(20), X, y), on_cpu, 1e-3)
    rows = PartitionSpec("problems")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("problems",))
    sharded = jax.shard_map(many, mesh=mesh, in_specs=rows, out_specs=rows)
    assert_same(jax.jit(sharded)(keys(20), X, y), on_cpu, 1e-3)


@pytest.mark.gpu
def test_estimators_train_on_the_cpu_unless_a_device_is_chosen(monkeypatch):
    seen, solve = [], batch._solve
    monkeypatch.setattr(batch, "_solve", lambda c, **k: seen.append(k["platform"]) or solve(c, **k))
    X, y = blobs()
    default = jaxmpa.MPAClassifier().fit(X, y)
    with jax.default_device(jax.devices()[0]):
        chosen = jaxmpa.MPAClassifier().fit(X, y)
    assert seen == ["cpu", "gpu"]
    assert_same(default.coef_, chosen.coef_, 1e-2)
