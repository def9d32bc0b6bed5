"""ELECTRA-small (Clark et al. 2020)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("electra_base")
    config.update(steps=1_000_000, batch_size=128, seq_len=128, tpu="v5e-4")
    config.model.update(width=256, heads=4, mlp_width=1024, embedding_width=128)
    config.objective.generator_width = 0.25
    config.optimizer.update(learning_rate=5e-4, warmup=0.01)
    return config
