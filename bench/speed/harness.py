"""Running and timing both sides, and printing each comparison."""

import argparse
import json
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
import torch

# A worker sets these for itself.
AS_IN_A_WORKER = ["env", "CANDLE_NUM_THREADS=1", "MIMALLOC_PURGE_DELAY=10000"]


@dataclass
class Timed:
    seconds: float
    answer: Any
    gigabytes: float = 0.0


def timed(work: Callable[..., Any], *inputs: Any) -> Timed:
    start = time.perf_counter()
    answer = work(*inputs)
    return Timed(time.perf_counter() - start, answer)


def fastest(peers: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any]) -> tuple[str, Timed]:
    """Warms each peer up and tries it on a sample. The fastest then does all the work."""
    sample, trials = inputs[: max(len(inputs) // 12, 32)], {}
    for name, peer in peers.items():
        peer(sample[:8])
        trials[name] = timed(peer, sample).seconds
    print("  rows a second on a sample:", ", ".join(f"{name} {len(sample) / s:.1f}" for name, s in trials.items()))
    best = min(trials, key=trials.__getitem__)
    return best, timed(peers[best], inputs)


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.device, self.numbers = args, scratch, str(args.device), count()
        self.twinset = args.build.absolute() / "twinset"
        self.failures: list[str] = []
        self.tables = {
            folder.absolute(): pd.read_csv(folder / "train_split.csv", dtype=str, keep_default_na=False)
            for folder in args.catalogs
        }
        self.peak = self.step("peak", device="cpu").answer
        cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        gpu = torch.cuda.get_device_name() if self.device == "cuda" else "no GPU"
        print(
            f"{cpu and cpu[1]}, {torch.get_num_threads()} cores, {self.peak['isa']}; {gpu}; torch {torch.__version__}"
        )
        print(f"Peak: {self.peak['fine'] / 5e8:.0f} GOP/s in 16 bits, {self.peak['coarse'] / 5e8:.0f} in 8", flush=True)

    def fresh(self, suffix: str = "") -> Path:
        return self.scratch / f"{next(self.numbers)}{suffix}"

    def rows(self, on_a_cpu: int) -> int:
        return int(on_a_cpu * self.args.size * (10 if self.device == "cuda" else 1))

    def table_with(self, column: str) -> Any:
        return max((table for table in self.tables.values() if column in table), key=len)

    def texts(self, column: str, rows: int) -> list[str]:
        """Distinct, since Twinset embeds a repeated text once; and without HTML, which it would clean away."""
        cells = self.table_with(column)[column].str.strip()
        cells = cells[~cells.str.contains(r"<|&#?\w+;")]
        return list(cells[cells != ""].drop_duplicates().sample(frac=1, random_state=0).head(rows))

    def run(self, *command: Any) -> Timed:
        """A whole command, with the memory of all its processes together at its highest."""
        out, errors, peak, start = self.fresh(), self.fresh(), 0, time.perf_counter()
        with out.open("w") as stdout, errors.open("w") as stderr:
            process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, cwd=self.scratch)
            while process.poll() is None:
                peak = max(peak, resident_bytes(process.pid))
                time.sleep(0.02)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read_text()[-3000:]}")
        return Timed(time.perf_counter() - start, out.read_text(), peak / 1e9)

    def step(self, *arguments: Any, device: str) -> Timed:
        ran = self.run(*AS_IN_A_WORKER, self.twinset.parent / "examples/steps", "--device", device, *arguments)
        figures = json.loads(ran.answer)
        return Timed(figures.get("seconds", 0.0), figures.get("answer", figures), ran.gigabytes)

    def compare(self, work: str, ours: Timed, peer: str, theirs: Timed, target: float, note: str = "") -> None:
        ratio = theirs.seconds / ours.seconds
        verdict = f"{ratio:.2f}x" + (f", short of {target}x" if ratio < target else "")
        print(
            f"{work}: {ours.seconds:.2f} s; {peer} {theirs.seconds:.2f} s; {verdict}{note and '; '}{note}", flush=True
        )

    def check(self, what: str, gap: float, limit: float) -> None:
        print(f"  {what}: {gap:.2g}, of at most {limit}", flush=True)
        if not gap <= limit:
            self.failures.append(what)


def resident_bytes(pid: int) -> int:
    """Of a process and all below it."""
    try:
        children = [
            int(n) for task in Path(f"/proc/{pid}/task").iterdir() for n in (task / "children").read_text().split()
        ]
        return 4096 * int(Path(f"/proc/{pid}/statm").read_text().split()[1]) + sum(map(resident_bytes, children))
    except OSError:
        return 0
