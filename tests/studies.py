"""Made-up benchmarks and results for the tests of studies."""

import random

from encoder_jax import paths
from encoder_jax.study import Arm, Budget, Probe, Study, standard
from encoder_jax.study.results import Results
from encoder_jax.study.schedule import Schedule

from labelled import ANIMALS, MOODS, PLACES, records, write
from support import ROOT, documents

EXPERIMENTS = ROOT / "experiments"
PUBLISHED = ["compute_matched", "signal_density", "bert_ablation"]


def write_treebank(folder, count=40):
    """Sentences like "the lazy cat sleeps near the gate", with any number of adjectives."""
    folder.mkdir(parents=True, exist_ok=True)
    nouns = [*ANIMALS, *PLACES, *(a + b for a in "bdgp" for b in ("ate", "ole", "it"))]
    for seed, split in enumerate(["train", "dev", "test"]):
        rng, lines = random.Random(seed), []
        for _ in range(count):
            noun = 2 + len(moods := rng.choices(MOODS, k=rng.randint(0, 3)))
            words = [("the", "DET", noun, "det"), *((m, "ADJ", noun, "amod") for m in moods)]
            words += [(rng.choice(nouns), "NOUN", noun + 1, "nsubj"), ("sleeps", "VERB", 0, "root")]
            words += [("near", "ADP", noun + 4, "case"), ("the", "DET", noun + 4, "det")]
            words += [(rng.choice(nouns), "NOUN", noun + 1, "obl:near")]
            row = "{}\t{}\t_\t{}\t_\t_\t{}\t{}\t_\t_\n"
            lines += [*(row.format(n, *word) for n, word in enumerate(words, 1)), "\n"]
        (folder / f"en-ud-{split}.conllu").write_text("".join(lines))
    return folder


def write_benchmarks(folder):
    for seed, split in enumerate(["train", "dev"]):
        texts = records("classification", 40, seed)
        single = [{"sentence": r["text"], "label": ANIMALS.index(r["label"]) % 2} for r in texts]
        pairs = [
            {"sentence1": a["sentence"], "sentence2": b["text"], "label": a["label"]}
            for a, b in zip(single, texts[::-1], strict=True)
        ]
        write(folder / "conll2003" / f"{split}.jsonl", records("tagging", 40, seed))
        for name, rows in ("SST-2", single), ("STS-B", pairs), ("MRPC", pairs):
            write(folder / "glue" / name / f"{split}.jsonl", rows)
        spans = [row for row in records("span", 40, seed) if row["answers"]]
        write(folder / "squad" / f"{split}-v1.1.jsonl", spans)
    write_treebank(folder / "ud_english_ewt")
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
            scores = {"validation": value, "metrics": {"f1": value}, "chance": 0.05}
            outcome["scores"] = {"NER": scores | {"layer": 1, "pooling": "mean"}}
            outcome["held_out"] = {"loss": 1 - value}
            if "Syntax" in str(missing[0].evaluations):
                del outcome["scores"]["NER"]["chance"]
            if flops := missing[0].flops:
                counts = {"tokens": flops / 1e4, "targets": flops / 1e5, "head_share": 0.1}
                outcome["cost"] = counts | {"flops": flops, "seconds": 1}
        plan.results.add(missing[0], outcome)
    return plan
