"""Fits on disk: an .npz file of named arrays, with no pickle in it."""

import dataclasses
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmpa.boundaries import KINDS
from jaxmpa.result import Fit, History

FORMAT_VERSION = 1


def save(path: str | os.PathLike[str], fit: Fit) -> None:
    """Write one fit or a batch to exactly ``path``. If that fails, an existing file is unharmed."""
    if not isinstance(fit, Fit):
        raise ValueError(f"save takes a path and then a Fit, not {type(fit).__name__}")
    arrays: dict[str, Any] = {"jaxmpa_format": FORMAT_VERSION, "kind": fit.boundary.kind}
    for place, leaf in jax.tree.leaves_with_path(fit):
        arrays[jax.tree_util.keystr(place, simple=True, separator=".")] = np.asarray(leaf)
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    draft = target.with_name(f".{uuid.uuid4().hex}.npz.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _native(stored: Any) -> np.ndarray:
    """A stored array as JAX reads it. NumPy stores bfloat16 as two bytes of no type."""
    array = np.asarray(stored)
    if array.dtype == np.dtype("V2"):
        return array.view(jax.numpy.bfloat16)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def load(path: str | os.PathLike[str]) -> Fit:
    """Read what :func:`save` wrote. The leaves are NumPy arrays, exactly as they were saved.

    Raises:
        ValueError: if the file is truncated, is not a saved fit, or needs a newer jaxmpa.
    """
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = {name: _native(array) for name, array in archive.items()}
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError) as error:
            raise ValueError(
                f"{path} is truncated, damaged or not a jaxmpa file: {error}"
            ) from error
    version = arrays.get("jaxmpa_format")
    if version is None or version.shape or version.dtype.kind != "i":
        raise ValueError(f"{path} is not a jaxmpa file: it has no format version")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this jaxmpa's "
            f"{FORMAT_VERSION}; upgrade jaxmpa"
        )
    if (kind := str(arrays.get("kind"))) not in KINDS:
        raise ValueError(
            f"{path} holds a boundary of unknown kind {kind!r}; upgrade jaxmpa, or first import "
            "the module that defines it"
        )

    def build(cls: Any, prefix: str) -> Any:
        parts = {}
        for field in dataclasses.fields(cls):
            name = prefix + field.name
            if field.name == "boundary":
                parts["boundary"] = build(KINDS[kind], name + ".")
            elif name == "history" and any(key.startswith("history.") for key in arrays):
                parts["history"] = build(History, "history.")
            elif name in arrays:
                parts[field.name] = arrays[name]
            elif field.default is not None:
                raise ValueError(f"{path} is damaged: it lacks the array {name!r}")
        return cls(**parts)

    fit = build(Fit, "")
    if any(leaf.shape[: len(fit.shape)] != fit.shape for leaf in jax.tree.leaves(fit)):
        raise ValueError(f"{path} is damaged: its arrays disagree on the shape of the batch")
    return fit
