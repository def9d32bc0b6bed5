"""RoBERTa-base (Liu et al. 2019)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("default")
    config.update(steps=500_000, batch_size=8192, seq_len=512, tpu="v5e-256")
    config.model.update(family="roberta", position_offset=2, token_types=1, norm_eps=1e-5)
    config.optimizer.update(learning_rate=6e-4, warmup=0.048, beta2=0.98, clip=0.0)
    config.tokenizer.update(
        name="FacebookAI/roberta-base", kind="bpe", vocab_size=50265, lowercase=False
    )
    return config
