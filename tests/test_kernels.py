"""The GPU kernels without a GPU: interpreted beside "seek", lowered for CUDA, and checked."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys
from cuda import A100, H100, T4, architectures, lowered
from jax import lax

import jaxmpa
from jaxmpa import Config
from jaxmpa import _engines as engines
from jaxmpa._backend import devices
from jaxmpa._engines import seek
from jaxmpa._engines.gpu import fused, thread_kernel, tile_kernel, tiles, trial
from jaxmpa._engines.rewrite import axes
from jaxmpa.geometry import Plane
from jaxmpa.rules import PaperRule, SharedRule

pytestmark = pytest.mark.thorough

quick = functools.partial(Config, frame="raw", start="means", shuffle=False, max_epochs=2)
RULES = {
    "paper": quick(max_epochs=3, patience=2),
    "shared": quick(rule="shared", max_epochs=3, patience=2),
    "perceptron": Config.perceptron(max_epochs=2),
    "oriented": quick(boundary="oriented", n_points=7),
}
PAPER = Config.paper(learning_rate=0.05, max_epochs=2)

# Each makes a vector like v from a matrix with a row for each point, and v.
KNOWN = {
    "index": lambda A, v: v * v[jnp.argmin(v)] + A[jnp.argmax(A @ v)],
    "index past the end": lambda A, v: A[jnp.argmin(v) + 20] + v[jnp.argmax(v) + 1],
    "negative index": lambda A, v: A[-1 - jnp.argmin(v)] + A[jnp.argmin(v) - 50] + A[-1],
    "narrow index": lambda A, v: lax.dynamic_index_in_dim(
        A, lax.argmax(v, 0, jnp.uint16), keepdims=False
    ),
    "two indices": lambda A, v: v * A[jnp.argmin(v), jnp.argmax(v)] + A[:, 1] @ A,
    "row replaced": lambda A, v: lax.dynamic_update_index_in_dim(
        A, v, jnp.argmin(v) * 9 - 2, 0
    ).sum(0),
    "entry replaced": lambda A, v: v * lax.dynamic_update_index_in_dim(v, v[0], 99, 0).sum(),
    "sums of what is not zero in the padding": lambda A, v: v * (v + 1).sum() + (A * A + 1).sum(),
    "quotients": lambda A, v: v * (v / (v * v + jnp.abs(v))).mean() + (v * (1 / v)).sum(),
    "extremes": lambda A, v: (-(A**2)).max(0) + (v**2).min() + jnp.abs(A).min() + A.T.min(1),
    "ties": lambda A, v: (
        v * (jnp.argmax(jnp.sign(v)) + jnp.argmin(jnp.sign(A[:, 0]))).astype(v.dtype)
    ),
    "softmax": lambda A, v: jax.nn.softmax(A @ v) @ A,
    "activations": lambda A, v: jax.nn.relu(v) + jax.nn.sigmoid(v) + jnp.tanh(A).mean(0),
    "norms": lambda A, v: jnp.linalg.norm(A - v[None], axis=0) / jnp.linalg.norm(v),
    "masks": lambda A, v: jnp.where((A @ v > 0)[:, None] & (v > 0)[None], A, 1).sum(0),
    "counting": lambda A, v: (
        jnp.arange(len(A), dtype=v.dtype) @ A * jnp.ones(len(v), v.dtype).sum()
    ),
    "outer product": lambda A, v: jnp.clip(jnp.outer(A.sum(1), v), -1, 1).sum(0),
}
UNKNOWN = {
    "points as features": lambda A, v: A @ v + v,
    "features twice": lambda A, v: jnp.outer(v, v).sum(0),
    "transposed": lambda A, v: (A + A.T).sum(0),
    "a third axis": lambda A, v: (A @ A.T @ A)[0],
    "window": lambda A, v: v + v[:2].sum(),
    "reversed": lambda A, v: v[::-1],
    "flattened": lambda A, v: v * A.reshape(-1).max(),
    "array constant": lambda A, v: v * np.linspace(1, 2, len(v), dtype=np.float32),
    "sort": lambda A, v: jnp.sort(v),
    "scatter": lambda A, v: v.at[jnp.argmin(v)].add(1.0),
    "branch": lambda A, v: lax.cond(v[0] > 0, lambda: A[0], lambda: -v),
    "not in Mosaic": lambda A, v: jnp.log1p(v * v),
}


@dataclasses.dataclass(frozen=True)
class Nudged(PaperRule):
    """The paper's rule, with its target nudged by some idioms."""

    idioms: tuple[str, ...]

    def update(self, model, mistake, config):
        nudges = [(KNOWN | UNKNOWN)[name](model.points, mistake.x) for name in self.idioms]
        target = mistake.target + sum(map(jnp.tanh, nudges))
        return super().update(model, mistake._replace(target=target), config)


