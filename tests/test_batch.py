import signal
import threading
import tracemalloc

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config, Status
from jaxmpa._batch import chunks, planning, progress

SHORT = Config.paper(learning_rate=0.05, max_epochs=3)


def test_arguments_broadcast():
    X, y = blobs(batch=(2,))
    rates, alphas = np.array([0.01, 0.1, 0.2]), np.array([0.0, 3.0])
    grid = SHORT.replace(learning_rate=rates[:, None, None, None], alpha=alphas[:, None, None])
    fits = jaxmpa.fit_batch(keys(4)[:, None], X, y, grid)
    assert fits.shape == jaxmpa.accuracy(fits, X, y).shape == (3, 2, 4, 2)
    for i, j, k, m in [(0, 0, 0, 0), (2, 1, 3, 0), (1, 0, 2, 1)]:
        alone = jaxmpa.fit(
            keys(4)[k], X[m], y[m], SHORT.replace(learning_rate=rates[i], alpha=alphas[j])
        )
        assert_same(fits[i, j, k, m], alone)
        assert_same(jaxmpa.predict(fits, X)[i, j, k, m], jaxmpa.predict(alone, X[m]))
    assert fits[..., 0].shape == (3, 2, 4)
    assert len(list(fits)) == 3


def test_shared_data_is_checked_with_each_problems_weights():
    X, y = blobs()
    X[:30, 0] += 1e9  # float32 cannot tell these rows apart, which matters if only they count
    weights = np.stack([np.arange(60) < 30, np.arange(60) >= 30])
    with pytest.warns(jaxmpa.FitWarning, match="1 of 2"):
        fits = jaxmpa.fit_batch(KEY, X, y, SHORT, sample_weight=weights)
    assert fits.status.tolist() == [Status.PRECISION_LOST, Status.OK]


@pytest.mark.parametrize("options", [{"chunk_size": 1}, {"chunk_size": 4}, {"memory_budget": 1e5}])
def test_results_do_not_depend_on_the_chunks(options):
    X, y = blobs(batch=(11,))
    expected = jaxmpa.fit_batch(keys(11), X, y, SHORT)
    assert_same(jaxmpa.fit_batch(keys(11), X, y, SHORT, **options), expected)


def test_many_cores_take_only_the_work_worth_their_launch(monkeypatch):
    monkeypatch.setattr(planning, "cores", lambda: 64)
    cpu = jax.devices("cpu")[:1]
    light, heavy = (
        planning.plan(512, s, Config.paper(), 1e4, cpu, {}) for s in ((80, 2), (800, 30))
    )
    assert light.chunk >= jaxmpa._engines.lanes.CPU_LANES
    assert heavy.chunk == 512 // 64


def test_legacy_keys_and_device_arrays():
    X, y = blobs(batch=(11,))
    legacy = jax.random.split(jax.random.PRNGKey(0), 11)
    fits = jaxmpa.fit_batch(legacy, *jax.device_put((X, y)), SHORT)
    assert_same(fits, jaxmpa.fit_batch(keys(11), X, y, SHORT), 0)
    assert not np.allclose(fits.points, jaxmpa.fit_batch(keys(11)[::-1], X, y, SHORT).points)


@pytest.mark.parametrize("config", [SHORT, Config()])
def test_lists_of_unequal_problems(config):
    X, y = map(list, zip(*(blobs(n, seed=n) for n in (60, 23, 41)), strict=True))
    fits = jaxmpa.fit_batch(keys(3), X, y, config)
    alone = jaxmpa.fit(keys(3)[1], X[1], y[1], config)
    assert_same(fits[1], alone)
    assert_same(jaxmpa.accuracy(fits, X, y)[1], jaxmpa.accuracy(alone, X[1], y[1]))
    assert_same(jaxmpa.predict(fits, X)[1], jaxmpa.predict(alone, X[1]))
    with pytest.raises(ValueError, match=r"y\[1\] must have shape \(23,\)"):
        jaxmpa.fit_batch(keys(3), X, [y[0], y[2], y[2]], config)


