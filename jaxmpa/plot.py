"""Pictures of data, boundaries and training. Needs matplotlib: the ``plot`` extra.

Each function draws on ``ax``, or on a new figure if it is None, and returns the Axes;
:func:`animate` returns the animation.
"""

import itertools
import math
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmpa._data import inputs
from jaxmpa.prediction import UNSCORABLE, accuracy, decision_function
from jaxmpa.result import Fit, History
from jaxmpa.status import raise_on_failure

try:
    import matplotlib.pyplot as plt
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes
    from mpl_toolkits.mplot3d.art3d import Poly3DCollection
except ImportError as error:
    raise ImportError("jaxmpa.plot needs matplotlib; install the 'plot' extra") from error

_CLASSES = ("#3b7dd8", "o"), ("#e8743b", "^")
_MOST_DRAWN = 100  # boundaries of a batch
_INK, _ACCENT = "#222222", "#1a9850"


def _axes(
    fit: Fit, ax: Axes | None, dimensions: tuple[int, ...] = (2, 3), many: bool = False
) -> Any:
    """Axes that suit one successful fit, or ``many``."""
    d = fit.boundary.n_features
    if fit.shape and not many:
        raise ValueError(f"this draws one fit, not a batch of shape {fit.shape}; pass fits[i]")
    raise_on_failure(fit.status, "cannot draw a failed fit: ")
    if d not in dimensions:
        raise ValueError(f"this draws {' or '.join(map(str, dimensions))} features, not {d}")
    if ax is not None and (ax.name == "3d") != (d == 3):
        raise ValueError(f"{d} features need {d}-D axes")
    return ax or plt.figure().add_subplot(projection="3d" if d == 3 else None)


def _history(fit: Fit) -> History:
    if fit.history is None:
        raise ValueError("the fit has no history; train with Config(history='epoch' or 'update')")
    return fit.history


def _length(fit: Fit) -> int:
    """The entries of the history before it starts to repeat itself."""
    return 1 + int(np.max(fit.n_epochs if _history(fit).row is None else fit.n_updates))


def _limits(*tables: Any) -> np.ndarray:
    """The lowest and the highest corner of a box around the tables, with a border."""
    rows = np.concatenate([np.reshape(table, (-1, table.shape[-1])) for table in tables])
    low, high = np.nanmin(rows, 0), np.nanmax(rows, 0)
    border = 0.12 * np.where(high > low, high - low, 1)
    return np.stack([low - border, high + border])


def _section(normal: np.ndarray, offset: float, box: np.ndarray) -> np.ndarray:
    """The corners, in order, of the polygon in which a plane cuts a 3-D box."""
    corners = []
    for a, b in itertools.combinations(np.array(list(itertools.product(*box.T))), 2):
        at_a, at_b = a @ normal + offset, b @ normal + offset
        if np.count_nonzero(a != b) == 1 and (at_a > 0) != (at_b > 0):
            corners.append(a + (b - a) * at_a / (at_a - at_b))
    if not corners:
        return np.empty((0, 3))
    around = (corners - np.mean(corners, 0)) @ np.linalg.svd(normal[None])[2][1:].T
    return np.array(corners)[np.argsort(np.arctan2(*around.T))]


def _grid(box: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*np.linspace(box[0], box[1], 200).T), axis=-1)


def _surface(fit: Fit, box: np.ndarray, ax: Any, opacity: float = 1.0) -> np.ndarray:
    """Draw the boundary within the box, and return some points on it. A faint one is not shaded."""
    if box.shape[1] == 3:
        if not hasattr(fit.boundary, "plane"):
            raise ValueError("a curved boundary can be drawn for 2 features only")
        polygon = _section(np.asarray(fit.plane.normal, float), float(fit.plane.offset), box)
        if len(polygon):
            ax.add_collection3d(Poly3DCollection([polygon], color=_INK, alpha=0.15 * opacity))
        return polygon
    scores = np.asarray(decision_function(fit, grid := _grid(box)))
    if not scores.min() < 0 < scores.max():
        return np.empty((0, 2))
    layers, shades = (*np.moveaxis(grid, -1, 0), scores), [colour for colour, _ in _CLASSES]
    if opacity == 1:
        ax.contourf(*layers, [scores.min(), 0, scores.max()], colors=shades, alpha=0.08)
    line = ax.contour(
        *layers, [0], colors=_INK, linewidths=1.6 if opacity == 1 else 0.7, alpha=opacity
    )
    return line.get_paths()[0].vertices


