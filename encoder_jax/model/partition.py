"""Where weights and activations live on the data × fsdp × tensor mesh."""

from typing import Any

import jax
from jax.sharding import PartitionSpec

MESH_AXES = ("data", "fsdp", "tensor")
ROW_AXES = ("data", "fsdp")

# Each parameter names its axes. This table alone maps those names onto the mesh.
RULES = {"width": "fsdp", "inner": "tensor", "vocab": "tensor"}

Axes = tuple[str | None, ...]


def parameter_spec(axes: Axes, shape: tuple[int, ...], mesh: jax.sharding.Mesh) -> PartitionSpec:
    """An axis that does not divide evenly over its devices is replicated."""
    targets = [RULES.get(axis or "") for axis in axes]
    return PartitionSpec(
        *(
            t if t and size % mesh.shape[t] == 0 else None
            for t, size in zip(targets, shape, strict=True)
        )
    )


def shard_rows(x: jax.Array, last: str | None = None) -> jax.Array:
    """Pins an activation to its rows' devices, so that XLA moves weights instead of it."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.axis_names != MESH_AXES:
        return x
    spec: list[Any] = [ROW_AXES, *[None] * (x.ndim - 1)]
    if last and x.shape[-1] % mesh.shape[last] == 0:
        spec[-1] = last
    return jax.lax.with_sharding_constraint(x, PartitionSpec(*spec))


def target() -> str:
    """The platform being compiled for. For an absent TPU that is not the default backend."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return "tpu" if device and device.device_kind.startswith("TPU") else jax.default_backend()


def compiler_options(mesh: jax.sharding.Mesh) -> dict[str, Any]:
    """XLA leaves half of a CPU's widest registers unused unless it is asked."""
    return {"xla_cpu_prefer_vector_width": 512} if mesh.devices.flat[0].platform == "cpu" else {}
