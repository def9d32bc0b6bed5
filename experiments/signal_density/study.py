"""More targets, or less damage to the input: which is it that helps? At equal steps and tokens."""

from encoder_jax.study import Arm, Budget, Claim, Study, standard

STEPS = {"smoke": 4, "cpu": 1000, "tpu": 25_000}
GENERATOR = {
    "objective.mask_share": 0.85,
    "objective.random_share": 0.0,
    "objective.generator_width": 0.5,
    "objective.generator_depth": 0.5,
    "objective.rtd_weight": 2.0,
}
WETTIG, ELECTRA = "MNLI {} (Wettig et al.)", "GLUE {} (ELECTRA)"
CLAIMS = [
    ("5% is too few", "MLM 15%", "MLM 5%", ""),
    ("40% beats 15%", "MLM 40%", "MLM 15%", WETTIG.format("84.3 vs 83.7, in large models only")),
    ("80% is too much", "MLM 40%", "MLM 80%", WETTIG.format("84.5 vs 80.8, with masks only")),
    ("More targets help", "MLM 40%", "40% corrupt 15% scored", "yes (Wettig et al.)"),
    ("More damage hurts", "MLM 15%", "40% corrupt 15% scored", "yes (Wettig et al.)"),
    ("Causal LM gains from its targets", "causal", "causal 15% scored", ""),
    ("At equal targets, both sides win", "MLM 15%", "causal 15% scored", ""),
    ("80/10/10 helps", "MLM 15%", "mask only", "no: " + WETTIG.format("83.7 vs 84.2")),
    ("Spans help", "spans", "MLM 15%", "yes (SpanBERT)"),
    ("Hiding [MASK] helps", "Replace-MLM", "MLM 15%", ELECTRA.format("82.4 vs 82.2")),
    ("Scoring all tokens helps", "All-Tokens MLM", "Replace-MLM", ELECTRA.format("84.3 vs 82.4")),
    ("…in RTD too", "RTD", "RTD 15%", ELECTRA.format("85.0 vs 82.4")),
    ("RTD beats MLM", "RTD", "MLM 15%", ELECTRA.format("85.0 vs 82.2")),
]


def get_study(scale: str) -> Study:
    weight = {} if scale == "smoke" else {"objective.rtd_weight": [0.4, 2.0, 10.0]}
    arms = {f"MLM {rate}%": Arm({"objective.mask_rate": rate / 100}) for rate in (5, 15, 40, 80)}
    arms |= {
        "40% corrupt 15% scored": Arm(own("SparseMLM") | {"objective.mask_rate": 0.4}),
        "mask only": Arm({"objective.mask_share": 1.0, "objective.random_share": 0.0}),
        "spans": Arm({"objective.selection": "span"}),
        "causal": Arm({"objective.name": "causal"}),
        "causal 15% scored": Arm(own("SparseCausal")),
        "Replace-MLM": Arm(own("ReplaceMLM") | GENERATOR),
        "RTD 15%": Arm(own("SparseRTD") | GENERATOR, weight),
        "All-Tokens MLM": Arm(own("AllTokensMLM") | GENERATOR),
        "RTD": Arm({"objective.name": "rtd"} | GENERATOR, weight),
    }
    cpu, primary = scale == "cpu", ["POS", "NER"]
    return Study(
        config=standard.config(scale) | ({"model.dtype": "float32"} if cpu else {}),
        arms=arms,
        budgets={f"{STEPS[scale]} steps": Budget({"steps": STEPS[scale]})},
        # At the cpu scale the sentence probes stay at the control's level.
        evaluations={k: v for k, v in standard.probes(scale).items() if k in primary or not cpu},
        primary=primary,
        learning_rates=(3e-3, 8e-3, 2e-2) if cpu else standard.learning_rates(scale),
        seeds=1 if scale == "smoke" else 3,
        claims=[Claim(text, a, b, published=published) for text, a, b, published in CLAIMS],
    )


def own(objective: str) -> dict:
    return {"objective.name": f"objectives.py:{objective}"}
