"""A trained model in host memory, wherever it came from."""

import dataclasses
from typing import Any

from encoder_jax.data.tokenizer import Tokenizer
from encoder_jax.model.network import Architecture, Params


@dataclasses.dataclass(frozen=True)
class Pretrained:
    architecture: Architecture
    params: Params  # float32 NumPy arrays: exactly those that `architecture` has.
    tokenizer: Tokenizer
    name: str
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)  # About its run, if it is ours.
