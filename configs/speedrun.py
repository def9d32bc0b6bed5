"""The most useful model that two cores train in about three hours. See experiments/speedrun."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("tiny_mlm")
    config.update(steps=0, flops=7e14)
    config.model.update(layers=6, width=160, heads=5, mlp_width=320)
    config.tokenizer.vocab_size = 16384
    config.objective.duplicate_weight = 1.0
    return config
