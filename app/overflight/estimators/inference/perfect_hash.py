"""A perfect hash of int64 keys: about seven times as fast as `searchsorted` on large batches."""

import numpy as np

from overflight.estimators.arrays import Array

MIN_SLOTS_PER_KEY = 3  # with fewer, a perfect hash takes long to find


class PerfectHash:
    """Maps each of some distinct, non-zero keys to its index.

    A first hash selects the key's bucket, and a second, with that bucket's multiplier, its slot.
    The multipliers of colliding buckets are redrawn until no keys collide.
    """

    def __init__(self, keys: Array) -> None:
        # Key 0 hashes to slot 0 under every multiplier, so its collisions could never be resolved.
        if len(np.unique(keys)) < len(keys) or not keys.all():
            raise ValueError("keys must be distinct and must not contain 0")
        rng, bit_count = np.random.default_rng(0), (MIN_SLOTS_PER_KEY * len(keys)).bit_length()

        def draw_multipliers(count: int) -> Array:
            return rng.integers(1 << 64, size=count, dtype=np.uint64) | np.uint64(1)

        self._keys = keys
        self._shift = np.array(64 - bit_count, dtype=np.uint64)
        self._bucket_multiplier = draw_multipliers(1).squeeze()
        self._slot_multipliers = draw_multipliers(1 << bit_count)
        self._indices = np.zeros(1 << bit_count, dtype=np.intp)
        buckets, indices = self._hash_keys(keys, self._bucket_multiplier), np.arange(len(keys))
        while True:
            slots = self._hash_keys(keys, self._slot_multipliers.take(buckets))
            self._indices[slots] = indices
            if not len(colliding := buckets[self._indices.take(slots) != indices]):
                break
            self._slot_multipliers[colliding] = draw_multipliers(len(colliding))

    def find_indices(self, keys: Array, default: Array) -> Array:
        """Return the index of each of `keys` (int64, any shape), or `default` if it is absent."""
        multipliers = self._slot_multipliers.take(self._hash_keys(keys, self._bucket_multiplier))
        indices = self._indices.take(self._hash_keys(keys, multipliers))
        return np.where(self._keys.take(indices) == keys, indices, default)

    def _hash_keys(self, keys: Array, multipliers: Array) -> Array:
        """Multiply-shift hashing: the top bits of a product that overflows."""
        product = keys.view(np.uint64) * multipliers
        product >>= self._shift
        return product.view(np.int64)
