"""Whole studies, each into an empty store."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import synthetic
from harness import Bench, Timed

PEER = Path(__file__).absolute().parent.parent / "study_peer.py"
FIXED_EPOCHS = "".join(f"[{table}]\nepochs = 2\npatience = 0\n" for table in ["projection", "attention", "pairs"])


def run(bench: Bench, catalog: Path, *flags: Any, folder: Path | None = None, prefix: tuple[str, ...] = ()) -> Timed:
    """Its answer is each method's mean F1."""
    folder = folder or bench.fresh()
    ran = bench.run(
        *prefix, bench.twinset, "run", catalog, *flags, "--store", folder / "store", "--out", folder / "out"
    )
    return Timed(ran.seconds, pd.read_csv(folder / "out/summary.csv").groupby("method").f1_mean.mean(), ran.gigabytes)


def model_flags(bench: Bench) -> list[str]:
    return [
        "--text-model",
        bench.args.text_models.split(",")[0],
        "--image-model",
        bench.args.image_models.split(",")[0],
    ]


def study(bench: Bench) -> None:
    flags = [*model_flags(bench), "--seeds", bench.args.seeds, "--methods", "random,cosine,projection,attention"]
    has_bf16 = bench.device == "cuda" or (not bench.args.avx2 and "bf16" in Path("/proc/cpuinfo").read_text())
    for catalog in bench.tables:
        kept = bench.args.keep and bench.args.keep.absolute() / catalog.name
        ours, figures = run(bench, catalog, *flags, "--device", bench.device, folder=kept), bench.fresh()
        theirs = bench.run(sys.executable, PEER, catalog, *flags, "--json", figures, *["--bf16"] * has_bf16)
        f1 = pd.DataFrame(json.loads(figures.read_text())["f1"]).loc["mean"]
        note = "F1 " + ", ".join(f"{method} {ours.answer[method]:.3f} / {f1[method]:.3f}" for method in f1.index)
        bench.compare(f"the study on {catalog.name}", ours, "PyTorch" + " bf16" * has_bf16, theirs, 2.5, note)
        bench.check(f"{catalog.name}: F1 below the peer's", (f1 - ours.answer).max(), 0.02)
        if bench.device == "cuda":
            gap = (run(bench, catalog, *flags).answer - ours.answer).abs().max()
            bench.check(f"{catalog.name}: F1, off from the CPU path", gap, 0.02)


def workers(bench: Bench) -> None:
    catalog, cores = min(bench.tables, key=lambda folder: len(bench.tables[folder])), sorted(os.sched_getaffinity(0))
    flags = [*model_flags(bench), "--seeds", bench.args.seeds, "--local-workers"]
    one, two = (run(bench, catalog, *flags, n, prefix=("taskset", "-c", ",".join(map(str, cores[:n])))) for n in (1, 2))
    bench.compare(f"two workers of one core on {catalog.name}", two, "one worker", one, 1.8)
    bench.check("F1, off from one worker's", (one.answer - two.answer).abs().max(), 0)


def scale(bench: Bench) -> None:
    runs = []
    for listings in (int(100_000 * bench.args.size), int(1_000_000 * bench.args.size)):
        folder = synthetic.ready_made(bench.fresh(), listings)
        (folder / "study.toml").write_text("[sampling]\ntest_groups = 20000\ntuning_groups = 20000\n" + FIXED_EPOCHS)
        runs.append(run(bench, folder, "--seeds", 1, "--device", bench.device))
        print(f"{listings} synthetic listings: {runs[-1].seconds:.1f} s, {runs[-1].gigabytes:.2f} GB", flush=True)
    small, large = runs
    print(f"  time grows {large.seconds / small.seconds:.1f}x, and memory {large.gigabytes / small.gigabytes:.1f}x")


PARTS = {"study": study, "workers": workers, "scale": scale}
