"""A table of names and settings for each family that can be imported and exported."""

from encoder_jax.hub.families.bert import BERT, ELECTRA, ROBERTA, XLM_ROBERTA
from encoder_jax.hub.families.deberta import DEBERTA
from encoder_jax.hub.families.distilbert import DISTILBERT
from encoder_jax.hub.families.gpt2 import GPT2
from encoder_jax.hub.families.modernbert import MODERNBERT, MODERNBERT_DECODER
from encoder_jax.hub.family import Family
from encoder_jax.model import EncoderConfig

FAMILIES = {
    family.model_type: family
    for family in (
        BERT,
        ROBERTA,
        XLM_ROBERTA,
        DISTILBERT,
        ELECTRA,
        DEBERTA,
        MODERNBERT,
        MODERNBERT_DECODER,
        GPT2,
    )
}


def family_of(config: EncoderConfig) -> Family:
    return (
        MODERNBERT_DECODER
        if config.family == "modernbert" and config.causal
        else FAMILIES[config.family]
    )
