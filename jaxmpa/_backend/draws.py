"""A fit's random choices: the order of its rows, and members of a class.

They are hashes of the key and a counter, because sorting and threefry cost more on a CPU than a
small fit does. Each goes by rank among the live rows, so padding changes nothing.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmpa._backend import xla
from jaxmpa._backend.indexing import put, take

_ROUNDS = 8
_SHUFFLE, _MEMBERS = 0, 1 << 16  # the first counter of each stream


def _mix(h: Array) -> Array:
    """MurmurHash3's finaliser: a bijection of 32-bit words with full avalanche."""
    h = (h ^ (h >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return h ^ (h >> 16)


def _words(seed: Array, first: int, count: int) -> Array:
    words = jnp.arange(first + 1, first + count + 1, dtype=jnp.uint32)
    for part in seed:
        words = _mix(words * np.uint32(0x9E3779B9) + part)
    return words


def _below(words: Array, limit: Array) -> Array:
    fraction = (words >> 8).astype(jnp.float32) * 2.0**-24
    return jnp.minimum((fraction * limit.astype(jnp.float32)).astype(jnp.int32), limit - 1)


def ranked(mask: Array) -> Array:
    """The indices where ``mask`` holds, in order, padded with zeros to its length."""
    n, zeros = len(mask), jnp.zeros_like(mask, jnp.int32)
    if not xla.in_kernel():
        slots = jnp.where(mask, jnp.cumsum(mask.astype(jnp.int32), dtype=jnp.int32) - 1, n)
        return zeros.at[slots].set(jnp.arange(n, dtype=jnp.int32), mode="drop")

    def append(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        found, count = carry
        marked = take(mask, i).astype(jnp.uint32)
        return put(found, count, (i * marked).astype(jnp.int32)), count + marked

    first = jnp.zeros_like(mask, jnp.uint32, shape=())
    return lax.fori_loop(np.uint32(0), np.uint32(n), append, (zeros, first))[0]


def shuffled(seed: Array, ranks: Array, n: Array) -> Array:
    """The image of ``ranks`` under a keyed permutation of 0 … n − 1 (the swap-or-not shuffle)."""
    words = _words(seed, _SHUFFLE, 2 * _ROUNDS)
    for pivot, salt in zip(_below(words[:_ROUNDS], n), words[_ROUNDS:], strict=True):
        partner = jnp.where(ranks > pivot, pivot - ranks + n, pivot - ranks)
        coin = _mix(jnp.maximum(ranks, partner).astype(jnp.uint32) + salt)
        ranks = jnp.where(coin & 1, partner, ranks)
    return ranks


def members(seed: Array, mask: Array, count: int, stream: int) -> Array:
    """``count`` indices drawn with replacement from those where ``mask`` holds."""
    words = _words(seed, _MEMBERS * (1 + stream), count)
    return ranked(mask)[xla.stored(_below(words, mask.sum(dtype=jnp.int32)))]
