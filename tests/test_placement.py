"""Which device a job goes to, and how it is cut up, on pretended GPUs and cores."""

import functools

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from cuda import A100, H100, T4, chunk_of, lowered

import jaxmpa
from jaxmpa import Config
from jaxmpa._backend import devices
from jaxmpa._batch import chunks, placement, planning
from jaxmpa._engines import lanes
from jaxmpa._engines.gpu import trial
from jaxmpa._fit.program import solve_chunk

FLOAT = np.dtype(np.float32)


class Planned(Exception):
    """Stops a job once its plan is known."""


@pytest.fixture
def machine(monkeypatch):
    """Pretend to have some GPUs beside 16 cores. Kernels pass their check unless ``fault``."""
    cpus = jax.local_devices(backend="cpu")

    def install(*gpus, cores=16, fault=None):
        local = {None: list(gpus) or cpus, "gpu": list(gpus), "cpu": cpus}
        monkeypatch.setattr(jax, "local_devices", lambda backend=None: local[backend])
        monkeypatch.setattr(planning, "cores", lambda: cores)
        monkeypatch.setenv("JAXMPA_CACHE_DIR", "")  # a pretended GPU has no client to name
        monkeypatch.setattr(trial, "_fault", lambda *_: fault)

    yield install
    trial._passes.cache_clear()
    placement._has_kernel.cache_clear()


@pytest.fixture
def plan_of(monkeypatch):
    def stop(work, parts, plan):
        raise Planned(plan)

    def call(function, *args, **options):
        with monkeypatch.context() as patch, pytest.raises(Planned) as stopped:
            patch.setattr(chunks, "run", stop)
            function(*args, **options)
        return stopped.value.args[0]

    return call


def seeds(count, n, d):
    return np.zeros((count, 2), np.uint32), *blobs(n, d)


def tables(count, n, d):
    X, y = blobs(n, d)
    return np.zeros(2, np.uint32), np.broadcast_to(X.astype(FLOAT), (count, n, d)), y


@pytest.mark.parametrize(
    ("gpu", "job", "config", "platform"),
    [
        (H100, seeds(1, 569, 30), Config(), "cpu"),
        (H100, seeds(20, 569, 30), Config(), "cpu"),
        (H100, seeds(1000, 569, 30), Config(), "gpu"),
        (A100, seeds(1000, 569, 30), Config(), "gpu"),
        (T4, seeds(1000, 569, 30), Config(), "cpu"),
        (H100, seeds(1000, 569, 70), Config(), "cpu"),
        (H100, seeds(1000, 569, 30), Config(history="epoch"), "cpu"),
        (H100, seeds(1000, 500, 2), Config(boundary="oriented"), "gpu"),
        (H100, tables(50, 80, 2), Config.paper(), "cpu"),
        (H100, tables(10_000, 80, 2), Config.paper(), "gpu"),
        (H100, tables(500, 80, 2), Config.paper(), "gpu"),
        (H100, seeds(100_000, 80, 2), Config.paper(history="epoch"), "cpu"),
        (T4, tables(1_000_000, 80, 2), Config.paper(), "cpu"),
        (T4, tables(10_000, 200, 20), Config(max_epochs=0), "gpu"),
    ],
)
def test_host_data_goes_where_it_is_done_sooner(machine, plan_of, gpu, job, config, platform):
    machine(gpu)
    assert plan_of(jaxmpa.fit_batch, *job, config).platform == platform


def test_a_kernel_that_fails_its_check_sends_the_job_to_the_cpu(machine, plan_of):
    machine(H100, fault="it is wrong")
    with pytest.warns(RuntimeWarning, match="it is wrong"):
        assert plan_of(jaxmpa.fit_batch, *seeds(1000, 569, 30)).platform == "cpu"


def test_the_program_takes_the_kernel_that_its_device_was_chosen_for(machine, plan_of):
    machine(H100)
    assert plan_of(jaxmpa.fit_batch, *seeds(1000, 569, 30)).platform == "gpu"
    chunk, static = chunk_of(lambda: jaxmpa.fit_batch(*seeds(1000, 569, 30)))
    assert "custom_call @mosaic_gpu" in lowered(functools.partial(solve_chunk, **static), chunk)
    assert trial._passes.cache_info().misses == 1


