"""Made-up benchmarks and results for the tests of studies."""

from encoder_jax import paths
from encoder_jax.study import Arm, Budget, Probe, Study, standard
from encoder_jax.study.results import Results
from encoder_jax.study.schedule import Schedule

from labelled import ANIMALS, records, write
from support import ROOT, documents

EXPERIMENTS = ROOT / "experiments"
PUBLISHED = ["compute_matched", "signal_density", "bert_ablation"]


def write_benchmarks(folder):
    for seed, split in enumerate(["train", "dev"]):
        texts = records("classification", 40, seed)
        single = [{"sentence": r["text"], "label": ANIMALS.index(r["label"]) % 2} for r in texts]
        pairs = [
            {"sentence1": a["sentence"], "sentence2": b["text"], "label": a["label"]}
            for a, b in zip(single, texts[::-1], strict=True)
        ]
        for name in "ud_english_ewt", "conll2003":
            write(folder / name / f"{split}.jsonl", records("tagging", 40, seed))
        for name, rows in ("SST-2", single), ("STS-B", pairs), ("MRPC", pairs):
            write(folder / "glue" / name / f"{split}.jsonl", rows)
        spans = [row for row in records("span", 40, seed) if row["answers"]]
        write(folder / "squad" / f"{split}-v1.1.jsonl", spans)
    write(folder / "lambada" / "test.jsonl", [{"text": text[:-1]} for text in documents(5)])
    pair = {"sentence_good": "The cat purrs.", "sentence_bad": "Cat the purrs."}
    write(folder / "blimp" / "order.jsonl", [pair | {"linguistics_term": "order"}])
    return folder


def study(**changes):
    fields = {
        "config": standard.config("smoke"),
        "arms": {"a": Arm({}), "b": Arm({"objective.mask_rate": 0.3})},
        "budgets": {"short": Budget({"steps": 10})},
        "evaluations": {"NER": Probe("conll2003", "conll2003")},
        "primary": ["NER"],
    }
    return Study(**fields | changes)


def schedule(folder, **changes):
    folder = paths.resolve(folder)
    return Schedule(study(**changes), folder, Results(folder / "results"))


def pretend(plan, score):
    """Files `score(run)` for every missing run. None stands for a run that diverged."""
    while missing := plan.missing():
        outcome = {"data": {"corpus": "text"}, "seconds": 2}
        if (value := score(missing[0])) is None:
            outcome |= {"failed": "The loss is not finite.", "diverged": True}
        else:
            own = {"validation": value, "metrics": {"f1": value}, "chance": 0.05}
            outcome["scores"] = {"NER": own | {"layer": 1, "pooling": "mean"}}
            if flops := missing[0].flops:
                counts = {"tokens": flops / 1e4, "targets": flops / 1e5, "head_share": 0.1}
                outcome["cost"] = counts | {"flops": flops, "seconds": 1}
        plan.results.add(missing[0], outcome)
    return plan
