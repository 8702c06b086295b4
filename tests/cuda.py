"""Stand-ins for NVIDIA GPUs, and the program that JAX would hand to one."""

import dataclasses
import re
from unittest import mock

import jax
import pytest
from jax.extend.mlir import ir
from jax.interpreters import mlir
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

from jaxmpa._batch import batch, planning


@dataclasses.dataclass(frozen=True)
class Gpu:
    device_kind: str
    compute_capability: str
    platform: str = "gpu"

    def memory_stats(self):
        return {"bytes_limit": 60e9}


T4, A100, H100 = Gpu("Tesla T4", "7.5"), Gpu("NVIDIA A100", "8.0"), Gpu("NVIDIA H100", "9.0")


class Stopped(Exception):
    """Ends a job once what a test wants of it is known."""


def chunk_of(job, gpu=H100):
    """The arguments of the first program that ``job()`` calls, if it is planned for a GPU."""
    plan = planning.plan

    def for_a_gpu(size, shape, config, n_bytes, devices, options):
        found = plan(size, shape, config, n_bytes, [gpu or devices[0]], options)
        return found._replace(devices=devices)  # which hold the arrays on their way

    def stop(chunk, **static):
        raise Stopped(chunk, static)

    with (
        mock.patch.object(planning, "plan", for_a_gpu),
        mock.patch.object(planning.Plan, "platform", "gpu" if gpu else "cpu"),
        mock.patch.object(batch, "_solve", stop),
        jax.default_device("cpu"),
        pytest.raises(Stopped) as stopped,
    ):
        job()
    return stopped.value.args


def lowered(function, *args, gpu=H100):
    """The CUDA program, checked for reduced precision and for attributes meant for CPUs."""
    mesh = AbstractMesh((), (), abstract_device=AbstractDevice(gpu.device_kind, None, "gpu"))
    # Mosaic reads the compute capability from the default device.
    as_default = mock.patch("jax.extend.backend.get_default_device", lambda: gpu)
    with use_abstract_mesh(mesh), as_default:
        text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    for product in re.findall(r"stablehlo\.(?:dot|convolution).*", text):
        assert "precision = [HIGHEST, HIGHEST]" in product
    assert not re.search("xla_cpu|inlineable|lapack", text)
    return text


def architectures(text):
    """The major compute capability that each Mosaic kernel of a program was lowered for."""
    with mlir.make_ir_context() as context:
        context.allow_unregistered_dialects = True
        codes = [ir.Attribute.parse(quoted) for quoted in re.findall(r'module = (".*?")', text)]
        kernels = [ir.Module.parse(ir.StringAttr(code).value_bytes) for code in codes]
        return [int(kernel.operation.attributes["mosaic_gpu.arch_major"]) for kernel in kernels]
