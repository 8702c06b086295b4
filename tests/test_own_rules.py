"""A researcher's own rule, in any ordinary JAX, gives one fit on every engine."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import KEY, assert_same, blobs, further, keys
from idioms import IDIOMS, KNOWN, OTHERS

import jaxmpa
from jaxmpa import Config
from jaxmpa._backend import primitives, xla
from jaxmpa.geometry import Plane
from jaxmpa.rules import PaperRule, SharedRule

pytestmark = [pytest.mark.optimised, pytest.mark.thorough]


@dataclasses.dataclass(frozen=True)
class Generated(PaperRule):
    """The paper's rule, with its target nudged by some idioms."""

    idioms: tuple[str, ...]

    def update(self, model, mistake, config):
        nudges = [jnp.tanh(IDIOMS[name](model.points, mistake.x)) for name in self.idioms]
        return super().update(model, mistake._replace(target=mistake.target + sum(nudges)), config)


def assert_engines_agree(rule, d):
    X, y = blobs(24, d, gap=1.0, batch=(90,))
    config = Config.paper(rule=rule, learning_rate=0.05, max_epochs=2)
    plain = jaxmpa.fit_batch(keys(90), X, y, config.replace(history="epoch"))
    for engine in ("seek", "lanes"):
        fits = jaxmpa.fit_batch(keys(90), X, y, config, engine=engine, chunk_size=90)
        assert_same(fits.boundary, plain.boundary, 1e-8)
    assert np.abs(plain.history.points[:, 0] - plain.points).max() > 0.01


@pytest.mark.parametrize("seed", [2, *further(0, 1, 3)])
def test_generated_rules_give_one_fit_on_every_engine(x64, seed):
    known = np.random.default_rng(0).permutation(list(KNOWN)).tolist()
    idioms = known[seed::4] + ([] if seed < 2 else list(OTHERS)[seed - 2 :: 2])
    assert_engines_agree(Generated(tuple(idioms)), d=(3, 3, 5, 18)[seed])


@pytest.mark.oldest
@pytest.mark.thorough
def test_a_rule_may_keep_a_key_and_use_anything_between_epochs(x64):
    class Jittered(SharedRule):
        def start(self, seed, rows, initial, config):
            start, rows, plane = super().start(seed, rows, initial, config)
            return start, rows, (plane, jax.random.wrap_key_data(seed))

        def score(self, model, x):
            return super().score(model[0], x)

        def begin_epoch(self, model, epoch, config):
            key, draw = jax.random.split(model[1])
            return (model[0], key), config.learning_rate * jax.random.uniform(draw)

        def update(self, model, mistake, config):
            return super().update(model[0], mistake, config), model[1]

        def finish(self, model, start, config):
            return super().finish(model[0], start, config)

    assert_engines_agree(Jittered(), d=3)


def test_a_rule_that_states_a_bound_keeps_its_own_idea_of_a_mistake(x64):
    class Fussy(PaperRule):
        def is_mistake(self, lam, config):
            return lam < 0.7

        def squared_drift(self, landmark, other):
            return super().squared_drift(landmark, other)

        def update(self, model, mistake, config):
            return super().update(model, mistake._replace(shortfall=0 * mistake.rate + 1), config)

    X, y = blobs(24, 2)
    config = Config.paper(rule=Fussy(), learning_rate=1e-3, max_epochs=2)
    fit, plain = (jaxmpa.fit(KEY, X, y, c) for c in (config, config.replace(history="epoch")))
    assert_same((fit.boundary, fit.n_updates), (plain.boundary, plain.n_updates), 1e-9)
    assert int(fit.n_updates) > 2 * plain.history.errors[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_elementwise_primitive_links_in_a_kernel(x64, rng, dtype):
    def function(x):
        arguments = {"select_n": (x > 1, x, -x), "clamp": (x, 2 * x, 3 * x), "not": (x > 1,)}
        arguments |= dict.fromkeys(["and", "or", "xor"], (x > 1, x < 1.5))
        pairs = ["add", "sub", "mul", "div", "rem", "min", "max", "pow"]
        arguments |= dict.fromkeys([*pairs, "lt", "le", "gt", "ge", "eq", "ne"], (x, x[::-1]))
        return [f(*arguments.get(name, (x,))) for name, f in primitives.ELEMENTWISE.items()]

    x = rng.uniform(0.5, 2, 40).astype(dtype)
    assert_same(jax.jit(xla.one_kernel(function))(x), jax.jit(function)(x), 1e-5)


class Scaled(SharedRule):
    def __init__(self, factor):
        self.factor = factor

    def starting_plane(self, rows, bisector):
        return Plane(bisector.plane.normal, bisector.plane.offset + self.factor)


def test_equal_rules_share_a_program_and_changed_ones_do_not(programs):
    X, y = blobs()
    rule = Scaled(1.0)
    first = jaxmpa.fit(KEY, X, y, Config(rule=rule, max_epochs=0))
    assert_same(jaxmpa.fit(KEY, X, y, Config(rule=Scaled(1.0), max_epochs=0)), first, 0)
    assert len(programs) == 1
    rule.factor = 2.0
    assert jaxmpa.fit(KEY, X, y, Config(rule=rule, max_epochs=0)).plane.offset > first.plane.offset


@pytest.mark.parametrize(
    "change", [{"rule": "shared"}, {"rule": Scaled(1.0)}, {"boundary": "oriented"}]
)
def test_replace_equals_the_constructor(change):
    assert Config().replace(**change) == Config(**change)
    assert Config().replace(alpha=2).replace(**change) == Config(alpha=2, **change)
    assert Config(margin=0.75).replace(**change) == Config(margin=0.75, **change)
    assert Config(**change).replace(rule="paper", boundary="hyperplane") == Config()
    assert Config.paper().replace(**change) == Config.paper(**change)


@pytest.mark.parametrize("through", [jax.jit(lambda c: c), lambda c: jax.tree.map(lambda a: a, c)])
def test_equal_configs_follow_a_new_boundary_alike(through):
    expected = Config(boundary="oriented", alpha=2.0, saturation=0.25)
    config = Config(alpha=2.0, saturation=0.25)
    assert_same(through(config).replace(boundary="oriented"), expected, 1e-7)
    assert_same(jax.jit(lambda c: c.replace(boundary="oriented"))(config), expected, 1e-7)


def test_a_class_in_the_place_of_a_rule_is_named():
    with pytest.raises(ValueError, match="an instance of"):
        Config(rule=PaperRule)