class Hidden(SharedRule):
    """A plane plus a hidden layer: a matrix with the features first, and a vector of each kind."""

    def start(self, seed, rows, initial, config):
        start, rows, plane = super().start(seed, rows, initial, config)
        return start, rows, (plane, rows.x[:, :9] / 3, rows.sign[:9] / 9, jnp.int32(0))

    def draw_pool(self, seed, rows, model, config):
        return rows.x.T[:3]

    def slot(self, row, epoch):  # runs off both ends of the pool
        return row.astype(jnp.int32) - 4

    def begin_epoch(self, model, epoch, config):
        return model, config.learning_rate

    def score(self, model, x):
        plane, inner, outer, _ = model
        return super().score(plane, x) + (jnp.tanh((x[:, None] * inner).sum(0)) * outer).sum()

    def update(self, model, mistake, config):
        plane, inner, outer, count = model
        step = mistake.rate * mistake.sign
        inner += step * (mistake.x - mistake.target)[:, None] * outer[None]
        return Plane(plane.normal, plane.offset + step), inner, outer + step * inner[0], count + 1


def problems(d, count=3, rows=None):
    """Overlapping classes with uneven weights and numbers of rows. Some rows have both labels."""
    n = rows or d + 12
    X, y = blobs(n, d, gap=0.2, batch=(count,))
    X[:, :4], y[:, :4] = X[:, 4:8], 1 - y[:, 4:8]
    live = np.arange(n) < n - 1 - np.arange(count)[:, None] % 3
    weight = np.random.default_rng(d).uniform(0.5, 2, (count, n)) * live
    return keys(count), np.where(live[..., None], X, np.nan), y, weight


def begun(config):
    def init(key, X, y, weight):
        state = jaxmpa.init(key, X, y, config, sample_weight=weight)
        return state.task, state.progress

    return jax.jit(jax.vmap(init))


def shapes(config, d):
    return jax.eval_shape(begun(config), *problems(d))


def assert_like_seek(train, config, d):
    """Compare all of the progress: the last model and the best, the counts and the margin."""
    tasks, now = begun(config)(*problems(d))
    now = now._replace(running=np.int32([1, 0, 1]))
    expected = jax.jit(seek.train)(tasks, now)
    assert (expected.n_updates > 0).tolist() == [True, False, True]
    assert_same(jax.jit(train)(tasks, now), expected, 1e-3)


interpreted = functools.partial(fused.train, interpret=True)


@pytest.mark.parametrize(("rule", "d"), list(itertools.product(RULES, [3, 9, 20, 33, 64])))
def test_every_rule_and_width_matches_seek(rule, d):
    assert_like_seek(interpreted, RULES[rule], d)


@pytest.mark.parametrize(("rule", "d"), [("paper", 3), ("oriented", 1)])
def test_tiles_also_serve_the_narrowest_models(rule, d):
    assert_like_seek(lambda *both: tile_kernel.train(*both, jnp.arange(3), True), RULES[rule], d)


