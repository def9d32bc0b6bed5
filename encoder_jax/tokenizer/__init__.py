"""Loading and learning tokenizers, and turning texts into a model's inputs."""
