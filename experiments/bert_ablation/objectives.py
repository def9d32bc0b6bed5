"""RoBERTa's static masks, which no setting gives."""

import jax
import jax.numpy as jnp
import numpy as np

from encoder_jax.objectives import MaskedLM


class StaticMasks(MaskedLM):
    """A row's masks depend only on its text, so they are the same in every epoch."""

    def prepare(self, batch, keys):
        tokens = batch.inputs.tokens.astype(jnp.uint32)
        factors = np.random.RandomState(0).randint(2**32, size=tokens.shape[1], dtype=np.uint32)
        digests = (tokens * factors).sum(axis=1)
        fixed = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), digests)
        return super().prepare(batch, fixed)
