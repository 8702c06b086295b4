"""Things that a rule of one's own might do."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# Each makes a vector from a matrix and a vector. The fast paths must know the first group.
KNOWN = {
    "int32 index": lambda A, v: v * v[jnp.argmin(v)],
    "row by argmax": lambda A, v: A[jnp.argmax(A @ v)],
    "index past the end": lambda A, v: A[jnp.argmin(v) + 20] + v[jnp.argmax(v) + 1],
    "negative index": lambda A, v: A[-1 - jnp.argmin(v)] + A[jnp.argmin(v) - 50],
    "two indices": lambda A, v: v * A[jnp.argmin(v), jnp.argmax(v)] + A[:, jnp.argmin(v)],
    "window": lambda A, v: v + lax.dynamic_slice(v, (jnp.argmax(v),), (2,)).sum(),
    "row replaced": lambda A, v: lax.dynamic_update_index_in_dim(A, v, jnp.argmin(v) * 9 - 2, 0)[
        -1
    ],
    "powers": lambda A, v: v**2 + (A**3).sum(1) + (1 + v * v) ** -1 + jnp.abs(v) ** 1.5,
    "norms": lambda A, v: jnp.linalg.norm(A - v[None], axis=1) / jnp.linalg.norm(v),
    "activations": lambda A, v: jax.nn.relu(v) + jax.nn.sigmoid(v) + jnp.tanh(A).mean(0),
    "softmax": lambda A, v: jax.nn.softmax(A @ v) @ A,
    "clip and sign": lambda A, v: jnp.clip(v, -0.3, 0.3) * jnp.sign(A).prod(0),
    "extremes": lambda A, v: A.max(0) - A.min() + jnp.where((A > 0).any(1), v, A.T[0]),
    "constants": lambda A, v: v * np.linspace(1, 2, len(v)) + jnp.arange(len(v), dtype=v.dtype),
    "reordering": lambda A, v: v[::-1] + jnp.roll(v, 1) + A.T.reshape(-1)[:: len(v)],
    "one entry, widened": lambda A, v: (jnp.broadcast_to(v[:1], (len(v), 1)) * A).sum(1),
    "matrix product": lambda A, v: (A @ A.T @ A)[0] + jnp.outer(v, v).sum(0),
}
OTHERS = {
    "sort": lambda A, v: jnp.sort(v) + jnp.median(A, axis=0),
    "top k": lambda A, v: v + lax.top_k(v, 2)[0].sum(),
    "approximate top k": lambda A, v: v + lax.approx_max_k(v, 2)[0].sum(),
    "scatter": lambda A, v: v.at[jnp.argmin(v) + 1].add(1.0),
    "gather": lambda A, v: A[jnp.argsort(v)[:2]].mean(0),
    "running sum": lambda A, v: jnp.cumsum(v),
    "branch": lambda A, v: lax.cond(v[0] > 0, lambda: A[0], lambda: -v),
    "loop": lambda A, v: lax.fori_loop(0, 3, lambda i, u: u + A[i] / 2, v),
    "solve": lambda A, v: jnp.linalg.solve(A @ A.T + jnp.eye(len(v), dtype=v.dtype), v),
    "gradient": lambda A, v: jax.grad(lambda u: jax.scipy.special.erf(A @ u).sum())(v),
    "random": lambda A, v: v * jax.random.uniform(jax.random.key(1), v.shape, v.dtype),
}
IDIOMS = KNOWN | OTHERS
