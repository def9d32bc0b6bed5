"""A masked LM for a laptop: ModernBERT's block and head, at 1.2M parameters."""

from ml_collections import ConfigDict

import encoder_jax


def get_config() -> ConfigDict:
    config = encoder_jax.preset("modernbert_base")
    config.update(steps=2000, batch_size=16, seq_len=128, phases=(), tpu="")
    config.update(log_every=50, eval_every=500, eval_rows=512, checkpoint_every=500)
    config.model.update(layers=4, width=128, heads=4, mlp_width=256, max_length=512, dropout=0.0)
    # A model this small spends millions of tokens learning to look at its neighbours, unless a
    # narrow window, larger initial weights and Muon get it there.
    config.model.update(local_radius=2, init_std=0.06)
    # Without duplicate detection it does not learn to compare two texts.
    config.objective.update(mask_rate=0.25, duplicate_weight=1.0)
    config.optimizer.update(name="muon", learning_rate=3e-3, warmup=0.05, decay=0.4)
    config.optimizer.weight_decay = 0.1
    config.tokenizer.update(name="", kind="wordpiece", vocab_size=4096, lowercase=True)
    return config
