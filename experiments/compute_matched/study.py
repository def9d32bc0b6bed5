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
        claims=[] if smoke else claims(FLOPS[scale][0], top),
    )


def claims(least: str, most: str) -> list[Claim]:
    recent = "classification, {} (Gisserot-Boukhlef et al. 2025)".format
    spans, texts = "tuned SQuAD", "tuned SST-2"
    at_most = [
        ("MLM wins representations", "MLM", "causal", "primary", "MNLI, 83.9 vs 82.1 (BERT)"),
        ("…with the mask lifted", "MLM", "causal lifted", "primary", ""),
        ("…when fine-tuned", "MLM", "causal", spans, "SQuAD, 87.9 vs 77.8 (BERT)"),
        ("…with the mask lifted", "MLM", "causal lifted", texts, recent("87.0 vs 83.6")),
        ("RTD beats MLM", "RTD", "MLM", "primary", "GLUE, 79.9 vs 75.1 (ELECTRA-small)"),
        ("…when fine-tuned", "RTD", "MLM", texts, "the same"),
        ("Causal first helps MLM", "causal then MLM", "MLM", "primary", ""),
        ("…when fine-tuned", "causal then MLM", "MLM", texts, recent("87.9 vs 87.0")),
        ("Causal wins generation", "causal", "MLM", "LAMBADA mrr", "yes (Ettin)"),
        ("…and grammar", "causal", "MLM", "BLiMP", ""),
        ("…and copying", "causal", "MLM", "copying", ""),
    ]
    early = (
        "Causal starts faster",
        "causal",
        "MLM",
        "primary",
        least,
        "yes (Gisserot-Boukhlef et al.)",
    )
    return [Claim(*early), *(Claim(*claim, most, paper) for *claim, paper in at_most)]
