"""The libraries that a plain install leaves out."""

import importlib.util

from encoder_jax.errors import UserError


def require() -> None:
    """Called before any long work that would end in needing them."""
    for name in "faiss", "bm25s", "Stemmer", "ir_measures":
        if not importlib.util.find_spec(name):
            raise UserError(f"This needs {name}. In the checkout, run: pip install '.[retrieval]'")
