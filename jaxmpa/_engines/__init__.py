"""Engines decide in what order and shape to call a rule. They know no rule by name."""

from functools import partial
from typing import Any, Literal, get_args

import jax
from jax import lax

from jaxmpa._engines import lanes, seek, shortlists
from jaxmpa._engines.epoch import Progress, Task
lazy from jaxmpa._engines.gpu import fused, trial

Engine = Literal["auto", "seek", "lanes", "fused", "fused-interpreted"]
ENGINES = get_args(Engine)


def check(engine: str, device: Any) -> None:
    """Refuse an engine that does not exist, or that cannot run on ``device``."""
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}")
    if engine.startswith("fused"):
        fused.check_device(device, interpret=engine != "fused")


def has_kernel(tasks: Task, now: Progress) -> bool:
    """Whether "auto" trains these shapes in a GPU kernel. The first call checks it on the GPU."""
    return trial.passes(tasks, now)


def batches(engine: str, n_problems: int, n_features: int) -> bool:
    """Whether, on a CPU, ``engine`` may train these problems together, and not one by one."""
    return lanes.may_pay(n_problems, n_features) if engine == "auto" else engine != "seek"


def train(tasks: Task, now: Progress, engine: str, platform: str) -> Progress:
    """Train the problems along the first axis to the end. "auto" chooses from shapes alone."""
    if tasks.config.max_epochs == 0:
        return now
    if engine.startswith("fused"):
        return fused.train(tasks, now, interpret=engine != "fused")
    run = partial(lanes.train, platform=platform)
    if platform != "cpu":
        in_shard_map = jax.typeof(now.running).manual_axis_type.varying
        if engine == "auto" and not in_shard_map and has_kernel(tasks, now):
            # Under a jit, the platform was a guess.
            return lax.platform_dependent(tasks, now, cuda=fused.train, default=run)
        return (seek.train if engine == "seek" else run)(tasks, now)
    (_, n, d), listed = tasks.rows.x.shape, shortlists.applies(tasks, now)
    if engine == "seek" or (engine == "auto" and not lanes.beats_seeking(now, d, listed)):
        return shortlists.train(seek.train, tasks, now, n) if listed else seek.train(tasks, now)
    if listed:  # a lane gathers each target itself, which pays only on a short list
        now = shortlists.train(run, tasks, now, -(-n // 2))
    return run(tasks, now)
