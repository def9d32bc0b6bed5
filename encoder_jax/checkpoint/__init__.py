"""A run's folder, its Orbax checkpoints, and opening a model."""
