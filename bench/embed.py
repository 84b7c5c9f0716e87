"""Times `twinset embed` beside sentence-transformers on one column, and checks that they agree.

usage: python bench/embed.py TWINSET TABLE [--column C] [--model NAME] [--rows N] [--repeats N]
needs: sentence-transformers pandas

Twinset's time is the whole command, into an empty store. The peer's is `encode` alone, with its imports
and the loading of its model left out.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sentence_transformers import SentenceTransformer


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("twinset", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--column", default="title")
    parser.add_argument("--model", default="sentence-transformers/LaBSE")
    parser.add_argument("--rows", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()

    # Twinset embeds a repeated text once; distinct texts keep the comparison even.
    cells = pd.read_csv(args.table, dtype=str, keep_default_na=False)[args.column].str.strip()
    texts = cells[cells != ""].drop_duplicates().head(args.rows)
    peers = {name: SentenceTransformer(args.model, device=args.device) for name in ["as it comes", "bf16"]}
    peers["bf16"].to(torch.bfloat16)
    seconds: dict[str, list[float]] = {name: [] for name in ["twinset", *peers]}
    vectors = {}
    with tempfile.TemporaryDirectory() as scratch:
        texts.to_csv(f"{scratch}/texts.csv", index=False)
        command = [args.twinset, "embed", f"{scratch}/texts.csv", "--column", args.column, "--model", args.model]
        command += ["--device", args.device, "--out", f"{scratch}/vectors.npy"]
        for repeat in range(args.repeats):
            start = time.perf_counter()
            subprocess.run([*command, "--store", f"{scratch}/store{repeat}"], check=True, capture_output=True)
            seconds["twinset"].append(time.perf_counter() - start)
            for name, peer in peers.items():
                start = time.perf_counter()
                vectors[name] = np.asarray(peer.encode(texts.tolist(), normalize_embeddings=True))
                seconds[name].append(time.perf_counter() - start)
        ours = np.load(f"{scratch}/vectors.npy")
    lowest = ((ours * vectors["as it comes"]).sum(1) / np.linalg.norm(ours, axis=1)).min()
    rates = {name: len(texts) / statistics.median(times) for name, times in seconds.items()}
    print(f"{args.model}, {len(texts)} rows of {args.column}; lowest cosine {lowest:.6f}")
    for name, rate in rates.items():
        print(f"  {name:12} {rate:8.1f} rows/s   Twinset is {rates['twinset'] / rate:.2f}x")
    if lowest < 0.999:
        raise SystemExit("the vectors disagree")


if __name__ == "__main__":
    main()
