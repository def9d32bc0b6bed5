"""Measures pretraining's start-up, the memory for one long input, and tokenizing.

    python benchmarks/overheads.py --data text.jsonl

Give it at least 20M tokens of articles, so that tokenizing outlasts the start of its process.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from contenders import prepare, run_python

from encoder_jax.data.store import TokenStore

LONG = 8192
ENCODE = f"""
import resource, sys, encoder_jax
(hidden,) = encoder_jax.load(sys.argv[1]).features(["the " * {LONG - 2}])
assert len(hidden) == {LONG}
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


def start_up(store: Path, run: Path, cache: Path) -> float:
    """The seconds that a short run spends outside its steps."""
    settings = {"steps": 50, "log_every": 10, "model.max_length": LONG}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    flags += ["--config=tiny_mlm", "--data", store, "--workdir", run, "--cache", cache, "--json"]
    began = time.perf_counter()
    last = run_python("-m", "encoder_jax", "pretrain", *flags)
    seconds = time.perf_counter() - began
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return seconds - last["tokens"] / max(line.get("tokens_per_second", 0) for line in lines)


def tokenizing(data: str, store: Path) -> float:
    """Tokens a second on one core, with BERT's tokenizer, for the whole `prepare` command."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    began = time.perf_counter()
    prepare(data, store)
    seconds = time.perf_counter() - began
    os.sched_setaffinity(0, cores)
    return sum(source.tokens for source in TokenStore(store).train) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a corpus, as for `pretrain`")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        print(f"Tokenizing: {tokenizing(data, root / 'bert'):,.0f} tokens/s", flush=True)
        flags = "--config=tiny_mlm", "--data", data, "--max-tokens=1e6", "--out", root / "tiny"
        run_python("-m", "encoder_jax", "prepare", *flags, "--json")
        for name in "cold", "warm":
            seconds = start_up(root / "tiny", root / name, root / "cache")
            print(f"Start-up with a {name} cache: {seconds:.1f} s", flush=True)
        print(f"One input of {LONG:,} tokens: {run_python('-c', ENCODE, root / 'warm'):.2f} GiB")


if __name__ == "__main__":
    main()
