"""The one train step and loop, with their sharding, checkpoints and run folder."""