@pytest.mark.oldest
def test_failures_warn_once_and_spare_the_rest():
    X, y = blobs(batch=(11,))
    clean = jaxmpa.fit_batch(keys(11), X, y, SHORT)
    X[3, 5, 0], X[9, 0, 1], y[4], y[6, 0] = np.nan, np.inf, 1, 2
    rates = np.where(np.arange(11) == 7, -1, 0.05)
    with pytest.warns(jaxmpa.FitWarning) as caught:
        fits = jaxmpa.fit_batch(keys(11), X, y, SHORT.replace(learning_rate=rates))
    (warning,) = caught
    assert str(warning.message).startswith(
        "5 of 11 fits failed: 2 (first at index 3) because X or y"
    )
    assert warning.filename == __file__
    failed, good = [3, 4, 6, 7, 9], [0, 1, 2, 5, 8, 10]
    causes = ["NOT_FINITE", "ONE_CLASS", "TOO_MANY_CLASSES", "BAD_SETTING", "NOT_FINITE"]
    assert [Status(code).name for code in fits[failed].status.tolist()] == causes
    assert np.isnan(fits[failed].plane.normal).all()
    assert_same(fits[good], clean[good], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: jaxmpa.fit(KEY, X[0, 0], y[0]), r"\(3,\)"),
        (lambda X, y: jaxmpa.fit(KEY, X, y), r"\(4, 60, 3\).*fit_batch"),
        (lambda X, y: jaxmpa.fit(0, X[0], y[0]), "jax.random.key"),
        (lambda X, y: jaxmpa.fit_batch(keys(5), X, y), r"'key': \(5,\), 'X': \(4,\)"),
        (lambda X, y: jaxmpa.fit_batch(KEY, X, y[..., None]), r"\(4, 60, 1\)"),
        (lambda X, y: jaxmpa.fit_batch(KEY, X, y, initial_points=np.eye(2)), r"3, 3.*\(2, 2\)"),
        (lambda X, y: jaxmpa.fit_batch(KEY, X[:0], y[:0]), "empty"),
        (lambda X, y: jaxmpa.fit_batch(KEY, X, y, engine="warp"), "'warp'"),
        (lambda X, y: jaxmpa.fit_batch(KEY, X, y, chunk_size=0), "chunk_size"),
        (lambda X, y: jax.jit(jaxmpa.fit_batch)(KEY, X, y), "vmap"),
        (lambda X, y: Config(rule="fast"), "rule must be one of"),
        (lambda X, y: Config(max_epochs=2.5), "max_epochs must be an integer"),
        (lambda X, y: Config(learning_rate=abs), "schedule="),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(*blobs(batch=(4,)))


def test_memmaps_and_shared_data_are_read_a_chunk_at_a_time(tmp_path):
    X, y = blobs(2000, 8, batch=(200,))
    np.save(tmp_path / "X.npy", X)
    for data in (np.load(tmp_path / "X.npy", mmap_mode="r"), X[0]):
        options = {"config": Config.paper(max_epochs=1), "memory_budget": 5e6}
        jaxmpa.fit_batch(keys(200), data, y, **options)
        tracemalloc.start()
        fits = jaxmpa.fit_batch(keys(200), data, y, **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5e6 < X.nbytes / 4
        assert fits.shape == (200,)


@pytest.mark.timeout(200, method="thread")
def test_concurrent_factorisations_finish():
    """Batched LAPACK calls on every core at once would wait for each other."""
    X, y = blobs(100, 64, batch=(256,))
    fits = jaxmpa.fit_batch(keys(256), X, y, Config(max_epochs=0), chunk_size=32)
    assert jaxmpa.accuracy(fits, X, y).min() > 0.7


def test_the_bar_shows_only_on_long_runs(monkeypatch, capsys):
    X, y = blobs(batch=(11,))
    jaxmpa.fit_batch(keys(11), X, y, SHORT, chunk_size=1)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    jaxmpa.fit_batch(keys(11), X, y, SHORT, chunk_size=1, progress=False)
    assert capsys.readouterr().err == ""
    jaxmpa.fit_batch(keys(11), X, y, SHORT, chunk_size=1)
    assert "11/11" in capsys.readouterr().err


def test_ctrl_c_drops_the_chunks_not_yet_started(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started, release = [], threading.Event()

    def work(number, device):
        started.append(number)
        if number == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        else:
            release.wait(30)

    plan = planning.Plan(jax.devices("cpu")[:1], workers=2, shape=(1, 1), chunk=1, capacity=1)
    with pytest.raises(KeyboardInterrupt):
        list(chunks.run(work, range(1000), plan))
    release.set()
    chunks._threads(2).submit(int).result()
    assert len(started) <= 3
