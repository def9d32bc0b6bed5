"""BGE's fine-tuning with hard negatives, for `finetune --task embedding` (Xiao et al. 2023)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("finetune")
    config.pooling = "first"
    config.optimizer.learning_rate = 1e-5
    config.retrieval.update(temperature=0.02, negatives=7, passage_prefix="")
    config.retrieval.query_prefix = "Represent this sentence for searching relevant passages: "
    return config