def test_a_rule_of_ones_own_with_as_many_units_as_features():
    assert_like_seek(interpreted, quick(rule=Hidden()), 9)


@pytest.mark.parametrize(("d", "count", "make"), [(2, 130, quick), (9, 20, Config)])
def test_several_blocks_through_fit_batch(d, count, make):
    key, X, y, weight = problems(d, count, rows=12 * d)
    X[::2, :, 2:3] = 1  # a constant column parks its point far away
    rates, patience = np.linspace(0.05, 0.5, count), 2 + np.arange(count) % 2
    config = make(max_epochs=4, patience=patience, learning_rate=rates)
    run = functools.partial(jaxmpa.fit_batch, key, X, y, config, sample_weight=weight)
    fits = run(engine="fused-interpreted")
    assert len(np.unique(fits.n_epochs)) > 1
    assert_same(fits, run(engine="seek"), 1e-3)


@pytest.mark.parametrize("d", [3, 9])
def test_kernels_follow_a_schedule_and_match_seek_on_its_shortlists(d):
    X, y = blobs(48, d, gap=np.array([3, 3, 3, 0.1])[:, None, None], batch=(4,))
    X[:, :2], y[:, :2] = X[:, 2:4], 1 - y[:, 2:4]
    rates = np.array([1e-4, 1e-3, 0.3, 1e-3])
    config = Config.paper(learning_rate=rates, max_epochs=3, schedule=lambda epoch: 0.5**epoch)
    fits = jaxmpa.fit_batch(keys(4), X, y, config, engine="fused-interpreted")
    assert_same(fits, jaxmpa.fit_batch(keys(4), X, y, config), 1e-5)


@pytest.mark.parametrize(("k", "d"), [(9, 9), (5, 21)])
def test_idioms_on_a_tile_equal_vmap_whatever_the_padding_holds(monkeypatch, rng, k, d):
    """Layouts do not change values, so here the tile's arithmetic runs as ordinary JAX."""
    monkeypatch.setattr(tiles.plgpu, "layout_cast", lambda array, layout: array)
    monkeypatch.setattr(
        tiles.plgpu, "broadcasted_iota", lambda *args, layout: lax.broadcasted_iota(*args)
    )
    tile = tiles.Tile({"k": k, "j": d})
    A, v = (rng.normal(size=(tile.problems, *s)).astype(np.float32) for s in ((k, d), (d,)))

    def every_idiom(A, v):
        return {name: idiom(A, v) for name, idiom in KNOWN.items()}

    def tiled(A, v):
        A = tile.pack(A, axes.Spec((k, d), A.dtype, "kj"))
        A = tiles.Tiled(A.array.at[:, k:].set(np.nan), A.spec)
        results = tile.call(every_idiom, A, tile.pack(v, axes.Spec((d,), v.dtype, "j")))
        return tiles.map_tiled(tile.unpack, results), [r.array[:, d:] for r in results.values()]

    found, padding = jax.jit(tiled)(A, v)
    assert_same(found, jax.jit(jax.vmap(every_idiom))(A, v))
    assert not np.any(padding)


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_tiles_do_not_know_is_refused(name):
    tasks, now = shapes(PAPER, 9)
    tasks = tasks._replace(config=jaxmpa.config.altered(tasks.config, rule=Nudged((name,))))
    with pytest.raises(ValueError, match="cannot train this.*use engine='lanes'"):
        fused.train(tasks, now)


