"""Times masked-LM training at the BERT-mini shape beside PyTorch, and beside a plain matmul.

    python benchmarks/training.py --data CORPUS

The contenders take turns for several rounds. The first round settles each one's best precision.
"""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
from contenders import DTYPES, Case, ours, prepare, pytorch

from encoder_jax import runtime

PRODUCTS = [(2048, 2048, 2048), (4096, 256, 1024), (4096, 1024, 256), (1024, 1024, 1024)]


def matmul_gflops(dtype: str) -> float:
    """XLA's rate on whichever shape suits it best, each kept up for half a second."""
    product, rates = jax.jit(functools.partial(jnp.dot, preferred_element_type=jnp.float32)), []
    for rows, inner, columns in PRODUCTS:
        a, b = jnp.ones((rows, inner), dtype), jnp.ones((inner, columns), dtype)
        product(a, b).block_until_ready()
        began, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < 0.5:
            product(a, b).block_until_ready()
            count += 1
        rates.append(2e-9 * rows * inner * columns * count / seconds)
    return max(rates)


def spread(values: list[float], style: str) -> str:
    return f"{statistics.median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="text to train on; a few million words")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=12)
    flags = parser.parse_args()
    runtime.keep_freed_memory()
    runtime.open_devices()
    with tempfile.TemporaryDirectory() as folder:
        store, few = Path(folder, "store"), max(2, flags.steps // 4)
        prepare(flags.data, store)
        peer = functools.partial
        contenders = {
            "PyTorch, tuned": (peer(pytorch, tuned=True, allocator=False), flags.steps),
            "ours": (peer(ours, store=store, cache=Path(folder, "cache")), flags.steps),
            "PyTorch, tuned, our allocator": (
                peer(pytorch, tuned=True, allocator=True),
                flags.steps,
            ),
            "PyTorch, stock": (peer(pytorch, tuned=False, allocator=False), few),
            "PyTorch, stock, our allocator": (peer(pytorch, tuned=False, allocator=True), few),
        }
        results: dict[str, list[dict]] = {name: [] for name in contenders}
        dtypes, peaks = dict.fromkeys(contenders, DTYPES), []
        for _ in range(flags.rounds):
            for name, (run, steps) in contenders.items():
                tried = {dtype: run(Case(dtype=dtype, steps=steps)) for dtype in dtypes[name]}
                best, result = max(tried.items(), key=lambda item: item[1]["rate"])
                dtypes[name] = (best,)
                results[name].append(result)
                if name == "ours":
                    peaks.append(matmul_gflops(best))

    mine = results["ours"]
    for name, own in results.items():
        ratios = [a["rate"] / b["rate"] for a, b in zip(mine, own, strict=True)]
        rate, gib = (statistics.median(result[key] for result in own) for key in ("rate", "gib"))
        print(
            f"{name:30} {dtypes[name][0]:9} {rate:7,.0f} tokens/s, {gib:.1f} GiB; "
            f"ours is {spread(ratios, '.2f')}×"
        )
    shares = [result["gflops"] / peak for result, peak in zip(mine, peaks, strict=True)]
    print(
        f"plain matmul: {spread(peaks, '.0f')} GFLOP/s; our model FLOP/s is {spread(shares, '.0%')}"
    )
    print(
        f"waiting for input: at most {max(result['input_wait'] for result in mine):.2%} of a step"
    )


if __name__ == "__main__":
    main()
