"""Results do not depend on the number of devices or processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import worker
from common import assert_same

pytestmark = pytest.mark.thorough

ROOT = Path(__file__).parents[1]


def launch(*commands, **variables):
    environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()}
    environment |= {
        "JAX_PLATFORMS": "cpu",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'bench'}",
        **variables,
    }
    processes = [
        subprocess.Popen(
            [sys.executable, worker.__file__, *map(str, command)], env=environment, stdout=-1
        )
        for command in commands
    ]
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(commands)
    return outputs


@pytest.fixture(scope="module")
def expected():
    return worker.results()


def test_several_devices_and_shard_map(tmp_path, expected):
    launch([tmp_path / "out.npz"], JAX_NUM_CPU_DEVICES="4")
    assert_same(dict(np.load(tmp_path / "out.npz")), expected)


def test_two_processes_on_loopback(tmp_path, expected):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    first, second = launch(*([tmp_path / f"{i}.npz", port, i] for i in (0, 1)))
    for i in (0, 1):
        assert_same(dict(np.load(tmp_path / f"{i}.npz")), expected)
    report = json.loads(first.splitlines()[-1])
    assert "2 process" in report["machine"]
    assert report["table_1"]["MPA"]["test"] > 0.9
    assert b"table_1" not in second
