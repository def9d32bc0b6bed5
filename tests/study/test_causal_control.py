import runpy

import numpy as np

import encoder_jax
from encoder_jax.study.running import Bench

from studies import EXPERIMENTS, write_benchmarks
from support import weights


def test_it_is_untrained_and_is_tuned_under_its_mask(tmp_path, corpus):
    controls = runpy.run_path(str(EXPERIMENTS / "causal_control.py"))["controls"]
    bench = Bench(str(corpus), str(write_benchmarks(tmp_path)), str(tmp_path / "work"), None)
    (result,) = controls("NER", bench, "smoke")
    (model,), (tuned,) = ((tmp_path / "work" / part).iterdir() for part in ("models", "tuned"))
    assert list(result["scores"]) == ["tuned NER"] and "failed" not in result
    assert np.all(weights(model)["encoder/stack/final_norm/scale"] == 1)
    assert encoder_jax.load(tuned).config.causal
