"""Times other objectives, sizes and lengths beside tuned PyTorch with our allocator setting.

    python benchmarks/shapes.py --data CORPUS

Ours runs twice where start-up is reported: with no compiled programs, and then with those.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

from contenders import DTYPES, Case, ours, prepare, pytorch

MODELS = {
    "masked LM, mini": Case(),
    "RTD, mini": Case("rtd"),
    "causal LM, mini": Case("causal", steps=4),
    "masked LM, base": Case(layers=12, width=768, rows=16, steps=3),
}
LENGTHS, TOKENS, RADIUS = (128, 512, 2048), 4096, 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="text to train on; a few million words")
    parser.add_argument("--dtype", choices=DTYPES, default=DTYPES[0])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store, cache = Path(folder, "store"), Path(folder, "cache")
        prepare(flags.data, store)
        for name, case in MODELS.items():
            case = dataclasses.replace(case, dtype=flags.dtype)
            cold = ours(case, store, cache / name)
            peer = pytorch(case, tuned=True, allocator=True)
            warm = ours(case, store, cache / name)
            rate = (cold["rate"] + warm["rate"]) / 2
            print(
                f"{name}: {rate:,.0f} tokens/s, {rate / peer['rate']:.2f}× PyTorch; "
                f"{warm['gib']:.1f} GiB against {peer['gib']:.1f}; first step after "
                f"{cold['first_step']:.0f} s, then {warm['first_step']:.0f} s, against "
                f"{peer['first_step']:.0f} s",
                flush=True,
            )
        for length in LENGTHS:
            case = Case(rows=TOKENS // length, length=length, dtype=flags.dtype, steps=6)
            full = ours(case, store, cache)
            peer = pytorch(case, tuned=True, allocator=True)
            local = ours(dataclasses.replace(case, radius=RADIUS), store, cache)
            print(
                f"length {length}: {full['rate']:,.0f} tokens/s, "
                f"{full['rate'] / peer['rate']:.2f}× PyTorch; "
                f"with all layers but the first local, {local['rate']:,.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