def _band(fits: Fit, box: np.ndarray, ax: Any) -> None:
    """Each boundary as a faint line, over the region where the middle 80% of them pass."""
    size = math.prod(fits.shape)
    drawn = np.linspace(0, size - 1, min(size, _MOST_DRAWN)).round().astype(int)
    fits = jax.tree.map(np.asarray, fits)[np.unravel_index(drawn, fits.shape)]
    for fit in fits:
        _surface(fit, box, ax, opacity=min(2 / math.sqrt(len(fits) + 4), 0.8))
    if box.shape[1] == 2:
        grid = _grid(box)
        share = np.mean(np.asarray(decision_function(fits[:, None], grid)) > 0, axis=0)
        ax.contourf(*np.moveaxis(grid, -1, 0), share, [0.1, 0.9], colors=_ACCENT, alpha=0.25)


def _draw(fit: Fit, X: np.ndarray, y: np.ndarray, box: np.ndarray, ax: Any) -> None:
    labels, size = np.reshape(fit.classes, (-1, 2))[0], np.clip(4000 / len(X), 6, 50)
    for label, (colour, marker) in zip(np.asarray(labels), _CLASSES, strict=True):
        rows = X[y.astype(label.dtype) == label]
        ax.scatter(
            *rows.T, s=size, c=colour, marker=marker, lw=0, alpha=0.8, label=f"class {label}"
        )
    ax.set(**{f"{name}lim": span for name, span in zip("xyz", box.T, strict=False)})
    if fit.shape:
        return _band(fit, box, ax)
    surface = _surface(fit, box, ax)
    if hasattr(fit.boundary, "points"):
        style = {"s": 55, "c": "white", "edgecolors": _INK, "lw": 1.6, "zorder": 5}
        ax.scatter(*np.asarray(fit.points).T, **style, label="moving points")
    if hasattr(fit.boundary, "plane") and len(surface):
        normal, sides = np.asarray(fit.plane.normal), box[1] - box[0]
        flat = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.006, "zorder": 4}
        arrow = 0.15 * normal / np.abs(normal / sides).max()
        ax.quiver(*surface.mean(0), *arrow, color=_ACCENT, **(flat if len(normal) == 2 else {}))
        if sides.max() < 4 * sides.min():  # then the normal can look perpendicular
            ax.set_aspect("equal")