@pytest.mark.parametrize(
    ("config", "d", "kernel"),
    [
        (PAPER, 2, thread_kernel),
        (RULES["paper"], 7, thread_kernel),
        (RULES["shared"], 20, thread_kernel),
        (RULES["paper"], 20, tile_kernel),
        *[(RULES["paper"], d, tile_kernel) for d in (8, 30, 33, 64)],
        (RULES["shared"], 64, tile_kernel),
        (RULES["perceptron"], 512, tile_kernel),
        (quick(boundary="oriented", n_points=16), 2, tile_kernel),
        (quick(boundary="oriented", n_points=64), 8, tile_kernel),
        (quick(rule=Hidden()), 12, tile_kernel),
        (quick(rule=Nudged(tuple(KNOWN))), 9, tile_kernel),
    ],
)
def test_the_kernels_lower_for_ampere_and_hopper(config, d, kernel):
    tasks, now = shapes(config, d)
    assert fused.kernel_for(tasks, now) is kernel.train
    for major, gpu in ((8, A100), (9, H100)):
        assert architectures(lowered(fused.train, tasks, now, gpu=gpu)) == [major]


def test_what_is_too_wide_or_too_precise_is_refused():
    with pytest.raises(ValueError, match="64 points of 64 features"):
        fused.train(*shapes(RULES["paper"], 65))
    with pytest.raises(ValueError, match="512 features"):
        fused.train(*shapes(RULES["shared"], 513))
    with jax.enable_x64(True), pytest.raises(ValueError, match="float32"):
        fused.train(*shapes(PAPER, 2))


def test_other_devices_are_refused():
    engines.check("fused", A100)
    for device in (T4, dataclasses.replace(H100, compute_capability="gfx942")):
        with pytest.raises(ValueError, match="compute capability 8.0"):
            engines.check("fused", device)
    with jax.default_device("cpu"), pytest.raises(ValueError, match="NVIDIA GPU"):
        jaxmpa.fit_batch(KEY, *blobs(), engine="fused")


@pytest.fixture
def pretend(monkeypatch):
    """Give JAX a GPU, whose checks run on the CPU with ``kernel`` in the kernel's place."""
    tried, fault, cpu = [], trial._fault, jax.devices("cpu")[0]

    def install(gpu, kernel=None):
        def on_cpu(device, *shapes):
            tried.append(device)
            with monkeypatch.context() as patch:
                patch.setattr(fused, "train", kernel or fused.train)
                return fault(cpu, *shapes)

        monkeypatch.setattr(devices, "accelerators", lambda: [gpu, gpu])
        monkeypatch.setattr(trial, "_fault", on_cpu)
        return tried

    yield install
    trial._passes.cache_clear()


def auto_takes_a_kernel(tasks, now):
    return "mosaic_gpu" in lowered(lambda *both: engines.train(*both, "auto", "gpu"), tasks, now)


def test_auto_takes_a_kernel_that_passes_its_check_and_checks_once(pretend):
    tried = pretend(A100, interpreted)
    assert auto_takes_a_kernel(*shapes(RULES["paper"], 8))
    longer = begun(RULES["paper"].replace(max_epochs=9))
    assert engines.has_kernel(*jax.eval_shape(longer, *problems(8, count=5, rows=40)))
    assert tried == [A100]


def slightly_wrong(tasks, now):
    return seek.train(tasks._replace(rows=tasks.rows._replace(x=1.1 * tasks.rows.x)), now)


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [(slightly_wrong, "results agreed"), (lambda _, now: now, "agreed"), (None, "Error")],
    ids=["wrong", "idle", "does not compile"],
)
def test_auto_passes_over_a_kernel_that_fails_its_check(pretend, kernel, fault):
    pretend(H100, kernel)
    with pytest.warns(RuntimeWarning, match=f"failed its check on NVIDIA H100.*{fault}"):
        assert not auto_takes_a_kernel(*shapes(RULES["shared"], 9))


@pytest.mark.parametrize(
    ("gpu", "config"), [(T4, PAPER), (H100, PAPER.replace(rule=Nudged(("sort",))))]
)
def test_auto_is_portable_where_there_is_no_kernel(pretend, gpu, config):
    tried = pretend(gpu)
    assert not auto_takes_a_kernel(*shapes(config, 9))
    assert not tried
