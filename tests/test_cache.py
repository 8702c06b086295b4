"""Programs kept on disk are never wrong and never in the way."""

import errno
import io
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs

import jaxmpa
from jaxmpa._backend import cache, calls, compiler

pytestmark = [pytest.mark.oldest, pytest.mark.skipif(os.name == "nt", reason="uses POSIX modes")]
X = np.float32([1234.5678, 8765.4321, 3141.5927])
TRACES = []


def doubled(x, *, times=2, model=None):
    TRACES.append(x.shape)
    return times * x


def compiles(x=X, **static):
    """Whether a process with nothing in memory has to trace the program. Its result is right."""
    before = len(TRACES)
    assert_same(calls.program(doubled)(x, **static), static.get("times", 2) * x, 1e-6)
    return len(TRACES) > before


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXMPA_CACHE_DIR", str(tmp_path / "programs"))
    return tmp_path / "programs"


def entries(folder):
    return sorted(folder.glob("*.jaxmpa"))


def test_a_hit_is_not_traced_and_holds_no_data(folder):
    assert compiles() and not compiles() and not compiles(X + 1)
    (entry,) = entries(folder)
    assert not any(value.tobytes() in entry.read_bytes() for value in X)
    assert folder.stat().st_mode & 0o077 == entry.stat().st_mode & 0o077 == 0


def test_the_default_folder_is_the_users_and_an_empty_name_turns_it_off(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / name))
    monkeypatch.setenv("JAXMPA_CACHE_DIR", "")
    assert compiles() and compiles() and not any(tmp_path.iterdir())
    monkeypatch.delenv("JAXMPA_CACHE_DIR")
    assert compiles() and len(entries(tmp_path / "jaxmpa")) == 1


def test_the_key_holds_the_arguments_and_the_settings(monkeypatch):
    assert compiles() and compiles(X[:2]) and compiles(X.astype(np.int32)) and compiles(times=3)
    for setting in (jax.enable_x64(True), jax.default_matmul_precision("highest")):
        with setting:
            assert compiles()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert compiles()
    in_memory = calls.program(doubled)
    in_memory(X)
    monkeypatch.setitem(compiler.OPTIONS, "xla_cpu_prefer_vector_width", 128)
    before = len(TRACES)
    in_memory(X)
    assert len(TRACES) > before


@pytest.mark.parametrize("change", ["source", "jax", "jaxlib", "processor"])
def test_the_key_holds_the_installation(tmp_path, monkeypatch, change):
    (tmp_path / "rule.py").write_text("rate = 1")
    cpuinfo = ["flags : sse2 avx2\n\n"]
    monkeypatch.setattr(cache, "_SOURCE", cache._source(tmp_path))
    monkeypatch.setattr(cache, "open", lambda _: io.StringIO(cpuinfo[0]), raising=False)
    describe = cache._installation.__wrapped__
    before = describe()
    assert describe() == before
    if change == "source":
        (tmp_path / "rule.py").write_text("rate = 2")
        assert describe() == before  # until the edited code is imported
        monkeypatch.setattr(cache, "_SOURCE", cache._source(tmp_path))
    elif change == "processor":
        cpuinfo[0] = "flags : sse2\n\n"
    else:
        monkeypatch.setattr(f"{change}.__version__", "99")
    assert describe() != before


def test_a_rule_of_ones_own_is_never_kept(folder):
    class Own(jaxmpa.rules.SharedRule):
        pass

    for rule, kept in ((Own(), False), ("shared", True)):
        model = jax.tree.structure(jaxmpa.Config(rule=rule))
        assert compiles(model=model) and compiles(model=model) != kept
        assert len(entries(folder)) == kept


@pytest.mark.parametrize("shared", ["folder", "entry", "owner"])
def test_what_others_can_write_is_not_read(folder, monkeypatch, shared):
    assert compiles()
    if shared == "owner":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if shared == "folder" else entries(folder)[0]).chmod(0o770)
    assert compiles()


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another program"])
def test_a_damaged_entry_is_made_again(folder, damage):
    assert compiles(times=3)
    other = entries(folder)[0].read_bytes()
    entries(folder)[0].unlink()
    assert compiles()
    (entry,) = entries(folder)
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(
        {"empty": b"", "cut": content[:99], "flipped": content, "another program": other}[damage]
    )
    assert compiles() and not compiles()


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ("os.replace", errno.ENOSPC),
        ("tempfile.mkstemp", errno.ENOSPC),
        ("os.open", errno.EROFS),
        ("pathlib.Path.mkdir", errno.EROFS),
    ],
)
def test_a_full_or_read_only_disk_leaves_no_error_and_no_part(folder, monkeypatch, step, code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(step, fail)
        assert compiles() and compiles()
    assert not entries(folder)


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    assert compiles()
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * entries(folder)[0].stat().st_size)
    for times, expected in ((3, True), (None, False), (5, True), (None, False), (3, True)):
        time.sleep(0.02)  # file times are coarse
        assert (compiles(times=times) if times else compiles()) == expected
    assert len(entries(folder)) == 2 and (folder / "notes.txt").exists()


def in_processes(count, script, **variables):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", **variables}
    command = {"args": [sys.executable, "-c", script], "cwd": Path(__file__).parents[1]}
    processes = [subprocess.Popen(**command, env=environment, stdout=-1) for _ in range(count)]
    outputs = [process.communicate(timeout=400)[0].decode() for process in processes]
    assert not any(process.returncode for process in processes)
    return outputs


SLOW_TO_TRACE = """
import time, numpy as np
from jaxmpa._backend import calls
def slow(x):
    print("traced", time.sleep(3))
    return x + 1
print(calls.program(slow)(np.float32([1])))
"""


def test_eight_processes_compile_a_program_once():
    outputs = in_processes(8, SLOW_TO_TRACE)
    assert sum("traced" in output for output in outputs) == 1
    assert all(output.endswith("[2.]\n") for output in outputs)


A_WIDE_FIT = """
import jax, jaxmpa, numpy as np
from jaxmpa._backend import compiler
compiler.OPTIONS["xla_backend_optimization_level"] = 0
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
X = np.random.default_rng(0).normal(size=(200, 300))
print(jaxmpa.MPAClassifier(rule="shared").fit(X, X[:, 0] > 0).coef_.sum(), len(events))
"""


def test_a_new_process_neither_traces_nor_lowers_beside_jaxs_own_cache(tmp_path):
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    first, second = (in_processes(1, A_WIDE_FIT, **own)[0].split() for _ in range(2))
    assert first[0] == second[0] and int(first[1]) > int(second[1]) == 0


def test_the_programs_of_every_interface_can_be_kept(programs):
    (X, y), many = blobs(), np.arange(60) % 12
    jaxmpa.fit(KEY, X, y, jaxmpa.Config(max_epochs=np.int64(3)))
    jaxmpa.MPAClassifier().fit(X, many)
    jaxmpa.cross_val_score(KEY, X, y)
    assert len(programs) > 1 and all(calls._is_ours(program[-4:]) for program in programs)


def test_the_cache_changes_no_fit(request):
    kept = jaxmpa.fit(KEY, *blobs())
    request.getfixturevalue("uncached")
    assert_same(jaxmpa.fit(KEY, *blobs()), kept, 0)


@pytest.mark.parametrize("place", ["terminal", "notebook", "pipe"])
def test_a_long_wait_is_announced_where_someone_watches(monkeypatch, capsys, place):
    monkeypatch.setattr(calls, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    calls.program(lambda x: time.sleep(0.3) or x)(X)
    assert ("compiling" in capsys.readouterr().err) == (place != "pipe")
