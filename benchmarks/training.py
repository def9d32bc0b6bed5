"""Times the real training loop beside PyTorch `transformers`, at the BERT-mini shape.

    python benchmarks/training.py --data CORPUS

Each contender runs in a process of its own, in turn, for several rounds. Each trains a masked LM
without dropout, with AdamW and gradient clipping. Ours also reads its input and draws its masks.
PyTorch gets a ready batch, and is timed with and without the allocator setting that we use.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS, WIDTH, HEADS, MLP_WIDTH, VOCABULARY, ROWS, LENGTH = 4, 256, 4, 1024, 30522, 32, 128
DTYPES = ("bfloat16", "float32")
WARM_UP = 2


def ours(store: Path, dtype: str, steps: int) -> dict:
    settings = {
        "model.layers": LAYERS,
        "model.width": WIDTH,
        "model.heads": HEADS,
        "model.mlp_width": MLP_WIDTH,
        "model.dropout": 0,
        "model.dtype": dtype,
        "batch_size": ROWS,
        "seq_len": LENGTH,
        "steps": 2 * steps,
        "log_every": steps,  # The last line leaves out the first half, as warm-up.
        "eval_rows": 0,
    }
    with tempfile.TemporaryDirectory() as folder:
        overrides = [f"--config.{key}={value}" for key, value in settings.items()]
        return output(
            "-m",
            "encoder_jax",
            "pretrain",
            "--config=default",
            "--data",
            store,
            "--workdir",
            folder,
            "--json",
            *overrides,
        )


def pytorch(tuned: bool, allocator: bool, dtype: str, steps: int) -> dict:
    if allocator:
        from encoder_jax.runtime import keep_freed_memory

        keep_freed_memory()
    import torch
    import transformers

    model = transformers.BertForMaskedLM(
        transformers.BertConfig(
            vocab_size=VOCABULARY,
            num_hidden_layers=LAYERS,
            hidden_size=WIDTH,
            num_attention_heads=HEADS,
            intermediate_size=MLP_WIDTH,
            hidden_dropout_prob=0.0,
            attention_probs_dropout_prob=0.0,
        )
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    tokens = torch.randint(VOCABULARY, (ROWS, LENGTH))
    scored = torch.rand(ROWS, LENGTH).argsort(1) < round(0.15 * (LENGTH - 2))
    for step in range(-WARM_UP, steps):
        if step == 0:
            began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            if tuned:
                logits = model.cls(model.bert(tokens).last_hidden_state[scored])
                loss = torch.nn.functional.cross_entropy(logits, tokens[scored])
            else:
                loss = model(tokens, labels=torch.where(scored, tokens, -100)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return {"tokens_per_second": steps * ROWS * LENGTH / (time.perf_counter() - began)}


def output(*arguments: object) -> dict:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="text to prepare and train on; a few million words")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--dtype", choices=DTYPES, action="append", help="default: both")
    parser.add_argument("--pytorch", type=json.loads, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.pytorch:
        return print(json.dumps(pytorch(*flags.pytorch)))
    if not flags.data:
        parser.error("--data is required")
    with tempfile.TemporaryDirectory() as folder:
        store, began = Path(folder, "store"), time.perf_counter()
        tokenizer = "--tokenizer=google-bert/bert-base-uncased"
        counts = output(
            "-m",
            "encoder_jax",
            "prepare",
            "--data",
            flags.data,
            tokenizer,
            "--out",
            store,
            "--json",
        )
        tokens = counts["train_tokens"] + counts["validation_tokens"]
        print(
            f"prepare: {tokens / (time.perf_counter() - began):,.0f} tokens/s over {tokens:,} "
            "tokens, start-up included"
        )

        peers = list(itertools.product((False, True), repeat=2))
        rates: dict = {name: {} for name in ["ours", *peers]}
        waits, dtypes = [], dict.fromkeys(rates, flags.dtype or DTYPES)
        for _ in range(flags.rounds):
            for name in rates:
                for dtype in dtypes[name]:
                    if name == "ours":
                        result = ours(store, dtype, flags.steps)
                        waits.append(result["input_wait"])
                    else:
                        steps = flags.steps if name[0] else max(2, flags.steps // 4)
                        result = output(__file__, "--pytorch", json.dumps([*name, dtype, steps]))
                    rates[name].setdefault(dtype, []).append(result["tokens_per_second"])
                    print(name, dtype, round(result["tokens_per_second"]), file=sys.stderr)
                # The first round settles each contender's best precision.
                dtypes[name] = [
                    max(dtypes[name], key=lambda dtype, name=name: rates[name][dtype][0])
                ]

    best = {name: rates[name][dtypes[name][0]] for name in rates}
    print(f"waiting for input: at most {max(waits):.2%} of a step")
    for name, own in best.items():
        ratios = [a / b for a, b in zip(best["ours"], own, strict=True)]
        label = (
            name
            if name == "ours"
            else f"PyTorch, {'tuned' if name[0] else 'stock'}{', our allocator' * name[1]}"
        )
        print(
            f"{label:32} {dtypes[name][0]:9} {statistics.median(own):7,.0f} tokens/s; ours is "
            f"{statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        )


if __name__ == "__main__":
    main()
