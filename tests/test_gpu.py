"""The GPU path: lowered and interpreted everywhere, and run where there is a GPU."""

import functools
import re

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from jax.sharding import AbstractDevice, AbstractMesh, PartitionSpec, use_abstract_mesh

import jaxmpa
from jaxmpa import Config
from jaxmpa._batch import subsets
from jaxmpa._batch.batch import Batch
from jaxmpa._fit import training
from jaxmpa._fit.problem import Problem
from jaxmpa._fit.program import solve_batch

H100 = AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA H100", None, "gpu"))
PAPER = Config.paper(learning_rate=0.05, max_epochs=2)
KERNELS = [
    (2, PAPER),
    (3, Config(max_epochs=2)),
    (8, PAPER),
    (4, Config(rule="shared", max_epochs=2)),
    (2, Config.perceptron(max_epochs=2)),
]
interpreter = pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="needs jax 0.11.2")


def lowered(function, *args):
    """The CUDA program, checked for reduced precision and for attributes meant for CPUs."""
    with use_abstract_mesh(H100):
        text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    for product in re.findall(r"stablehlo\.(?:dot|convolution).*", text):
        assert "precision = [HIGHEST, HIGHEST]" in product
    assert not re.search("xla_cpu|inlineable|lapack", text)
    return text


def batch_of(config, d, n=20):
    X, y = blobs(n, d, batch=(3,))
    batch = Batch.of(Problem.of(keys(3), X, y, np.ones(n), None, config), X, {})
    return jax.tree.map(np.asarray, batch.load(range(3)).narrowed()), batch.schedule


def test_the_check_notices_a_default_product():
    with pytest.raises(AssertionError):
        lowered(lambda a: a @ a, np.eye(3))


@pytest.mark.parametrize(("d", "config"), KERNELS)
def test_the_kernel_lowers(d, config):
    solve = functools.partial(solve_batch, engine="fused", platform="gpu")
    assert lowered(solve, *batch_of(config, d)).count("custom_call @mosaic_gpu") == 1


@pytest.mark.parametrize("engine", ["auto", "seek"])
@pytest.mark.parametrize(
    ("d", "config"),
    [*KERNELS[::3], (40, Config()), (3, Config(history="update", max_epochs=2))]
    + [(2, Config(boundary=name)) for name in ("oriented", "polynomial", "spline")],
)
def test_the_other_engines_lower(engine, d, config):
    solve = functools.partial(solve_batch, engine=engine, platform="gpu")
    assert "mosaic" not in lowered(solve, *batch_of(config, d))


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
    problems, schedule = batch_of(Config(), 6)
    table, rows = np.arange(3), np.tile(np.arange(len(problems.X[0])), (3, 1))
    chunk = subsets.Chunk(problems._replace(X=None), table, rows, table[:, None], rows)
    given = {"width": 6, "keep_fits": False, "engine": "auto", "platform": "gpu"}
    program = functools.partial(subsets.train_and_score, **given)
    assert "gather" in lowered(program, chunk, schedule, (subsets.Tables.of(problems.X),))


def test_the_gpu_form_of_lanes_gives_the_same_fits(monkeypatch):
    """Its program and its chunking, with a CPU device standing in."""
    X, y = blobs(30, 3, batch=(50,))
    expected = jaxmpa.fit_batch(keys(50), X, y, engine="seek")
    monkeypatch.setattr(jaxmpa._engines.lanes, "_GPU_LANES", 4)
    monkeypatch.setattr(jaxmpa._batch.planning.Plan, "platform", "gpu")
    monkeypatch.setattr(jaxmpa._batch.batch, "_on_host_if_cpu", lambda device, leaf: leaf)
    fits = jaxmpa.fit_batch(keys(50), *jax.device_put((X, y)), chunk_size=20)
    assert_same(fits, expected, 1e-3)


@interpreter
@pytest.mark.parametrize(("d", "config"), KERNELS)
def test_the_kernel_matches_the_other_engines_in_the_interpreter(rng, d, config):
    count = 130 if config is PAPER and d == 2 else 6
    X, y = blobs(12, d, gap=0.2, batch=(count,))
    weight = np.where(np.arange(12) == 3, 0, rng.uniform(0.5, 2, 12)) if d < 8 else None
    run = functools.partial(jaxmpa.fit_batch, keys(count), X, y, config, sample_weight=weight)
    fits = run(engine="fused-interpreted")
    assert fits.n_updates.sum() > 0
    assert_same(fits, run(engine="seek"), 1e-3)


@interpreter
def test_the_kernel_refuses_what_it_cannot_train():
    for d, config in [(9, Config()), (2, Config(boundary="oriented"))]:
        with pytest.raises(ValueError, match="up to 8 features"):
            jaxmpa.fit_batch(KEY, *blobs(d=d), config, engine="fused-interpreted")
    with jax.enable_x64(True), pytest.raises(ValueError, match="float32"):
        jaxmpa.fit_batch(KEY, *blobs(), engine="fused-interpreted")


def test_the_kernel_refuses_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="NVIDIA GPU"):
        jaxmpa.fit_batch(KEY, *blobs(), engine="fused")


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["lanes", "fused"])
@pytest.mark.parametrize(("d", "config"), KERNELS)
def test_a_gpu_matches_the_cpu(engine, d, config):
    X, y = blobs(40, d, batch=(300,))
    fits = jaxmpa.fit_batch(keys(300), *jax.device_put((X, y)), config, engine=engine)
    assert {device.platform for device in fits.status.devices()} == {"gpu"}
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        exact = np.asarray(jaxmpa.fit_batch(keys(300), X, y, config).plane.normal)
    assert np.mean(np.abs(np.asarray(fits.plane.normal) - exact).max(1) < 1e-3) > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize(("d", "uses_kernel"), [(2, True), (12, False)])
def test_the_callers_own_jit_runs_on_either_device(d, uses_kernel):
    X, y = blobs(37, d, batch=(20,))
    many = jax.jit(jax.vmap(functools.partial(jaxmpa.fit, config=PAPER)))
    proven = jax.devices()[0].compute_capability == "9.0" and jax.__version_info__ >= (0, 11, 2)
    assert ("mosaic" in many.lower(keys(20), X, y).as_text()) == (uses_kernel and proven)
    on_cpu = many(*jax.device_put((keys(20), X, y), jax.devices("cpu")[0]))
    assert_same(many(keys(20), X, y), on_cpu, 1e-3)
    rows = PartitionSpec("problems")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("problems",))
    sharded = jax.shard_map(many, mesh=mesh, in_specs=rows, out_specs=rows)
    assert_same(jax.jit(sharded)(keys(20), X, y), on_cpu, 1e-3)


@pytest.mark.gpu
def test_estimators_train_on_the_cpu_unless_a_device_is_chosen(monkeypatch):
    seen, platform_of = [], training.platform_of
    monkeypatch.setattr(training, "platform_of", lambda a: seen.append(platform_of(a)) or seen[-1])
    X, y = blobs()
    default = jaxmpa.MPAClassifier().fit(X, y)
    with jax.default_device(jax.devices()[0]):
        chosen = jaxmpa.MPAClassifier().fit(X, y)
    assert seen == ["cpu", "gpu"]
    assert_same(default.coef_, chosen.coef_, 1e-2)
