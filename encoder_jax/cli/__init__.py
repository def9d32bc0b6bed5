"""The `encoder-jax` command. Each module adds its flags, and imports the rest only when run."""
