"""ELECTRA-base (Clark et al. 2020)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("default")
    config.update(steps=766_000, batch_size=256, seq_len=512, tpu="v5e-16")
    config.model.family = "electra"
    config.objective.update(name="rtd", generator_width=1 / 3, mask_share=0.85, random_share=0.0)
    config.optimizer.update(learning_rate=2e-4, warmup=10 / 766)
    config.tokenizer.name = "google-bert/bert-base-uncased"
    return config
