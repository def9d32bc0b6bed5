"""Matrix products with operands in the compute type and sums in float32."""

import functools
import math

import jax
import jax.numpy as jnp

from encoder_jax.model.partition import target
from encoder_jax.runtime import cpu_has_bfloat16

_einsum = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)


def contract(equation: str, a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """`einsum` of two operands, each axis named and used twice. The result is float32."""
    if dtype != "float32":
        return _contract_bfloat16(equation, a, b)
    if target() == "cpu":
        return _contract_float32_on_cpu(equation, a, b)
    # Accelerators round float32 operands to fewer bits unless told otherwise.
    return _einsum(equation, a, b, precision="highest")


def cpu_barrier(x: jax.Array) -> jax.Array:
    """Hides how `x` was made from XLA's CPU backend, where it would choose a slower kernel."""
    return jax.lax.optimization_barrier(x) if target() == "cpu" else x


def _product(equation: str, a: jax.Array, b: jax.Array) -> jax.Array:
    if target() == "cpu" and not cpu_has_bfloat16():
        # The same products, since float32 holds them exactly, and faster than XLA's emulation.
        return _float32_product(equation, _rounded(a), _rounded(b))
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    product = _product_on_cpu if target() == "cpu" else _einsum
    return product(equation, a, b)


def _rounded(x: jax.Array) -> jax.Array:
    """To bfloat16's digits, in float32. XLA may drop a conversion there and back."""
    return cpu_barrier(jax.lax.reduce_precision(x.astype(jnp.float32), 8, 7))


def _product_on_cpu(equation: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA's fast kernel needs one batch axis at most, and the sum along `a`'s last axis."""
    a_axes, b_axes, out_axes = _axes(equation)
    sizes = dict(zip(a_axes + b_axes, a.shape + b.shape, strict=True))
    batch = "".join(axis for axis in out_axes if axis in a_axes and axis in b_axes)
    summed = "".join(axis for axis in a_axes if axis not in out_axes)
    if a_axes[-1] in summed and not batch:
        return _einsum(equation, a, b)
    if a_axes[-1] not in summed and b.size < a.size:  # Transpose the smaller one.
        a, b, a_axes, b_axes = b, a, b_axes, a_axes
    rows = "".join(axis for axis in a_axes if axis not in b_axes)
    columns = "".join(axis for axis in b_axes if axis not in a_axes)

    def merged(x: jax.Array, axes: str, *groups: str) -> jax.Array:
        shape = [math.prod(sizes[axis] for axis in group) for group in groups if group]
        return cpu_barrier(jnp.einsum(f"{axes}->{''.join(groups)}", x).reshape(shape))

    a = merged(a, a_axes, batch, rows, summed)
    if b_axes[-1] in summed:
        b = merged(b, b_axes, batch, columns, summed).mT
    else:
        b = merged(b, b_axes, batch, summed, columns)
    out, axes = _einsum("...ik,...ko->...io", a, b), batch + rows + columns
    out = out if axes == out_axes else cpu_barrier(out)
    return jnp.einsum(f"{axes}->{out_axes}", out.reshape([sizes[axis] for axis in axes]))


def _axes(equation: str) -> list[str]:
    return equation.replace("->", ",").split(",")


# JAX's own rule would multiply the float32 cotangent, at float32 speed, and round each
# weight gradient to bfloat16.
_contract_bfloat16 = jax.custom_vjp(_product, nondiff_argnums=(0,))


def _forward(equation: str, a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple]:
    rounded = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    types = jnp.zeros((), a.dtype), jnp.zeros((), b.dtype)
    return _product(equation, *rounded), (*rounded, *types)


def _backward(equation: str, saved: tuple, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b, a_type, b_type = saved
    a_axes, b_axes, out_axes = _axes(equation)
    return (
        _product(f"{out_axes},{b_axes}->{a_axes}", cotangent, b).astype(a_type.dtype),
        _product(f"{a_axes},{out_axes}->{b_axes}", a, cotangent).astype(b_type.dtype),
    )


_contract_bfloat16.defvjp(_forward, _backward)


def _float32_product(equation: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """Left alone, XLA spends as long transposing for a weight's gradient as multiplying."""
    a_axes, b_axes, out_axes = _axes(equation)
    if a_axes[-1] not in out_axes:
        return _einsum(equation, a, b)
    # As in a language head. Transposing the small operand costs little, and buys a faster kernel.
    lopsided = max(a.size, b.size) >= 8 * min(a.size, b.size)
    if a_axes[:-1] != b_axes[:-1] or len(out_axes) > 2 or lopsided:
        return _product_on_cpu(equation, a, b)
    a, b = (cpu_barrier(x.reshape(-1, x.shape[-1])) for x in (a, b))
    out = cpu_barrier(_einsum("ki,ko->io", a, b))
    return out if out_axes[0] == a_axes[-1] else out.T


def _float32_backward(equation: str, saved: tuple, cotangent: jax.Array) -> tuple[jax.Array, ...]:
    (a, b), (a_axes, b_axes, out_axes) = saved, _axes(equation)
    return (
        _einsum(f"{out_axes},{b_axes}->{a_axes}", cotangent, b).astype(a.dtype),
        _float32_product(f"{a_axes},{out_axes}->{b_axes}", a, cotangent).astype(b.dtype),
    )


_contract_float32_on_cpu = jax.custom_vjp(_float32_product, nondiff_argnums=(0,))
_contract_float32_on_cpu.defvjp(
    lambda equation, a, b: (_einsum(equation, a, b), (a, b)), _float32_backward
)


def add_bias(x: jax.Array, bias: jax.Array, dtype: str) -> jax.Array:
    return _add_bias_on_cpu(x, bias) if dtype == "bfloat16" and target() == "cpu" else x + bias


def _bias_backward(_: None, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """XLA's CPU backend sums over rows much faster as a product with ones."""
    rows = cotangent.reshape(-1, cotangent.shape[-1])
    # A single row of ones, or visible ones, would be turned back into the slow sum.
    ones = cpu_barrier(jnp.ones((2, len(rows)), jnp.bfloat16))
    return cotangent, _product("ik,ko->io", ones, rows)[0]


_add_bias_on_cpu = jax.custom_vjp(lambda x, bias: x + bias)
_add_bias_on_cpu.defvjp(lambda x, bias: (x + bias, None), _bias_backward)
