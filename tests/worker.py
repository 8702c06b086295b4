"""One process of tests/test_distributed.py: ``worker.py OUTPUT [PORT PROCESS_ID]``."""

import functools
import ipaddress
import sys

import jax
import jaxlib._jax
import numpy as np
import psutil
import pytest

import jaxmpa
from jaxmpa._backend import compiler
from jaxmpa._batch import batch


def results():
    from common import KEY, blobs, keys

    X, y = blobs(30, 2, batch=(7,))
    config = jaxmpa.Config.paper(learning_rate=0.05, max_epochs=3)
    test = jaxmpa.permutation_test_score(KEY, X[0], y[0], config, cv=3, n_permutations=2)
    return {
        "points": jaxmpa.fit_batch(keys(7), X, y, config).points,
        "null": test.permutation_scores,
    }


def results_lie_where_the_data_is():
    from common import KEY, blobs, keys

    (X, y), (_, second, third, _) = blobs(30, 2, batch=(7,)), jax.devices()
    config = jaxmpa.Config.paper(learning_rate=0.05, max_epochs=3)
    X, key = jax.device_put((X, KEY), second)
    for fits in (jaxmpa.fit_batch(keys(7), X, y, config), jaxmpa.fit(KEY, X[0], y[0], config)):
        assert fits.points.devices() == jaxmpa.accuracy(fits, X[0], y[0]).devices() == {second}
    with jax.default_device(third):
        host = np.asarray(X)
        assert jaxmpa.cross_val_score(key, host, y, config, cv=3).devices() == {second}
        assert jaxmpa.cross_val_score(KEY, host, y, config, cv=3).devices() == {third}


def on_several_devices():
    from common import assert_same, blobs, keys

    used, solve, put = set(), batch._solve, jax.device_put
    batch._solve = lambda *a, **k: used.add(jax.default_device.value) or solve(*a, **k)
    found = results()
    assert used >= set(jax.devices()) and jax.device_count() == 4
    results_lie_where_the_data_is()

    X, y = blobs(30, 2, batch=(320,))
    mesh = jax.make_mesh((4,), ("fits",), (jax.sharding.AxisType.Auto,))
    split = jax.P("fits")
    for size, config in (
        (4, jaxmpa.Config(max_epochs=2)),
        (320, jaxmpa.Config.paper(max_epochs=2)),
    ):
        over_keys = jax.vmap(lambda key, c=config: jaxmpa.fit(key, X[0], y[0], c))
        sharded = jax.jit(jax.shard_map(over_keys, mesh=mesh, in_specs=split, out_specs=split))
        expected = jaxmpa.fit_batch(keys(size), X[0], y[0], config)
        assert_same(sharded(keys(size)), expected)
    assert_same(jax.jit(over_keys)(put(keys(320), jax.NamedSharding(mesh, split))), expected)
    explicit = jax.make_mesh((4,), ("fits",), (jax.sharding.AxisType.Explicit,))
    with pytest.raises(ValueError, match="Explicit mesh axes"):
        jax.jit(over_keys)(put(keys(320), jax.NamedSharding(explicit, split)))
    return found


def in_two_processes(port, process_id):
    # Gloo would listen on the address of the host's name, whatever the coordinator's is.
    gloo = jaxlib._jax.make_gloo_tcp_collectives
    jaxlib._jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    sys.argv = [
        "sweep.py",
        "--layouts=2",
        "--repeats=1",
        "--learning-rate=0.01",
        "--no-peers",
        "--json",
    ]
    sys.argv += [f"--coordinator=127.0.0.1:{port}", "--processes=2", f"--process-id={process_id}"]
    import sweep

    sweep.main()
    assert jax.process_count() == 2
    found = results()
    own = int(process_id)
    with pytest.raises(ValueError, match="same keys, data and settings"):
        jaxmpa.fit_batch(jax.random.key(own), [[0.0], [1.0]], [0, 1])
    X, y = np.arange(6.0)[:, None], np.arange(6) // 2
    with pytest.raises(ValueError, match="same keys, data and settings"):
        jaxmpa.cross_val_score(jax.random.key(0), X + own, y, cv=2)
    if own:  # the other process takes no part
        assert jaxmpa.MPAClassifier().fit(X, y).score(X, y) == 1
    ends = [end for c in psutil.Process().net_connections() for end in (c.laddr, c.raddr) if end]
    assert ends and all(
        ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback for end in ends
    )
    return found


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    compiler.OPTIONS["xla_backend_optimization_level"] = 0
    np.savez(
        sys.argv[1], **(in_two_processes(*sys.argv[2:]) if sys.argv[2:] else on_several_devices())
    )
