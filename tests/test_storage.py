import pickle
from pathlib import Path

import jax
import numpy as np
import pytest
from common import KEY, assert_same, blobs, keys

import jaxmpa
from jaxmpa import Config

VERSION_1 = Path(__file__).parent / "data" / "version_1.npz"


@pytest.mark.parametrize(
    "config",
    [Config(history="update", max_epochs=2), Config.perceptron(history="epoch", max_epochs=2)]
    + [Config(boundary=name, max_epochs=2) for name in ("oriented", "polynomial", "spline")],
)
def test_round_trip(tmp_path, config):
    X, y = blobs(d=2)
    fits = jaxmpa.fit_batch(keys(2), X, y == 1, config)
    for fit in (fits, fits[1]):
        jaxmpa.save(tmp_path / "fit", fit)
        loaded = jaxmpa.load(tmp_path / "fit")
        assert_same(loaded, fit, 0)
        assert_same(jaxmpa.predict(loaded, X), jaxmpa.predict(fit, X), 0)
    assert [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder .*absent"):
        jaxmpa.save(tmp_path / "absent" / "fit.npz", jaxmpa.load(VERSION_1))


def test_float64_opens_whole_in_32_bit_mode(tmp_path):
    with jax.enable_x64(True):
        fit = jax.tree.map(np.asarray, jaxmpa.fit(KEY, *blobs(), Config.paper(max_epochs=0)))
    jaxmpa.save(tmp_path / "fit.npz", fit)
    assert_same(jaxmpa.load(tmp_path / "fit.npz"), fit, 0)


@pytest.mark.oldest
def test_a_version_1_file_opens():
    """Two fits with history, of the rows 0, 1, 4, 5 and 0, 1, 8, 9 labelled 3, 3, 7, 7."""
    fits = jaxmpa.load(VERSION_1)
    assert_same(
        jaxmpa.decision_function(fits, [[0.0], [5.0]]), np.array([[-2.5, 2.5], [-4.5, 0.5]])
    )
    assert jaxmpa.predict(fits, [[3.0]]).tolist() == [[7], [3]]
    assert fits.history.points.shape == (2, 3, 1, 1)
    assert fits.kept_epoch is None and "kept_epoch=None" in repr(fits[0])


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "fit.npz"
    path.write_bytes(b"old")

    def disk_full(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", disk_full)
    with pytest.raises(OSError, match="disk full"):
        jaxmpa.save(path, jaxmpa.load(VERSION_1))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("keep", [0, 10, 1000, -30])
def test_truncated_and_foreign_bytes(tmp_path, keep):
    for content in (VERSION_1.read_bytes()[:keep], pickle.dumps([keep])):
        (tmp_path / "fit.npz").write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not a jaxmpa file"):
            jaxmpa.load(tmp_path / "fit.npz")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("jaxmpa_format", None, "not a jaxmpa file"),
        ("jaxmpa_format", 2, "version 2.*newer"),
        ("kind", "torus", "unknown kind 'torus'"),
        ("boundary.normal", None, "lacks the array 'boundary.normal'"),
        ("boundary.shift", np.ones(5), "disagree"),
        ("status", np.array([{}], object), "not a jaxmpa file"),
    ],
)
def test_altered_archives(tmp_path, name, value, cause):
    arrays = {**np.load(VERSION_1), name: value}
    np.savez(tmp_path / "fit.npz", **{k: v for k, v in arrays.items() if v is not None})
    with pytest.raises(ValueError, match=cause):
        jaxmpa.load(tmp_path / "fit.npz")
