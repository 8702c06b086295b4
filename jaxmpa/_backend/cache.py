"""A private folder of compiled programs. Whatever goes wrong with it costs only a compilation."""

import contextlib
import functools
import hashlib
import os
import platform
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
import platformdirs
lazy from filelock import FileLock

MOST_BYTES = 512 << 20
"""Beyond these, the entries that were used longest ago are deleted."""

_SUFFIX = ".jaxmpa"
_LONGEST_WAIT = 120  # seconds, for another process that is compiling the same
_DIGEST = hashlib.sha256().digest_size


def _source(package: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(package.rglob("*.py"))))).digest()


# Read now, since the files may be edited or upgraded while this process still runs the old code.
_SOURCE = _source(Path(__file__).parents[1])


@functools.cache
def _installation() -> str:
    """Our source, the libraries' versions, and the processor, whose features the code may use."""
    try:
        with open("/proc/cpuinfo") as lines:
            first = lines.read(1 << 14).partition("\n\n")[0]
        processor = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first, re.M)
    except OSError:
        processor = []
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__  # type: ignore[attr-defined]
    machine = platform.machine(), processor or platform.node(), os.cpu_count()
    return repr((_SOURCE, versions, machine))


def _name(description: Any, device: Any) -> str:
    """A hash of all that the entry depends on."""
    settings = [item for item in jax.config.values.items() if not re.search("cache|log", item[0])]
    hardware = device.device_kind, device.id, device.client.platform_version
    whole = description, _installation(), hardware, sorted(settings), os.environ.get("XLA_FLAGS")
    return hashlib.sha256(repr(whole).encode()).hexdigest()


def _is_private(status: os.stat_result) -> bool:
    """Loading an entry runs code, so nobody else may have written it. Windows has no such bits."""
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return os.name == "nt" or (status.st_uid == os.getuid() and not shared)


def _folder() -> Path | None:
    with contextlib.suppress(OSError, RuntimeError):
        if name := os.environ.get("JAXMPA_CACHE_DIR", platformdirs.user_cache_dir("jaxmpa")):
            (folder := Path(name).expanduser()).mkdir(0o700, parents=True, exist_ok=True)
            return folder if _is_private(folder.stat()) else None
    return None


def _read[T](path: Path, load: Callable[[bytes], T]) -> T | None:
    with contextlib.suppress(Exception), path.open("rb") as file:
        digest, content = file.read(_DIGEST), file.read()
        if _is_private(os.fstat(file.fileno())) and digest == _digest(path, content):
            with contextlib.suppress(OSError):
                path.touch()
            return load(content)
    return None


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _write(path: Path, content: bytes) -> None:
    handle, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)  # only its owner can read it
    try:
        with open(handle, "wb") as file:
            file.write(_digest(path, content) + content)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    entries, total = [(entry.stat(), entry) for entry in path.parent.glob(f"*{_SUFFIX}")], 0
    for status, entry in sorted(entries, key=lambda both: -both[0].st_mtime_ns):
        if (total := total + status.st_size) > MOST_BYTES:
            entry.unlink(missing_ok=True)


@contextlib.contextmanager
def _alone_with(path: Path) -> Iterator[None]:
    """Wait for any other process that is making this entry. A few hundred locks serve all."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(path.with_name(f"{path.name[:2]}.lock"), _LONGEST_WAIT))
        yield


def kept[T](
    description: Any,
    device: Any,
    make: Callable[[bool], T],
    dump: Callable[[T], bytes],
    load: Callable[[bytes], T],
) -> T:
    """What ``make`` gives, or gave to an earlier process for a ``description`` of the same repr.

    It is told whether its result will be kept.
    """
    if (folder := _folder()) is None:
        return make(False)
    path = folder / (_name(description, device) + _SUFFIX)
    if (found := _read(path, load)) is not None:
        return found
    with _alone_with(path):
        if (found := _read(path, load)) is None:
            found = make(True)
            with contextlib.suppress(Exception):
                _write(path, dump(found))
    return found
