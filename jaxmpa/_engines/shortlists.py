"""Skip the rows that a slowly moving model cannot get wrong. The fit is exactly the same.

A rule's bound says that no score changes by more than drift × leverage. So while the model drifts
less than some reach, only the rows with less slack than that can be mistakes, and only those are
visited. If it drifts farther, its work is thrown away, and it starts again with a longer list.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._backend.arrays import least, select
from jaxmpa._backend.draws import ranked
from jaxmpa._backend.indexing import take
from jaxmpa._engines.epoch import Progress, Task, margin_of
from jaxmpa.config import altered
from jaxmpa.rules import Epoch, Mistake, Rule, Settings

Train = Callable[[Task, Progress], Progress]

_NET_DRIFT = 0.5  # of the distance travelled, since the two classes pull against each other
_FIRST_REACH = 0.25  # at most: a model that moves faster soon settles
_WIDENING = 3
_ROUNDING = 1e-5  # of drift


class _Watch(NamedTuple):
    """A model, and where it began. ``room`` is the smallest drift allowance that remained so far.

    It and ``reach``, the whole allowance, are squares. ``n_rows`` counts the unlisted rows too.
    """

    model: Any
    landmark: Any
    reach: Array
    room: Array
    n_rows: Array


@dataclasses.dataclass(frozen=True)
class Watched(Rule[_Watch]):
    """``rule``, as it is seen by an engine that visits a shortlist."""

    rule: Rule[Any]
    n_slots: int

    def room(self, watch: _Watch) -> Array:
        """``watch.room``, with its present model counted."""
        drift = self.rule.squared_drift(self.rule.landmark(watch.model), watch.landmark)
        return jnp.minimum(watch.room, watch.reach - drift)

    def score(self, model: _Watch, x: Array) -> Array:
        """Past its reach the model scores NaN, which is no mistake, and so it stops."""
        return jnp.where(model.room > 0, self.rule.score(model.model, x), jnp.nan)

    def update(self, model: _Watch, mistake: Mistake, config: Settings) -> _Watch:
        updated = self.rule.update(model.model, mistake, config)
        return model._replace(model=updated, room=self.room(model))

    def begin_epoch(self, model: _Watch, epoch: Epoch, config: Settings) -> tuple[_Watch, Array]:
        whole = epoch._replace(n_rows=model.n_rows)
        begun, rate = self.rule.begin_epoch(model.model, whole, config)
        return model._replace(model=begun, room=self.room(model)), rate

    def slot(self, row: Array, epoch: Array) -> Array:
        """``row`` is a place, encoded as ``2 * row + target_class``; so is the slot."""
        slot = jnp.clip(self.rule.slot(row >> 1, epoch), 0, self.n_slots - 1)
        return 2 * slot.astype(row.dtype) + (row & 1)


def applies(tasks: Task, now: Progress) -> bool:
    """Whether the rule has a bound, and the settings are those of long, slow training."""
    config, paired = tasks.config, tasks.pool is not None and tasks.pool.ndim == 4
    floats = all(leaf.dtype == tasks.rows.x.dtype for leaf in jax.tree.leaves(now.model))
    return config.algorithm.has_bound and config.keep == "last" and paired and floats


def _shortlisted(capacity: int, problem: tuple[Task, Progress, Array]) -> tuple[Task, Progress]:
    """One problem with only the rows within reach. It is not running if they are too many."""
    task, now, reach = problem
    rule, rows, n = task.config.algorithm, task.rows, len(task.rows.x)
    lam = jax.vmap(margin_of, (None, 0, None))(now.model, rows, task.config)
    slack = (lam - task.config.margin) / jax.vmap(rule.leverage)(rows.x) - _ROUNDING
    slack = jnp.where(rows.sign == 0, jnp.finfo(slack.dtype).max, slack)
    spare = xla.stored(jnp.where(slack > reach, slack, jnp.inf))
    listed, left_out = spare == jnp.inf, least(spare)
    count, reach = listed.sum(dtype=jnp.int32), take(spare, left_out)

    # A list is padded with a row that can be no mistake, since lanes run as far as their longest.
    order = jnp.arange(capacity, dtype=jnp.int32)
    order = jnp.where(order < count, ranked(listed)[:capacity], left_out.astype(jnp.int32))
    order = xla.stored(order)
    rows = jax.tree.map(lambda table: table[order], rows)
    places = (2 * order + (rows.sign < 0).astype(jnp.int32)).astype(jnp.uint32)
    n_rows = task.n_rows.astype(reach.dtype)
    watch = _Watch(now.model, rule.landmark(now.model), reach**2, reach**2, n_rows)
    # A fast model often outruns its list, so only a short one is worth the risk.
    longest = jnp.where(reach < _FIRST_REACH, capacity, capacity // 2)
    running = now.running if capacity == n else jnp.where(count <= longest, now.running, 0)
    task = task._replace(rows=rows, places=places, n_rows=jnp.minimum(count, capacity))
    return task, now._replace(model=watch, running=running)


def _listed(capacity: int, tasks: Task, now: Progress, reach: Array) -> tuple[Task, Progress]:
    """A batch as its engine sees it."""
    assert tasks.pool is not None
    config, (size, n_slots, _, d) = tasks.config, tasks.pool.shape
    watched = altered(config, rule=Watched(config.algorithm, n_slots), boundary="hyperplane")
    problems, shorten = (tasks._replace(pool=None), now, reach), partial(_shortlisted, capacity)
    running = {"order": xla.one_kernel(ranked)(now.running > 0), "count": now.running.sum()}
    small = xla.is_small(tasks.rows.x[0])
    lists, before = xla.map_batch(xla.traced_once(shorten), problems, small=small, **running)
    before = before._replace(running=before.running * now.running)
    return lists._replace(config=watched, pool=tasks.pool.reshape(size, -1, d)), before


def train(run: Train, tasks: Task, now: Progress, capacity: int) -> Progress:
    """``run(tasks, now)`` on lists of at most ``capacity`` rows; the others are left running."""

    def attempt(carry: tuple[Progress, Array, Array]) -> tuple[Progress, Array, Array]:
        now, reach, hopeful = carry
        lists, before = _listed(capacity, tasks, now._replace(running=hopeful), reach)
        after, rule = run(lists, before), cast(Watched, lists.config.algorithm)
        tried, held = before.running > 0, jax.vmap(rule.room)(after.model) > 0
        # With every row listed nothing can be missed, even by a model that is no longer finite.
        done = tried & (held | jnp.isinf(before.model.reach))
        now = jax.vmap(select)(done, after._replace(model=after.model.model), now)
        wider = _WIDENING * jnp.sqrt(before.model.reach)
        return now, wider, jnp.where(done, 0, before.running)

    epochs = tasks.max_epochs.astype(now.shortfall.dtype)
    travel = tasks.config.learning_rate * now.shortfall * epochs
    first = now, jnp.fmin(_NET_DRIFT * travel, _FIRST_REACH), now.running
    return lax.while_loop(lambda carry: (carry[2] > 0).any(), attempt, first)[0]
