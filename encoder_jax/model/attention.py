"""Multi-head self-attention."""

import jax
from flax import nnx

from encoder_jax.batch import Inputs
from encoder_jax.errors import UserError
from encoder_jax.model import splash
from encoder_jax.model.config import EncoderConfig
from encoder_jax.model.kernels import AttentionMask, Kernel, xla_attention
from encoder_jax.model.layers import Linear, take
from encoder_jax.model.partition import target
from encoder_jax.model.positions import relative_bias, rotate


def choose_kernel(config: EncoderConfig, length: int) -> Kernel:
    possible = length % splash.TILE == 0 and config.positions != "relative"
    if config.attention == "splash" and not possible:
        raise UserError(
            f"model.attention=splash needs a length that is a multiple of {splash.TILE} (this one "
            f"is {length}) and positions other than relative. Use model.attention=auto."
        )
    # The kernel multiplies at the matrix unit's native precision, which would spoil float32.
    suits = possible and config.dtype == "bfloat16" and target() == "tpu"
    if config.attention == "splash" or (config.attention == "auto" and suits):
        return splash.splash_attention
    return xla_attention


class Attention(nnx.Module):
    def __init__(self, config: EncoderConfig, layer: int, output_scale: float, rngs: nnx.Rngs):
        self.config = config
        self.mask_rule = AttentionMask(config.causal, config.radius(layer))
        square = (config.width, config.width)
        self.query = Linear(config, square, ("width", "inner"), rngs)
        self.key = Linear(config, square, ("width", "inner"), rngs)
        self.value = Linear(config, square, ("width", "inner"), rngs)
        self.output = Linear(config, square, ("inner", "width"), rngs, scale=output_scale)

    def __call__(
        self, x_BTH: jax.Array, inputs: Inputs, relative: jax.Array | None, slots: jax.Array | None
    ) -> jax.Array:
        config = self.config
        kernel = choose_kernel(config, x_BTH.shape[1])
        # With relative positions a score is the sum of three terms.
        scale = (config.head_size * (1 if relative is None else 3)) ** -0.5

        def queries(x: jax.Array) -> jax.Array:
            return self._split((self.query(x, "float32") * scale).astype(config.dtype))

        q, k, v = queries(x_BTH), self._split(self.key(x_BTH)), self._split(self.value(x_BTH))
        if config.positions == "rotary":
            theta = config.rope_theta if self.mask_rule.radius is None else config.local_rope_theta
            q, k = rotate(q, k, inputs.positions, theta)
        if relative is None:
            out_BATD = kernel(q, k, v, inputs.segments, self.mask_rule)
        else:
            bias = relative_bias(q, k, queries(relative), self._split(self.key(relative)), config)
            out_BATD = xla_attention(q, k, v, inputs.segments, self.mask_rule, bias)
        return self.output(take(out_BATD.swapaxes(1, 2).reshape(x_BTH.shape), slots))

    def _split(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.config.heads, -1).swapaxes(-2, -3)