def _table(fit: Fit, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    X, y, _ = inputs.as_data(X, y, None)
    if X.shape[1:] != (fit.boundary.n_features,):
        raise ValueError(f"X must have shape (rows, {fit.boundary.n_features}), not {X.shape}")
    pairs = np.unique(np.reshape(np.asarray(fit.classes), (-1, 2)), axis=0)
    if len(pairs) > 1:
        raise ValueError(f"the fits are of different pairs of classes, {pairs.tolist()}; pick one")
    if not np.isin(np.asarray(y).astype(pairs.dtype), pairs).any():
        raise ValueError(f"y holds neither of the fit's classes, {pairs[0].tolist()}")
    return np.asarray(X, float), np.asarray(y)


def boundary(fit: Fit, X: ArrayLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """The data with the boundary, its normal and its points, for 2 or 3 features.

    A batch is drawn as a band of up to 100 boundaries. The picture fills the limits of ``ax`` if
    those have been set, and else frames the data and the points.
    """
    axes = _axes(fit, ax, many=True)
    X, y = _table(fit, X, y)
    box = _limits(X, X if fit.shape else np.asarray(getattr(fit.boundary, "points", X)))
    for i, name in enumerate("xyz"[: X.shape[1]]):
        if not getattr(axes, f"get_autoscale{name}_on")():
            box[:, i] = getattr(axes, f"get_{name}lim")()
    _draw(fit, X, y, box, axes)
    return axes


def paths(fit: Fit, ax: Axes | None = None) -> Axes:
    """The path of each point, from a cross at its start. Needs a history."""
    axes = _axes(fit, ax)
    tracks = np.asarray(_history(fit).points)[: _length(fit)]
    for track in tracks.swapaxes(0, 1):
        axes.plot(*track.T, color=_ACCENT, lw=1.4, zorder=4)
    axes.scatter(*tracks[0].T, marker="x", c=_ACCENT, zorder=4, label="start")
    return axes


def update(fit: Fit, X: ArrayLike, number: int = 1, ax: Axes | None = None) -> Axes:
    """The vectors of one update, counted from 1: the paper's Figure 1. Needs history="update"."""
    axes, history = _axes(fit, ax, (2,)), _history(fit)
    if history.row is None or history.target is None:
        raise ValueError("this needs the paper's rule and Config(history='update')")
    if not 1 <= number <= fit.n_updates:
        raise ValueError(f"number must be from 1 to {fit.n_updates}, not {number}")
    before, after = np.asarray(history.points)[number - 1 : number + 1]
    d = np.asarray(inputs.as_array(X, "X"), float)[int(history.row[number])]
    k, g = np.abs(after - before).sum(1).argmax(), np.asarray(history.target[number])
    c = before[k]
    axes.axline(*before, color=_INK, lw=1.2, label="before")
    axes.axline(*after, color=_ACCENT, lw=1.2, ls="--", label="after")
    arrows = (
        ("u", d, c, "gray"),
        ("w", d, g, "gray"),
        ("v", c, g, _INK),
        ("t", c, after[k], _ACCENT),
    )
    for name, tail, head, colour in arrows:
        style = {"arrowstyle": "-|>", "color": colour, "lw": 3 if name == "t" else 1.3}
        axes.annotate("", head, tail, arrowprops={**style, "shrinkA": 0, "shrinkB": 0})
        beside = {"xytext": (4, 5), "textcoords": "offset points", "color": colour}
        axes.annotate(rf"$\vec{{{name}}}$", (tail + head) / 2, size=13, **beside)
    for name, point in (("d: the mistake", d), ("c: nearest point", c), ("g: other class", g)):
        out = point - (c + d + g) / 3
        place = {"ha": "left" if out[0] > 0 else "right", "va": "bottom" if out[1] > 0 else "top"}
        axes.annotate(name, point, xytext=4 * np.sign(out), textcoords="offset points", **place)
    axes.scatter(*np.vstack([before, d, g]).T, c=_INK, s=22, zorder=5)
    axes.margins(0.4)
    axes.set_aspect("equal", adjustable="datalim")
    return axes


def learning_curve(
    fits: Fit,
    ax: Axes | None = None,
    label: str | None = None,
    *,
    X_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
) -> Axes:
    """The median training errors over time, in a band that holds 80% of the batch.

    With test data, which broadcasts against the batch, it shows the share of those rows that are
    wrong instead.
    """
    history = _history(fits)
    raise_on_failure(fits.status, "cannot draw failed fits: ")
    errors, name = np.asarray(history.errors)[..., : _length(fits)], "training errors"
    if X_test is not None or y_test is not None:
        X, y, weight = inputs.as_data(X_test, y_test, None)
        weight = None if weight is None else weight[..., None, :]  # a list of tables is padded
        over_time = fits.at(np.arange(errors.shape[-1])), X[..., None, :, :], y[..., None, :]
        errors, name = 1 - np.asarray(accuracy(*over_time, sample_weight=weight)), "test error rate"
        if np.isnan(errors).any():
            raise ValueError(f"cannot draw the test errors: {UNSCORABLE}")
    ax = ax or plt.figure().add_subplot()
    low, median, high = np.percentile(errors.reshape(-1, errors.shape[-1]), [10, 50, 90], axis=0)
    (line,) = ax.plot(median, label=label)
    ax.fill_between(np.arange(len(median)), low, high, color=line.get_color(), alpha=0.2, lw=0)
    ax.set(xlabel="epoch" if history.row is None else "update", ylabel=name)
    return ax


def animate(
    fit: Fit, X: ArrayLike, y: ArrayLike, ax: Axes | None = None, frames: int = 60
) -> FuncAnimation:
    """Training as an animation of at most ``frames`` frames. Needs a history."""
    axes, history, length = _axes(fit, ax), _history(fit), _length(fit)
    X, y = _table(fit, X, y)
    box = _limits(X, np.asarray(getattr(history.boundary, "points", X)))

    def show(time: int) -> list[Any]:
        axes.clear()
        _draw(fit.at(time), X, y, box, axes)
        unit = "epoch" if history.row is None else "update"
        axes.set_title(f"{unit} {time}: {float(history.errors[time]):g} errors")
        return []

    times = np.linspace(0, length - 1, min(frames, length)).round().astype(int).tolist()
    return FuncAnimation(axes.figure, show, times, interval=120)
