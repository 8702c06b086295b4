"""What is compiled and traced for one shape is let go once enough other shapes have been used."""

import gc
import weakref

import jax
import numpy as np
import pytest

from jaxmpa._backend import calls, xla

pytestmark = pytest.mark.thorough


def test_a_program_keeps_the_shapes_that_were_used_last(monkeypatch, uncached):
    monkeypatch.setattr(calls, "PROGRAMS_KEPT", 2)
    traced = []
    double = calls.program(lambda x: traced.append(len(x)) or 2 * x)

    def executables_after(*lengths):
        for n in lengths:
            assert np.asarray(double(np.ones(n, np.float32))).sum() == 2 * n
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    before = executables_after(1, 2, 1, 3, 1, 2)
    assert traced == [1, 2, 3, 2]
    assert executables_after(*range(4, 9)) <= before


@pytest.mark.parametrize("keeping_traces", [xla.traced_once, xla.one_kernel])
def test_the_traces_of_old_shapes_are_let_go(keeping_traces):
    constants = []

    @keeping_traces
    def shifted(x):
        constant = np.ones(len(x), np.float32)  # lives as long as the trace does
        constants.append(weakref.ref(constant))
        return x + constant

    for n in range(2, 40):
        jax.make_jaxpr(lambda x: shifted(x))(np.ones(n, np.float32))
    gc.collect()
    alive = {len(constant) for ref in constants if (constant := ref()) is not None}
    assert 39 in alive
    assert min(alive) > 20
