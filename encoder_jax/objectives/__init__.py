"""Pretraining objectives. docs/extending.md shows how to add one."""

from encoder_jax import user_code
from encoder_jax.batch import Vocabulary
from encoder_jax.errors import UserError
from encoder_jax.model import EncoderConfig
from encoder_jax.objectives import tracing
from encoder_jax.objectives.base import Example, Objective, ObjectiveConfig
from encoder_jax.objectives.causal import CausalLM
from encoder_jax.objectives.diffusion import MaskedDiffusion
from encoder_jax.objectives.gpt_bert import GptBert
from encoder_jax.objectives.losses import Term, token_loss
from encoder_jax.objectives.matching import Matching
from encoder_jax.objectives.mlm import MaskedLM, MaskedNextToken
from encoder_jax.objectives.rtd import ReplacedTokenDetection

__all__ = [
    "CausalLM",
    "Example",
    "GptBert",
    "MaskedDiffusion",
    "MaskedLM",
    "MaskedNextToken",
    "Matching",
    "Objective",
    "ObjectiveConfig",
    "ReplacedTokenDetection",
    "Term",
    "token_loss",
]

_BUILT_IN: dict[str, type[Objective]] = {
    "mlm": MaskedLM,
    "rtd": ReplacedTokenDetection,
    "causal": CausalLM,
    "mntp": MaskedNextToken,
    "diffusion": MaskedDiffusion,
    "gpt_bert": GptBert,
    "matching": Matching,
}


def find(name: str) -> type[Objective]:
    """`name` is a built-in objective, `file.py:Class` or `module:Class`."""
    cls = user_code.member(name) if user_code.module_of(name) else _BUILT_IN.get(name)
    if not (isinstance(cls, type) and issubclass(cls, Objective)):
        raise UserError(
            f"objective.name is {name!r}, but must be one of {', '.join(_BUILT_IN)}, "
            "or name a subclass of Objective as file.py:Class."
        )
    return cls


def step_flops(objective: Objective, rows: int, length: int) -> int:
    """The FLOPs of a train step: by formula, or traced for the user's own objective or block."""
    if type(objective) in _BUILT_IN.values() and not objective.model.block:
        return objective.step_flops(rows, length)
    return tracing.training_flops(objective, rows, length)


def create(config: ObjectiveConfig, model: EncoderConfig, vocabulary: Vocabulary) -> Objective:
    return find(config.name)(config, model, vocabulary)
