"""BERT-large (Devlin et al. 2019)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("bert_base")
    config.tpu = "v4-32"
    config.model.update(layers=24, width=1024, heads=16, mlp_width=4096)
    return config
