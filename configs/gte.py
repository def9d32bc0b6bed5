"""GTE's contrastive pretraining, for `finetune --task embedding` (Li et al. 2023)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("finetune")
    config.update(batch_size=16384, seq_len=128, pooling="mean")
    config.retrieval.update(temperature=0.01, two_way=True, query_prefix="", passage_prefix="")
    return config
