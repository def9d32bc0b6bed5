"""Position schemes that act inside attention: rotary, and DeBERTa's relative buckets."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from encoder_jax.model.config import EncoderConfig
from encoder_jax.model.partition import target
from encoder_jax.model.precision import contract


def rotate(x_BATD: jax.Array, positions_BT: jax.Array, theta: float) -> jax.Array:
    """RoPE, pairing each channel of a head's first half with one of its second."""
    length, size = x_BATD.shape[2:]
    if target() == "cpu":
        # XLA would compute each sine again for every head and every use.
        cos, sin = (
            jnp.take(t, positions_BT[:, None], axis=0) for t in _tables(length, size, theta)
        )
    else:
        angles = positions_BT[:, None, :, None].astype(jnp.float32) * _frequencies(size, theta)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x_BATD.astype(jnp.float32), 2, axis=-1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(x_BATD.dtype)


def _frequencies(size: int, theta: float) -> np.ndarray:
    return 1 / (theta ** (np.arange(0, size, 2) / size)).astype(np.float32)


@functools.cache
def _tables(length: int, size: int, theta: float) -> tuple[np.ndarray, np.ndarray]:
    angles = np.arange(length, dtype=np.float32)[:, None] * _frequencies(size, theta)
    return np.cos(angles), np.sin(angles)


def relative_rows(distance: np.ndarray, config: EncoderConfig) -> np.ndarray:
    """The table's row for each query-minus-key distance: exact nearby, logarithmic beyond."""
    buckets, exact = config.relative_buckets, config.relative_buckets // 2
    far = np.maximum(abs(distance), exact).astype(np.float32)
    # float32, as in the reference, so that a distance on a border lands in the same bucket.
    growth = np.log(far / exact) / np.log(np.float32(max(config.max_length - 1, exact + 1) / exact))
    bucket = np.sign(distance) * (exact + np.ceil(growth * (exact - 1)))
    bucket = np.where(abs(distance) <= exact, distance, bucket)
    return np.clip(bucket + buckets, 0, 2 * buckets - 1).astype(np.int32)


def relative_bias(
    q_BATD: jax.Array,
    k_BATD: jax.Array,
    table_q: jax.Array,
    table_k: jax.Array,
    config: EncoderConfig,
) -> jax.Array:
    """Content-to-position plus position-to-content scores. The tables are [A, rows, D]."""
    rows, heads, length, _ = q_BATD.shape
    offsets = np.arange(2 * length) - (length - 1)

    def scores(content: jax.Array, table: jax.Array, distance: np.ndarray) -> jax.Array:
        by_offset = contract(
            "batd,aod->bato", content, table[:, relative_rows(distance, config)], config.dtype
        )
        # Reading the rows one shorter shifts each by its position. A gather is slow on a TPU.
        flat = by_offset.reshape(rows, heads, -1)[..., length - 1 : -1]
        return flat.reshape(rows, heads, length, -1)[..., :length]

    return scores(q_BATD, table_k, -offsets) + scores(k_BATD, table_q, offsets).swapaxes(-1, -2)
