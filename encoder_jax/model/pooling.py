"""Turns the outputs at a text's tokens into one vector: their mean, the first or the last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from encoder_jax.batch import Inputs


def position(starts: Any, sizes: Any, pooling: str) -> Any:
    """Of the token that stands for each text, where the pooling is not a mean."""
    return starts + (pooling == "last") * (sizes - 1)


def members(inputs: Inputs, count: int) -> jax.Array:
    """[B, K, T] True at the tokens of each row's kth text."""
    return inputs.segments[:, None] == jnp.arange(1, count + 1)[:, None]


def slots(inputs: Inputs, count: int, pooling: str) -> jax.Array:
    """[B, K] `position` for each text of packed rows. The encoder need finish only these."""
    inside_BKT = members(inputs, count)
    return position(inside_BKT.argmax(-1), jnp.maximum(inside_BKT.sum(-1), 1), pooling)


def means(x_BTH: jax.Array, inputs: Inputs, count: int) -> jax.Array:
    """[B, K, H] The mean over each text of packed rows."""
    inside_BKT = members(inputs, count).astype(jnp.float32)
    shares_BKT = inside_BKT / jnp.maximum(inside_BKT.sum(-1, keepdims=True), 1)
    return jnp.einsum("bkt,bth->bkh", shares_BKT, x_BTH, precision="highest")


def pool_spans(x_TH: np.ndarray, sizes: Any, pooling: str) -> np.ndarray:
    """[K, H] On the host, for texts or words of these sizes that lie end to end."""
    sizes = np.asarray(sizes)
    starts = np.cumsum(sizes) - sizes
    if pooling == "mean":
        return np.add.reduceat(x_TH, starts) / sizes[:, None].astype(x_TH.dtype)
    return x_TH[position(starts, sizes, pooling)]
