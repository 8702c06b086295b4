"""Find the rows that are copies of one another, which must share an inner fold.

Otherwise a held-out row has its copy in training, and learning by heart looks like skill.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
lazy from sklearn.neighbors import NearestNeighbors

_PROBES = 32  # rows that measure how near independent rows come
_NEAR = 0.05  # of that squared distance
_LINKS = 8  # from each row to its nearest ones


def _squared_distances(some: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.vecdot(some, some)[:, None] + np.vecdot(rows, rows) - 2 * some @ rows.T


def _linked(Z: np.ndarray, radius: float) -> np.ndarray:
    """A number for each cluster of rows that are linked by squared distances below ``radius``."""
    distances, others = NearestNeighbors(n_neighbors=min(_LINKS, len(Z) - 1)).fit(Z).kneighbors()
    row, link = np.nonzero(distances**2 < radius)
    graph = csr_array((np.ones(len(row)), (row, others[row, link])), (len(Z), len(Z)))
    return connected_components(graph, directed=False)[1]


def originals(X: np.ndarray, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """A number for each row, which its copies and near copies share.

    None if the features are so discrete that independent rows often coincide. Equal rows are then
    no copies, and new rows will be equal to them too.
    """
    probes = rng.integers(len(X), size=_PROBES)
    Z = X - np.median(X[probes], axis=0).astype(float)
    Z /= np.where((deviations := Z.std(0)) > 0, deviations, 1)
    # Three measures of chance: the other classes as they lie, those with the class means removed,
    # and made-up rows that take each column from another row of the probe's class.
    counts, order = np.bincount(codes), np.argsort(codes, stable=True)
    starts, own = counts.cumsum() - counts, codes[probes, None]
    residuals = Z - (np.add.reduceat(Z[order], starts) / counts[:, None])[codes]
    donors = order[starts[own] + rng.integers(counts[own], size=(_PROBES, Z.shape[1]))]
    distances = _squared_distances(Z[probes], Z)
    apart = np.minimum(distances, _squared_distances(residuals[probes], residuals))
    made_up = _squared_distances(np.take_along_axis(Z, donors, 0), Z).min(1)
    made_up[counts[own[:, 0]] < _PROBES // 4] = np.inf  # those of a tiny class are its own rows
    chance = np.minimum(np.where(own != codes, apart, np.inf).min(1), made_up)
    radius = _NEAR * np.quantile(chance, 0.1)
    rounding = 1e-12 * np.median(np.vecdot(Z[probes], Z[probes]))
    if radius <= rounding:
        return None
    hashes = np.einsum("ij,j->i", Z, rng.normal(size=Z.shape[1]))
    _, distinct, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    if ((distances < radius) & (numbers[probes, None] != numbers)).any():
        return _linked(Z[distinct], radius)[numbers]
    return numbers
