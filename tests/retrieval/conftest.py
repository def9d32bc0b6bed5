import pytest

import encoder_jax

from labelled import quick
from pairs import write_beir


@pytest.fixture(scope="session")
def beir(tmp_path_factory):
    return write_beir(tmp_path_factory.mktemp("beir"))


@pytest.fixture(scope="session")
def embedder(trained, beir, tmp_path_factory):
    """The folder of a run with E5's recipe."""
    folder, config = tmp_path_factory.mktemp("embedder"), encoder_jax.preset("e5")
    config.update_from_flattened_dict(quick(steps=150, seq_len=0, retrieval__temperature=0.1))
    encoder_jax.finetune(trained(), "embedding", beir, folder, config)
    return folder


@pytest.fixture(scope="session")
def model(embedder):
    return encoder_jax.load(embedder)
