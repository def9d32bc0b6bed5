"""E5's contrastive pretraining, for `finetune --task embedding` (Wang et al. 2022)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("finetune")
    config.update(batch_size=32768, seq_len=128, pooling="mean")
    config.retrieval.update(temperature=0.01, query_prefix="query: ", passage_prefix="passage: ")
    return config
