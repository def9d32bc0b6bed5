"""DeBERTa-v3-base (He et al. 2021)."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("default")
    config.update(
        steps=500_000, batch_size=8192, seq_len=512, tpu="v5p-32", microbatch_tokens=32 * 512
    )
    config.model.update(family="deberta-v2", positions="relative", token_types=0, norm_eps=1e-7)
    config.objective.update(
        name="rtd", embeddings="disentangled", generator_width=1.0, generator_depth=0.5
    )
    config.optimizer.update(learning_rate=6e-4, warmup=0.02, beta2=0.98)
    config.tokenizer.update(
        name="microsoft/deberta-v3-base", kind="bpe", vocab_size=128100, lowercase=False
    )
    return config
