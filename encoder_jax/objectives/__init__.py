"""Pretraining objectives. docs/extending.md shows how to add one."""

from encoder_jax.batch import Vocabulary
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig
from encoder_jax.objectives.base import Example, Objective, ObjectiveConfig
from encoder_jax.objectives.causal import CausalLM
from encoder_jax.objectives.losses import Term, token_loss
from encoder_jax.objectives.mlm import MaskedLM
from encoder_jax.objectives.rtd import ReplacedTokenDetection
from encoder_jax.paths import import_user_module

__all__ = [
    "CausalLM",
    "Example",
    "MaskedLM",
    "Objective",
    "ObjectiveConfig",
    "ReplacedTokenDetection",
    "Term",
    "token_loss",
]

_BUILT_IN = {"mlm": MaskedLM, "rtd": ReplacedTokenDetection, "causal": CausalLM}


def find(name: str) -> type[Objective]:
    """`name` is a built-in objective, `file.py:Class` or `module:Class`."""
    module, _, member = name.rpartition(":")
    cls = getattr(import_user_module(module), member, None) if module else _BUILT_IN.get(member)
    if not (isinstance(cls, type) and issubclass(cls, Objective)):
        raise UserError(
            f"objective.name is {name!r}, but must be one of {', '.join(_BUILT_IN)}, "
            "or name a subclass of Objective as file.py:Class."
        )
    return cls


def create(config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary) -> Objective:
    return find(config.name)(config, model, vocabulary)
