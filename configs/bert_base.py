"""BERT-base (Devlin et al. 2019). docs/configs.md lists the deviations of each preset."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("default")
    config.update(steps=1_000_000, batch_size=256, seq_len=128, tpu="v5e-16")
    config.phases = ({"start": 0.9, "seq_len": 512},)
    config.model.pooler = True
    config.objective.pairs = "next_sentence"
    config.tokenizer.name = "google-bert/bert-base-uncased"
    return config
