"""A useful model from at most about three hours on two cores. See experiments/speedrun."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("tiny_mlm")
    config.update(flops=4.5e14, batch_size=64, seq_len=64)
    config.update(log_every=100, eval_every=2000, checkpoint_every=1000)
    config.tokenizer.vocab_size = 16384
    config.objective.update(name="matching", pairs="next_sentence", duplicate_weight=0.0)
    # GTE's block, which has token types, compares two texts better than ModernBERT's.
    config.model.update(family="gte", token_types=2, norm="post", bias=True, unbiased=("mlp_in",))
    config.model.update(local_radius=0, rope_theta=1000.0)
    # Short rows are cheaper, but many sentence pairs are longer, so the run ends on longer ones.
    config.phases = ({"start": 0.8, "seq_len": 128, "batch_size": 32},)
    return config
