"""`tiny_mlm` with replaced-token detection."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("tiny_mlm")
    config.objective.update(
        name="rtd", generator_width=0.5, generator_depth=0.5, embeddings="disentangled"
    )
    config.objective.update(mask_share=0.85, random_share=0.0, duplicate_weight=0.0)
    config.optimizer.learning_rate = 2e-3
    return config
