"""A config that trains in seconds."""

import encoder_jax


def get_config():
    config = encoder_jax.preset("tiny_mlm")
    config.update(
        steps=20,
        batch_size=8,
        seq_len=32,
        log_every=5,
        eval_every=10,
        eval_rows=20,
        checkpoint_every=10,
    )
    config.model.update(
        layers=2,
        width=32,
        heads=2,
        init_std=0.02,
        mlp_width=48,
        max_length=64,
        local_radius=4,
        dropout=0.1,
        dtype="float32",
    )
    config.objective.update(mask_rate=0.15, duplicate_weight=0.0)
    config.optimizer.name = "adamw"
    config.tokenizer.vocab_size = 160
    config.data.holdout = 0.1
    return config
