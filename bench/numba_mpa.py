"""A hand-written, parallel Numba MPA: the native-code baseline for ``Config.paper()``.

It does the same work as jaxmpa: the bisector start, a pool of 64 members per class, the guard and
the early exit, in float32 with fast-math. Two dimensions get their own all-scalar loop.
"""

import numpy as np
from numba import njit, prange

_F = np.float32
_OPTIONS = {"fastmath": True, "error_model": "numpy", "boundscheck": False}


@njit(**_OPTIONS)
def _set_up(X: np.ndarray, y: np.ndarray, seed: int) -> tuple:
    """Centred rows, their signs, the centre, the bisector's normal and the pool."""
    n, d = X.shape
    members, counts, means = np.empty((2, n), np.int64), np.zeros(2, np.int64), np.zeros((2, d))
    sign = np.empty(n, _F)
    for i in range(n):
        c = int(y[i] > 0)
        members[c, counts[c]], sign[i] = i, 2 * c - 1
        counts[c] += 1
        for j in range(d):
            means[c, j] += X[i, j]
    low, high = means[0] / counts[0], means[1] / counts[1]
    centre, Z = (low + high) / 2, np.empty((n, d), _F)
    for i in range(n):
        for j in range(d):
            Z[i, j] = X[i, j] - centre[j]
    pool, state = np.empty((2, 64), np.int64), np.uint64(seed)
    for c in range(2):
        for slot in range(64):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            pool[c, slot] = members[
                c, ((state >> np.uint64(32)) * np.uint64(counts[c])) >> np.uint64(32)
            ]
    return Z, sign, centre, ((high - low) / np.sqrt(((high - low) ** 2).sum())).astype(_F), pool


@njit(**_OPTIONS)
def _train_line(
    Z: np.ndarray, sign: np.ndarray, normal: np.ndarray, pool: np.ndarray, settings: tuple
) -> float:
    rate, alpha, epochs = settings
    nx, ny, offset = normal[0], normal[1], _F(0)
    px, py, qx, qy = -ny, nx, ny, -nx
    for epoch in range(epochs):
        clean = True
        for i in range(len(Z)):
            x, y = Z[i, 0], Z[i, 1]
            lam = sign[i] * (nx * x + ny * y + offset)
            if lam >= 0:
                continue
            clean = False
            second = (qx - x) ** 2 + (qy - y) ** 2 < (px - x) ** 2 + (py - y) ** 2
            cx, cy, ox, oy = (qx, qy, px, py) if second else (px, py, qx, qy)
            g = pool[int(sign[i] < 0), (i + epoch) & 63]
            tx, ty = Z[g, 0] - cx, Z[g, 1] - cy
            scale = -rate * lam / np.sqrt(tx * tx + ty * ty + _F(1e-30))
            tx, ty, ex, ey = tx * scale, ty * scale, ox - cx, oy - cy
            gap, along = ex * ex + ey * ey, tx * ex + ty * ey
            if gap <= alpha * alpha and along > 0:
                tx, ty = tx - along / gap * ex, ty - along / gap * ey
            px, py, qx, qy = (px, py, qx + tx, qy + ty) if second else (px + tx, py + ty, qx, qy)
            shrink = _F(1) / np.sqrt((qx - px) ** 2 + (qy - py) ** 2)
            nx, ny = (py - qy) * shrink, (qx - px) * shrink
            offset = -(nx * px + ny * py)
        if clean:
            break
    normal[0], normal[1] = nx, ny
    return offset


@njit(inline="always", **_OPTIONS)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = _F(0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@njit(**_OPTIONS)
def _train_simplex(
    Z: np.ndarray, sign: np.ndarray, normal: np.ndarray, pool: np.ndarray, settings: tuple
) -> float:
    rate, alpha, epochs = settings
    n, d = Z.shape
    mirror = (normal * np.sign(normal.sum()) + d**-0.5).astype(_F)
    mirror /= np.sqrt(_dot(mirror, mirror))
    corners = (np.eye(d) - 1 / d).astype(_F)
    for k in range(d):
        corners[k] -= 2 * _dot(corners[k], mirror) * mirror
    size = _F(np.sqrt(d / max(d - 1, 1)))
    points, gradients, offset = corners * size, corners / size, _F(0)
    t, g, turned = np.empty(d, _F), np.empty(d, _F), np.empty(d, _F)
    for epoch in range(epochs):
        clean = True
        for i in range(n):
            score = offset
            for j in range(d):
                score += Z[i, j] * normal[j]
            lam = sign[i] * score
            if lam >= 0:
                continue
            clean, k, least = False, 0, _F(1e30)
            for m in range(d):
                distance = _F(0)
                for j in range(d):
                    distance += (points[m, j] - Z[i, j]) ** 2
                if distance < least:
                    k, least = m, distance
            target = pool[int(sign[i] < 0), (i + epoch) & 63]
            for j in range(d):
                t[j], g[j] = Z[target, j] - points[k, j], gradients[k, j]
            scale = -rate * lam / np.sqrt(_dot(t, t) + _F(1e-30))
            q, along = _dot(g, g) + _F(1e-30), _dot(g, t) * scale
            drop = along / q if q * alpha * alpha >= 1 and along < 0 else _F(0)
            for j in range(d):
                t[j] = t[j] * scale - drop * g[j]
                points[k, j] += t[j]
            lift, stretch = _dot(normal, t), _F(1) + along - drop * q
            shrink = _F(1) / np.sqrt(stretch * stretch + lift * lift * q)
            offset = _F(0)
            for j in range(d):
                turned[j] = (stretch * g[j] + lift * q * normal[j]) * shrink * shrink
                normal[j] = (stretch * normal[j] - lift * g[j]) * shrink
                offset -= normal[j] * points[k, j]
            for m in range(d):
                before, after = _F(0), _F(0)
                for j in range(d):
                    before += gradients[m, j] * g[j]
                    after += gradients[m, j] * t[j]
                before /= q
                after = before * stretch - after
                for j in range(d):
                    gradients[m, j] += after * turned[j] - before * g[j]
        if clean:
            break
    return offset


@njit(parallel=True, **_OPTIONS)
def _fit(X: np.ndarray, y: np.ndarray, order: np.ndarray, settings: tuple) -> np.ndarray:
    planes = np.empty((len(X), X.shape[2] + 1))
    for turn in prange(len(X)):
        b = order[turn]
        Z, sign, centre, normal, pool = _set_up(X[b], y[b], b)
        if X.shape[2] == 2:
            offset = _train_line(Z, sign, normal, pool, settings)
        else:
            offset = _train_simplex(Z, sign, normal, pool, settings)
        planes[b, 0], planes[b, 1:] = offset - (normal * centre).sum(), normal
    return planes


def fit(
    X: np.ndarray, y: np.ndarray, rate: float = 5e-5, epochs: int = 150, alpha: float = 0.5
) -> np.ndarray:
    """Train on ``X (problems, n, d)`` and 0/1 labels. Returns rows of (offset, normal)."""
    # Threads take contiguous runs of turns, and neighbouring datasets are alike: deal them out.
    order = np.argsort(np.arange(len(X)) % 64, kind="stable")
    return _fit(X, y, order, (_F(rate), _F(alpha), epochs))
