"""The attention kernels' shared signature, and the XLA kernel that runs anywhere."""

import dataclasses
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from encoder_jax.model.precision import contract


@dataclasses.dataclass(frozen=True)
class Reach:
    """The part of the attention mask that is known when compiling."""

    causal: bool
    radius: int | None

    def allows(self, distance: jax.Array) -> jax.Array:
        """`distance` is the query's position less the key's."""
        allowed = distance >= 0 if self.causal else jnp.ones_like(distance, bool)
        return allowed if self.radius is None else allowed & (abs(distance) <= self.radius)


class Kernel(Protocol):
    def __call__(
        self,
        q_BATD: jax.Array,
        k_BATD: jax.Array,
        v_BATD: jax.Array,
        segments_BT: jax.Array,
        reach: Reach,
    ) -> jax.Array:
        """Attends within each segment. Queries arrive scaled.

        Padding is a segment like any other, so no softmax is ever empty.
        """


def xla_attention(
    q_BATD: jax.Array,
    k_BATD: jax.Array,
    v_BATD: jax.Array,
    segments_BT: jax.Array,
    reach: Reach,
    bias_BATT: jax.Array | None = None,
) -> jax.Array:
    length = q_BATD.shape[2]
    if bias_BATT is None and reach.radius and length > 4 * reach.radius:
        return _banded_attention(q_BATD, k_BATD, v_BATD, segments_BT, reach, reach.radius)
    distance_TT = jnp.arange(length)[:, None] - jnp.arange(length)
    mask_BTT = (segments_BT[:, :, None] == segments_BT[:, None]) & reach.allows(distance_TT)
    return _attend(q_BATD, k_BATD, v_BATD, mask_BTT[:, None], bias_BATT)


def _attend(
    q: jax.Array, k: jax.Array, v: jax.Array, mask: jax.Array, bias: jax.Array | None = None
) -> jax.Array:
    dtype, lead = q.dtype.name, "ban"[: q.ndim - 2]
    scores = contract(f"{lead}qd,{lead}kd->{lead}qk", q, k, dtype)
    scores = scores if bias is None else scores + bias
    weights = jax.nn.softmax(jnp.where(mask, scores, np.finfo(np.float32).min))
    return contract(f"{lead}qk,{lead}kd->{lead}qd", weights, v, dtype).astype(dtype)


def _banded_attention(
    q_BATD: jax.Array,
    k_BATD: jax.Array,
    v_BATD: jax.Array,
    segments_BT: jax.Array,
    reach: Reach,
    size: int,
) -> jax.Array:
    """Cuts a row into blocks that see only their neighbours, so the cost is linear in length."""
    length = q_BATD.shape[2]
    count = -(-length // size)
    offsets = (-1, 0) if reach.causal else (-1, 0, 1)

    def blocks(x: jax.Array, shifts: tuple[int, ...], fill: int = 0) -> jax.Array:
        padding = ((0, 0), (0, 0), (size, (count + 1) * size - length), (0, 0))
        x = jnp.pad(x, padding, constant_values=fill).reshape(*x.shape[:2], count + 2, size, -1)
        return jnp.concatenate([x[:, :, 1 + s : 1 + s + count] for s in shifts], axis=3)

    segments = segments_BT[:, None, :, None]
    same = blocks(segments, (0,), -1) == blocks(segments, offsets, -1).swapaxes(-1, -2)
    distance = jnp.arange(size)[:, None] - (jnp.arange(len(offsets) * size) - size)
    mask = same & reach.allows(distance)
    out = _attend(blocks(q_BATD, (0,)), blocks(k_BATD, offsets), blocks(v_BATD, offsets), mask)
    return out.reshape(*q_BATD.shape[:2], count * size, -1)[:, :, :length]
