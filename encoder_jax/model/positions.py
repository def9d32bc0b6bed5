"""Position schemes that act inside attention: rotary, and DeBERTa's relative buckets."""

import jax
import jax.numpy as jnp
import numpy as np

from encoder_jax.model.config import EncoderConfig
from encoder_jax.model.precision import contract


def rotate(x_BATD: jax.Array, positions_BT: jax.Array, theta: float) -> jax.Array:
    """RoPE, pairing each channel of a head's first half with one of its second."""
    size = x_BATD.shape[-1]
    frequencies = 1 / (theta ** (np.arange(0, size, 2) / size)).astype(np.float32)
    angles = positions_BT[:, None, :, None].astype(jnp.float32) * frequencies
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    first, second = jnp.split(x_BATD.astype(jnp.float32), 2, axis=-1)
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(x_BATD.dtype)


def relative_rows(length: int, config: EncoderConfig) -> np.ndarray:
    """The row of the relative table for each (query, key): exact nearby, logarithmic beyond."""
    buckets, exact = config.relative_buckets, config.relative_buckets // 2
    distance = np.arange(length)[:, None] - np.arange(length)
    far = np.maximum(abs(distance), exact).astype(np.float32)
    # float32, as in the reference: in float64 a few distances land in the next bucket.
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
    rows_TT = relative_rows(q_BATD.shape[2], config)

    def scores(content: jax.Array, table: jax.Array, rows: np.ndarray) -> jax.Array:
        every_row = contract("batd,ard->batr", content, table, config.dtype)
        return jnp.take_along_axis(every_row, rows[None, None], axis=-1)

    return scores(q_BATD, table_k, rows_TT) + scores(k_BATD, table_q, rows_TT.T).swapaxes(-1, -2)
