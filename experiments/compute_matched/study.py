"""Causal LM, masked LM, replaced-token detection and masked diffusion at equal FLOPs."""

from dataclasses import replace

from encoder_jax.study import Arm, Budget, Claim, Study, standard

FLOPS = {
    "smoke": ["1e9"],
    "quick": ["2e12", "4e12", "8e12"],
    "cpu": ["1e13", "2e13", "4e13", "8e13"],
    "tpu": ["6.25e16", "1.25e17", "2.5e17", "5e17", "1e18"],
}
CAUSAL = {"objective.name": "causal"}
MASKS_ONLY = {"objective.mask_share": 1.0, "objective.random_share": 0.0}
# What a search tries for masked LM: BERT's 80/10/10 at two rates, and only [MASK].
CORRUPTIONS = [
    {"mask_rate": 0.15, "mask_share": 0.8, "random_share": 0.1},
    {"mask_rate": 0.3, "mask_share": 0.8, "random_share": 0.1},
    {"mask_rate": 0.3, "mask_share": 1.0, "random_share": 0.0},
]
RTD = MASKS_ONLY | {
    "objective.name": "rtd",
    "objective.generator_width": 0.25,
    "objective.generator_depth": 0.5,
    "objective.rtd_weight": 10.0,
}
GISSEROT = "{} (Gisserot-Boukhlef et al.)".format
CLAIMS = [
    (
        "Causal LM learns parts of speech faster",
        "causal",
        "MLM",
        "syntax pos_bits",
        GISSEROT("yes, for entity tags"),
    ),
    ("…and heads that lie to the left", "causal", "MLM", "syntax head_left_bits", ""),
    ("…and their relations", "causal", "MLM", "syntax relation_left_bits", ""),
    ("MLM represents syntax better", "MLM", "causal", "syntax", GISSEROT("MNLI 81.8 vs 75.3")),
    ("…for heads that lie to the right", "MLM", "causal", "syntax head_right_bits", ""),
    ("…for their relations", "MLM", "causal", "syntax relation_right_bits", ""),
    ("…for ambiguous words", "MLM", "causal", "syntax pos_ambiguous_bits", ""),
    ("…for unseen words", "MLM", "causal", "syntax pos_unseen_bits", ""),
    ("…than a causal LM read without its mask", "MLM", "causal lifted", "syntax", ""),
    ("…than two causal LMs, one for each side", "MLM", "two-way", "syntax", ""),
    ("…than masked diffusion", "MLM", "diffusion", "syntax", ""),
    ("RTD is more efficient than MLM", "RTD", "MLM", "syntax", "GLUE 79.9 vs 75.1 (ELECTRA)"),
    ("Causal LM continues text better", "causal", "MLM", "cloze left_bits_per_byte", "yes (Ettin)"),
    ("…and so does masked diffusion", "diffusion", "MLM", "cloze left_bits_per_byte", ""),
    ("MLM fills gaps better", "MLM", "causal", "cloze", ""),
    ("Causal LM recalls from its context better", "causal", "MLM", "in context recall_gain", ""),
]
# Tested again with global attention in every layer.
WITHOUT_WINDOW = (
    "…and their relations",
    "MLM represents syntax better",
    "…for heads that lie to the right",
)


def get_study(scale: str) -> Study:
    searches, flops = scale in ("cpu", "tpu"), FLOPS[scale]
    language = standard.language(scale)
    grammar = {"BLiMP": language.pop("BLiMP")}  # No claim rests on it, so it is scored once.
    budgets = {
        name: Budget(
            {"flops": float(name)}, language | (grammar if searches and name == flops[-1] else {})
        )
        for name in flops
    }
    claims = [Claim(*claim, published=paper) for *claim, paper in CLAIMS]
    if scale == "cpu":
        name = "4e13 without the window"
        budgets[name] = Budget({"flops": 4e13, "model.local_radius": 0}, arms=["causal", "MLM"])
        claims += [
            replace(base, text=f"Without the window: {base.text}", budget=name)
            for base in claims
            if base.text in WITHOUT_WINDOW
        ]
    return Study(
        # Without a search, the rates are the pilot's.
        config=standard.branched(scale) | ({} if searches else {"optimizer.learning_rate": 8e-3}),
        arms={
            "causal": Arm(CAUSAL),
            "MLM": Arm(
                {"objective": CORRUPTIONS[1 if searches else 2]},
                {"objective": CORRUPTIONS} if searches else {},
            ),
            "RTD": Arm(
                RTD | ({} if searches else {"optimizer.learning_rate": 6e-3}),
                {"objective.rtd_weight": [2.0, 10.0, 50.0]} if searches else {},
            ),
            "two-way": Arm(CAUSAL, two_way=True),
            "diffusion": Arm({"objective.name": "diffusion"}),
        },
        budgets=budgets,
        evaluations={"syntax": standard.syntax(scale)},
        primary=["syntax"],
        learning_rates=standard.learning_rates(scale),
        seeds={"smoke": 1, "quick": 3}.get(scale, 4),
        claims=claims,
        search_at=flops[(len(flops) - 1) // 2],
        branches=True,
        corpus=standard.corpus(scale),
        figure="" if scale == "tpu" else "figure.py:draw",
    )
