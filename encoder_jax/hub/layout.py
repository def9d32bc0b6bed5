"""Which of our weights make up each of their tensors, and the conversion both ways."""

import dataclasses

import numpy as np

from encoder_jax.hub.family import Family, Json
from encoder_jax.model import EncoderConfig
from encoder_jax.model.network import Architecture, Blueprint, Params

_LEAVES = {"": "", "/kernel": ".weight", "/scale": ".weight", "/bias": ".bias"}


@dataclasses.dataclass(frozen=True)
class Tensor:
    """One tensor of a safetensors file."""

    parts: tuple[str, ...]  # Our weights, joined along their last axis.
    part_shape: tuple[int, ...]
    config: EncoderConfig
    in_backbone: bool
    transposed: bool
    padded: bool

    @property
    def shape(self) -> tuple[int, ...]:
        shape = (*self.part_shape[:-1], len(self.parts) * self.part_shape[-1])
        if self.padded:
            return (self.config.vocab_size, *shape[1:])
        if self._is_convolution:
            return (self.config.width, self.config.width, self.config.conv_kernel)
        return shape[::-1] if self.transposed else shape

    def split(self, tensor: np.ndarray) -> Params:
        if self.padded:
            tensor = np.pad(
                tensor, [(0, self.part_shape[0] - len(tensor))] + [(0, 0)] * (tensor.ndim - 1)
            )
        elif self.transposed:
            tensor = tensor.T.reshape(self.part_shape[0], -1)
        pieces = np.split(tensor, len(self.parts), axis=-1)
        return {
            name: np.ascontiguousarray(piece, np.float32)
            for name, piece in zip(self.parts, pieces, strict=True)
        }

    def join(self, params: Params) -> np.ndarray:
        tensor = np.concatenate([params[name] for name in self.parts], axis=-1)
        if self.padded:
            return tensor[: self.config.vocab_size]
        return (
            np.ascontiguousarray(tensor.reshape(self.shape[::-1]).T) if self.transposed else tensor
        )

    @property
    def _is_convolution(self) -> bool:
        return self.parts[0].endswith("taps/kernel")


def layout(architecture: Architecture, family: Family, config: Json) -> dict[str, Tensor]:
    """Their tensors by name. Those of the backbone are without the family's prefix."""
    encoder, blueprint = architecture.encoder, Blueprint(architecture.build)
    modules = {
        "encoder/" + ours.format(layer): theirs.format(layer)
        for layer in range(encoder.layers)
        for ours, theirs in family.backbone.items()
    }
    modules |= {f"language/{ours}": theirs for ours, theirs in family.language(config).items()}
    for head in architecture.heads:
        modules |= {
            f"heads/{head.kind}/{ours}": theirs
            for ours, theirs in family.heads[head.kind].names.items()
        }
    parts: dict[str, list[str]] = {}
    for ours, theirs in modules.items():
        for our_leaf, their_leaf in _LEAVES.items():
            if ours + our_leaf in blueprint.shapes:
                parts.setdefault(theirs + their_leaf, []).append(ours + our_leaf)
    unnamed = blueprint.shapes.keys() - {name for names in parts.values() for name in names}
    assert not unnamed, f"The table for {family.model_type} lacks {sorted(unnamed)}."
    return {
        name: Tensor(
            tuple(ours),
            blueprint.shapes[ours[0]].shape,
            encoder,
            in_backbone=ours[0].startswith("encoder/"),
            # GPT-2's heads are ordinary linear layers.
            transposed=ours[0].endswith("/kernel")
            and (family.transposed or ours[0].startswith("heads/")),
            padded=blueprint.axes[ours[0]][0] == "vocab",
        )
        for name, ours in parts.items()
    }
