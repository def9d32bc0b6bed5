"""BERT's ablation of its objective, and RoBERTa's of its masks. At equal steps."""

from encoder_jax.study import Arm, Budget, Claim, Study, standard

STEPS = {"smoke": 12, "cpu": 1200, "tpu": 100_000}
REPEATED, SIDES = {"repeats": 12}, ("both sides", "left to right")
CLAIMS = [
    ("Both sides help", *SIDES, "syntax", "MNLI 83.9 vs 82.1 (BERT)"),
    ("…for heads that lie to the right", *SIDES, "syntax head_right_bits", ""),
    ("…for parts of speech", *SIDES, "syntax pos_bits", ""),
    ("Dynamic masks help", "dynamic", "static", "syntax", "level: MNLI 84.0 vs 84.3 (RoBERTa)"),
    ("Fresh text beats repeated", "both sides", "dynamic", "syntax", ""),
]
# Not at the cpu scale, where fine-tuning would take longer than the pretraining.
FINETUNED_CLAIMS = [
    ("Both sides help on pairs of texts", *SIDES, "tuned STS-B", "MRPC 86.5 vs 77.5 (BERT)"),
    ("…on sentiment", *SIDES, "tuned SST-2", "92.6 vs 92.1"),
    ("…on spans", *SIDES, "tuned SQuAD", "87.9 vs 77.8"),
]


def get_study(scale: str) -> Study:
    evaluations, claims = {"syntax": standard.syntax(scale)}, CLAIMS
    if scale != "cpu":
        evaluations |= standard.finetuned(scale, "STS-B", "SST-2", "SQuAD")
        claims = CLAIMS + FINETUNED_CLAIMS
    return Study(
        config=standard.branched(scale),
        arms={
            "both sides": Arm({}),
            "left to right": Arm({"objective.name": "causal"}),
            "dynamic": Arm(REPEATED),
            "static": Arm(REPEATED | {"objective.name": "objectives.py:StaticMasks"}),
        },
        budgets={f"{STEPS[scale]} steps": Budget({"steps": STEPS[scale]})},
        evaluations=evaluations,
        primary=["syntax"],
        learning_rates=standard.learning_rates(scale),
        seeds=1 if scale == "smoke" else 4,
        claims=[Claim(*claim, published=paper) for *claim, paper in claims],
        corpus=standard.corpus(scale),
    )
