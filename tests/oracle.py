"""The paper, slowly and to the letter, in NumPy. It shares no code with jaxmpa."""

import numpy as np


def plane(points):
    """§3.4: expand the determinant along its first row. Returns (a, c) with |a| = 1."""
    d = len(points)
    below = np.hstack([points, np.ones((d, 1))])
    cofactors = np.array([(-1) ** j * np.linalg.det(np.delete(below, j, 1)) for j in range(d + 1)])
    cofactors /= np.linalg.norm(cofactors[:-1])
    return cofactors[:-1], cofactors[-1]


def move(points, d, g, step, alpha):
    """§3.2 and §3.3, in the paper's letters. Returns the points, and whether the guard fired."""
    k = np.argmin([np.linalg.norm(point - d) for point in points])
    c = points[k]
    u, w = c - d, g - d
    v = w - u
    t = v / np.linalg.norm(v) * abs(step)
    fired = False
    if len(points) > 1:
        others = np.delete(points, k, 0)
        edges = (others[1:] - others[0]).T
        foot = others[0] + edges @ np.linalg.lstsq(edges, c - others[0], rcond=None)[0]
        height = np.linalg.norm(foot - c)
        towards = (foot - c) / height
        cos_delta = t @ towards / np.linalg.norm(t)
        if height <= alpha and cos_delta > 0:
            t, fired = t - towards * np.linalg.norm(t) * cos_delta, True
    moved = points.copy()
    moved[k] = c + t
    return moved, fired


def train(X, y, points, member, rate, epochs, alpha):
    """Yield (row, points, normal, offset, guard fired) after each update.

    ``member(epoch, row)`` is the random member of the other class.
    """
    a, c = plane(points)
    pseudo = np.sign(a @ (X[y == 1].mean(0) - X[y == 0].mean(0)))
    for epoch in range(epochs):
        for i, (x, label) in enumerate(zip(X, y, strict=True)):
            lam = (a @ x + c) * pseudo * (1 if label == 1 else -1)
            if lam < 0:
                points, fired = move(points, x, member(epoch, i), rate * lam, alpha)
                a, c = plane(points)
                yield i, points, pseudo * a, pseudo * c, fired
