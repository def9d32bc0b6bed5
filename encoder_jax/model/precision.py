"""Matrix products with operands in the compute type and sums in float32."""

import jax
import jax.numpy as jnp

from encoder_jax.model.partition import target


def contract(equation: str, a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """`einsum` of two operands, each axis named and used twice. The result is float32."""
    if dtype == "float32":
        # Accelerators round float32 operands to fewer bits unless told otherwise.
        return jnp.einsum(equation, a, b, precision="highest", preferred_element_type=jnp.float32)
    return _contract_bfloat16(equation, a, b)


def _product(equation: str, a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.einsum(equation, a, b, preferred_element_type=jnp.float32)


# JAX's own rule would multiply the float32 cotangent, at float32 speed, and round each
# weight gradient to bfloat16.
_contract_bfloat16 = jax.custom_vjp(_product, nondiff_argnums=(0,))


def _forward(equation: str, a: jax.Array, b: jax.Array) -> tuple[jax.Array, tuple]:
    rounded = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    types = jnp.zeros((), a.dtype), jnp.zeros((), b.dtype)
    return _product(equation, *rounded), (*rounded, *types)


def _backward(equation: str, saved: tuple, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    a, b, a_type, b_type = saved
    a_axes, b_axes, out_axes = equation.replace("->", ",").split(",")
    return (
        _product(f"{out_axes},{b_axes}->{a_axes}", cotangent, b).astype(a_type.dtype),
        _product(f"{a_axes},{out_axes}->{b_axes}", a, cotangent).astype(b_type.dtype),
    )


_contract_bfloat16.defvjp(_forward, _backward)


def add_bias(x: jax.Array, bias: jax.Array, dtype: str) -> jax.Array:
    return _add_bias_on_cpu(x, bias) if dtype == "bfloat16" and target() == "cpu" else x + bias


def _bias_backward(_: None, cotangent: jax.Array) -> tuple[jax.Array, jax.Array]:
    """XLA's CPU backend sums over rows much faster as a product with ones."""
    rows = cotangent.reshape(-1, cotangent.shape[-1])
    # A single row of ones, or visible ones, would be turned back into the slow sum.
    ones = jax.lax.optimization_barrier(jnp.ones((2, len(rows)), jnp.bfloat16))
    return cotangent, _product("ik,ko->io", ones, rows)[0]


_add_bias_on_cpu = jax.custom_vjp(lambda x, bias: x + bias)
_add_bias_on_cpu.defvjp(lambda x, bias: (x + bias, None), _bias_backward)
