"""Whole programs compiled to a GPU's machine code with no GPU present. None of them is run.

XLA, Mosaic and ptxas all take part, so this needs the ``cuda`` extra.
"""

import functools
import importlib.util
import re
from unittest import mock

import jax
import pytest
from common import KEY, blobs, keys
from cuda import H100, T4, chunk_of
from jax.experimental import topologies

import jaxmpa
from jaxmpa import Config
from jaxmpa._backend import devices
from jaxmpa._engines.gpu import trial
from jaxmpa._fit.program import solve_chunk

has_plugin = importlib.util.find_spec("jax_cuda13_plugin") is not None
pytestmark = pytest.mark.skipif(not has_plugin, reason="needs the cuda extra")

TARGET = """
platform_name: "CUDA" device_description_str: "{name}" dnn_version_info {{ major: 9 minor: 10 }}
gpu_device_info {{
  cuda_compute_capability {{ {capability} }}
  core_count: {cores} fpus_per_core: {units} clock_rate_ghz: 1.6
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: {threads}
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 shared_memory_per_block: 49152
  shared_memory_per_block_optin: {shared} shared_memory_per_core: {shared}
  device_memory_size: 16000000000 memory_bandwidth: 300000000000 l2_cache_size: 4194304
  driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
  dnn_version: "9.10.0"
}}
"""
HOPPER = "major: 9 feature_extension: ACCELERATED_FEATURES"
MODELS = {
    H100: {"capability": HOPPER, "cores": 132, "units": 128, "threads": 2048, "shared": 232448},
    T4: {
        "capability": "major: 7 minor: 5",
        "cores": 40,
        "units": 64,
        "threads": 1024,
        "shared": 65536,
    },
}


def the_sweep():
    data = jaxmpa.datasets.blobs_sweep()
    jaxmpa.fit_batch(keys(500), data.X_train, data.y_train, Config.paper())


def seeds(n, d, config, **options):
    return lambda: jaxmpa.fit_batch(keys(300), *blobs(n, d), config, **options)


def permutations():
    jaxmpa.permutation_test_score(KEY, *blobs(200, 20), n_permutations=99)


def compiled_for(gpu, job, monkeypatch):
    """The lowered and the compiled text of the job's program, and its number of problems."""
    monkeypatch.setattr(devices, "accelerators", lambda: [gpu])
    monkeypatch.setattr(trial, "_fault", lambda *_: None)  # the check would run on the GPU
    monkeypatch.setattr(trial, "_passes", functools.cache(trial._passes.__wrapped__))
    target = TARGET.format(name=gpu.device_kind, **MODELS[gpu])
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    on_gpu = jax.sharding.make_single_device_sharding(topology.devices[0])
    chunk, static = chunk_of(job)
    types = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=on_gpu), chunk)
    traced = jax.jit(functools.partial(solve_chunk, **static)).trace(types)
    with mock.patch("jax.extend.backend.get_default_device", lambda: gpu):
        lowered = traced.lower()
    return lowered.as_text(), lowered.compile().as_text(), len(chunk.numbers)


def loops_over_problems(lowered, size):
    """Such a loop cuts one problem from the batch. jaxlib's QR has one of its own inside."""
    return bool(re.search(rf"sizes = \[1[,\]].*: \(tensor<{size}x|geqrf|orgqr", lowered))


@pytest.mark.parametrize(
    ("gpu", "job", "kernels"),
    [
        pytest.param(H100, the_sweep, 1, id="the sweep"),
        pytest.param(H100, seeds(569, 30, Config()), 1, id="seeds"),
        pytest.param(H100, seeds(500, 2, Config(boundary="oriented")), 1, id="a curve"),
        pytest.param(H100, seeds(100, 4, Config(history="epoch")), 0, id="a history"),
        pytest.param(H100, seeds(150, 400, Config(rule="shared")), 1, id="a wide table"),
        pytest.param(H100, permutations, 1, id="cross-validation"),
        pytest.param(T4, the_sweep, 0, id="the sweep on a T4"),
    ],
)
def test_a_job_takes_its_engine_and_all_its_problems_at_once(monkeypatch, gpu, job, kernels):
    lowered, compiled, size = compiled_for(gpu, job, monkeypatch)
    assert len(re.findall(r'custom_call_target="mosaic_gpu', compiled)) == kernels
    assert size > 100
    assert not loops_over_problems(lowered, size)


def test_the_check_notices_a_loop_over_the_problems(monkeypatch):
    job = seeds(40, 2, Config.paper(), engine="seek")
    lowered, _, size = compiled_for(H100, job, monkeypatch)
    assert loops_over_problems(lowered, size)
