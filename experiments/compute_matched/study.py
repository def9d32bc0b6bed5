"""Causal LM, masked LM and replaced-token detection at equal FLOPs."""

from encoder_jax.study import Arm, Budget, Claim, Study, standard

FLOPS = {"smoke": ["1e9"], "cpu": ["1.5e13", "5e13", "1.5e14"], "tpu": ["1e17", "3e17", "1e18"]}
RTD = {
    "objective.name": "rtd",
    "objective.mask_share": 0.85,
    "objective.random_share": 0.0,
    "objective.generator_width": 0.5,
    "objective.generator_depth": 0.5,
    "objective.rtd_weight": 10.0,
}
RTD_SEARCH = {
    "objective.rtd_weight": [2.0, 10.0, 50.0],
    "objective.generator_width": [0.25, 0.5, 1.0],
    "objective.embeddings": ["shared", "disentangled"],
}


def get_study(scale: str) -> Study:
    smoke, top = scale == "smoke", FLOPS[scale][-1]
    budgets = {name: Budget({"flops": float(name)}) for name in FLOPS[scale]}
    tuned = standard.finetuned(scale, *(["NER"] if smoke else ["NER", "SST-2", "SQuAD"]))
    budgets[top] = Budget({"flops": float(top)}, tuned)
    if not smoke:
        large = {"flops": float(top), **standard.shape(scale, large=True)}
        budgets[f"{top} large"] = Budget(large, tuned)
    return Study(
        config=standard.config(scale),
        arms={
            "causal": Arm({"objective.name": "causal"}),
            "MLM": Arm({"objective.name": "mlm"}),
            "RTD": Arm(RTD, {} if smoke else RTD_SEARCH),
            "causal then MLM": Arm(
                {"objective.name": "causal", "phases": [{"start": 0.25, "objective.name": "mlm"}]}
            ),
        },
        budgets=budgets,
        evaluations=standard.probes(scale) | standard.generation(scale),
        primary=["POS", "NER"],
        learning_rates=standard.learning_rates(scale),
        seeds=1 if smoke else 3,
        claims=claims(FLOPS[scale][0], top, "tuned NER" if smoke else "tuned SQuAD"),
    )


def claims(least: str, most: str, spans: str) -> list[Claim]:
    recent = "Gisserot-Boukhlef et al."
    at_most = [
        ("MLM wins representations", "MLM", "causal", "primary", "MNLI 83.9 to 82.1 (BERT)"),
        ("…with the mask lifted", "MLM", "causal lifted", "primary", f"87.0 to 83.6 ({recent})"),
        ("…on sentiment", "MLM", "causal", "SST-2", "SST-2 92.6 to 92.1 (BERT)"),
        ("…when fine-tuned", "MLM", "causal", spans, "SQuAD 87.9 to 77.8 (BERT)"),
        ("RTD beats MLM", "RTD", "MLM", "primary", "GLUE 79.9 to 75.1 (ELECTRA-small)"),
        ("…when fine-tuned", "RTD", "MLM", "tuned NER", "the same"),
        ("Causal first helps MLM", "causal then MLM", "MLM", "primary", f"87.9 to 87.0 ({recent})"),
        ("Causal wins generation", "causal", "MLM", "LAMBADA mrr", "yes (Ettin)"),
        ("…and grammar", "causal", "MLM", "BLiMP", ""),
        ("…and copying", "causal", "MLM", "copying", ""),
    ]
    early = Claim(
        "Causal starts faster", "causal lifted", "MLM", "primary", least, f"yes ({recent})"
    )
    return [
        early,
        *(Claim(text, a, b, metric, most, paper) for text, a, b, metric, paper in at_most),
    ]
