"""A progress bar that appears only on long jobs."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator

import jax
lazy from tqdm import tqdm

_QUIET_SECONDS = 2.0  # counted from the first result, since compiling is no sign of a long job

Advance = Callable[[int], None]
"""Reports that so many more fits have finished."""


@contextlib.contextmanager
def progress_bar(total: int, wanted: bool) -> Iterator[Advance]:
    """Count finished fits towards ``total``. Of several processes, only the first shows a bar."""
    bar, done, quiet_until = None, 0, math.inf

    def advance(count: int) -> None:
        nonlocal bar, done, quiet_until
        done = min(done + count, total)
        quiet_until = min(quiet_until, time.monotonic() + _QUIET_SECONDS)
        if bar is not None:
            bar.update(done - bar.n)
        elif wanted and done < total and time.monotonic() > quiet_until and not jax.process_index():
            bar = stack.enter_context(tqdm(total=total, initial=done, unit="fit"))

    with contextlib.ExitStack() as stack:
        yield advance
        advance(total)  # some fits may have turned out to be needless
