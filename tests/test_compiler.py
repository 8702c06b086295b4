"""The tricks for XLA still work, and a compiler without them is neither wrong nor silent."""

import functools
import re

import jax
import pytest
from common import KEY, assert_same, blobs, further, keys
from cuda import chunk_of

import jaxmpa
from jaxmpa import Config
from jaxmpa._backend import compiler, xla
from jaxmpa._engines import epoch
from jaxmpa._engines.rewrite import vectors
from jaxmpa._fit.program import solve_chunk

pytestmark = [pytest.mark.optimised, pytest.mark.thorough]


@pytest.fixture
def another_compiler():
    """Afterwards, forget what is known of the compiler, and what was traced for it."""
    yield
    compiler.abilities.cache_clear()
    jax.clear_caches()


@pytest.mark.parametrize(
    ("engine", "d", "config"),
    [
        ("seek", 12, Config()),
        ("lanes", 2, Config()),
        *further(
            ("seek", 5, Config(rule="shared")),
            ("seek", 3, Config(boundary="oriented")),
            ("seek", 2, Config(boundary="spline")),
        ),
    ],
)
def test_a_small_batch_compiles_to_three_kernels(engine, d, config):
    """Preparing, training and concluding. XLA's runtime is left with at most seek's problems."""
    X, y = blobs(100, d, batch=(4,))
    chunk, static = chunk_of(lambda: jaxmpa.fit_batch(keys(4), X, y, config, engine=engine), None)
    with jax.default_device("cpu"):
        text = (
            xla.jit_for_cpu(functools.partial(solve_chunk, **static))
            .lower(chunk)
            .compile()
            .as_text()
        )
    interpreted = text.partition("\nENTRY")[2]
    if engine == "seek":
        (body,) = re.findall(r" while\(.*?body=(%[\w.-]+)", interpreted)
        interpreted = text.partition(f"\n{body} ")[2].partition("\n}")[0]
    assert len(re.findall(r' call\(.*xla_cpu_small_call="true"', interpreted)) == 3
    assert " while(" not in interpreted


def test_the_papers_update_never_leaves_the_form_by_columns(monkeypatch):
    """A matrix that meets an operation with no form of its own is transposed at every update."""
    state, as_it_is, seen = jaxmpa.init(KEY, *blobs(60, 20)), vectors._as_it_is, []

    def spy(eqn, xs):
        seen.extend((eqn.primitive.name, v.aval.shape) for v in (*eqn.invars, *eqn.outvars))
        return as_it_is(eqn, xs)

    def learn(model, row, slot, config):
        held = vectors.split((model, row.sign, row, slot, row.sign))
        return vectors.call(epoch.learn, *held, config)

    monkeypatch.setattr(vectors, "_as_it_is", spy)
    row, slot = jax.tree.map(lambda a: a[0], (state.task.rows, state.task.pool))
    jax.eval_shape(learn, state.progress.model, row, slot, state.task.config)
    assert seen
    assert [name for name, shape in seen if shape == (20, 20)] == []


def test_a_compiler_without_our_tricks(monkeypatch, uncached, another_compiler):
    X, y = blobs(41, 2, batch=(6,))
    run = functools.partial(jaxmpa.fit_batch, keys(6), X, y, Config(max_epochs=3))
    expected = run()
    monkeypatch.setitem(compiler.OPTIONS, "xla_gone", 1)
    monkeypatch.setattr(compiler, "_KERNEL_MARK", "xla_renamed")
    compiler.abilities.cache_clear()
    jax.clear_caches()
    with pytest.warns(RuntimeWarning, match="xla_gone, xla_renamed.*slower"):
        options, kernels = compiler.abilities()
    assert (len(options), kernels) == (len(compiler.OPTIONS) - 1, False)
    for engine in ("seek", "lanes"):
        assert_same(run(engine=engine), expected)


def test_the_callers_settings_reach_the_worker_threads():
    seen = set()

    class Watching(jaxmpa.rules.SharedRule):
        def finish(self, model, start, config):
            seen.add((jax.default_matmul_precision.value, jax.numpy_rank_promotion.value))
            return super().finish(model, start, config)

    with jax.default_matmul_precision("float32"), jax.numpy_rank_promotion("warn"):
        jaxmpa.fit_batch(keys(8), *blobs(), Config(rule=Watching(), max_epochs=0), chunk_size=1)
    assert seen == {("float32", "warn")}