def test_cross_validation_chooses_too(machine, plan_of):
    machine(H100)
    X, y = blobs(200, 20)
    assert plan_of(jaxmpa.cross_val_score, KEY, X, y).platform == "cpu"
    many = plan_of(jaxmpa.permutation_test_score, KEY, X, y, n_permutations=1000)
    assert many.platform == "gpu"


def test_what_the_user_names_is_respected(machine, plan_of):
    machine(H100)
    few, many = seeds(1, 569, 30), seeds(1000, 569, 30)
    assert plan_of(jaxmpa.fit_batch, *few, engine="fused").platform == "gpu"
    assert plan_of(jaxmpa.fit_batch, *many, engine="seek").platform == "cpu"
    with jax.default_device("cpu"):
        assert plan_of(jaxmpa.fit_batch, *many).platform == "cpu"
    with jax.default_device("gpu"):
        assert plan_of(jaxmpa.fit_batch, *few).platform == "gpu"
    X = jax.device_put(many[1], jax.devices("cpu")[0])
    assert plan_of(jaxmpa.fit_batch, many[0], X, many[2]).platform == "cpu"


def test_data_on_a_gpu_and_traced_work_stay_where_they_are(machine, monkeypatch):
    machine(H100)
    X, traced = np.ones((4, 2)), []
    loose, committed = jax.device_put(X), jax.device_put(X, jax.devices("cpu")[0])
    jax.make_jaxpr(lambda key: traced.append(devices.may_use_cpu(X, key)))(KEY)
    assert traced == [False]
    assert devices.may_use_cpu(loose, committed)
    monkeypatch.setattr(type(loose), "devices", lambda array: {H100})
    assert devices.may_use_cpu(X, loose)  # a key lands on the GPU unasked
    assert not devices.may_use_cpu(loose)
    assert not devices.may_use_cpu(X, committed)


def test_small_jobs_really_run_on_the_cpu(machine):
    """The pretended GPU could run nothing."""
    X, y = blobs()

    def everything():
        stepped = jaxmpa.train_epoch(jaxmpa.init(KEY, X, y))
        return jaxmpa.fit(KEY, X, y), stepped.progress, jaxmpa.fit_batch(keys(2), X, y)

    machine(H100)
    found = everything()
    machine()
    with jax.default_device("cpu"):
        assert_same(found, everything(), 0)
    machine(H100)
    assert jaxmpa.cross_val_score(KEY, X, y).devices() == {jax.devices("cpu")[0]}


def test_large_transfers_overlap_the_work_within_the_memory(machine, plan_of):
    machine(H100, H100)
    plan = plan_of(jaxmpa.fit_batch, *tables(100_000, 200, 20), memory_budget=1e9)
    assert plan.workers == 4
    assert 0.8e9 < 2 * plan.capacity * planning.fit_bytes(Config(), *plan.shape, FLOAT) < 1.15e9
    assert plan_of(jaxmpa.fit_batch, *seeds(10_000, 200, 20)).chunk == 5000


@pytest.mark.parametrize(
    ("cores", "size", "shape", "config", "fewest", "most"),
    [
        (2, 500, (80, 2), Config.paper(), 2, 2),
        (2, 5, (100, 4), Config(), 1, 1),
        (16, 500, (80, 2), Config.paper(), 3, 5),  # measured: 2 to 4 chunks tie, and 16 are slow
        (16, 32, (569, 30), Config(), 8, 16),
        (16, 25, (300, 8), Config(boundary="oriented"), 5, 16),
        (64, 5000, (569, 30), Config(), 60, 64),
    ],
)
def test_a_small_batch_takes_the_cores_that_shorten_it(
    machine, cores, size, shape, config, fewest, most
):
    machine(cores=cores)
    n_bytes, ample = planning.fit_bytes(config, *shape, FLOAT), {"memory_budget": 1e10}
    plan = planning.plan(size, shape, config, n_bytes, jax.local_devices(), ample)
    assert fewest <= min(-(-size // plan.chunk), plan.workers) <= most


def test_a_cores_share_of_tiny_models_takes_a_block_of_its_own_width(monkeypatch, uncached):
    widths, train = [], lanes._train
    monkeypatch.setattr(lanes, "_train", lambda *a: widths.append(a[1]) or train(*a))
    X, y = blobs(23, 2, batch=(40,))
    fits = jaxmpa.fit_batch(keys(40), X, y, chunk_size=40)
    assert set(widths) == {48}
    assert_same(fits, jaxmpa.fit_batch(keys(40), X, y, engine="seek"), 1e-3)
