"""The four smaller studies. An epoch of Twinset's is its whole training task, loading and validation included."""

import gzip
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from harness import Bench, Timed, timed
from sentence_transformers import SentenceTransformer, util
from steps import in_both_precisions

EXAMPLES = Path(__file__).absolute().parents[2] / "data"


def study(bench: Bench, name: str, settings: dict[str, Any], device: str = "") -> Timed:
    """The answer is the result folder."""
    file, out = bench.fresh(".toml"), bench.fresh()
    file.write_text("".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in settings.items()))
    flags = ["--study", name, "--seeds", 1, "--device", device or bench.device, "--store", bench.fresh(), "--out", out]
    ran = bench.run(bench.twinset, "run", file, *flags)
    return Timed(ran.seconds, out, ran.gigabytes)


def epoch_of(ran: Timed, label: str, epochs: int) -> Timed:
    tasks = json.loads((ran.answer / "run.json").read_text())["tasks"]
    return Timed(next(task["seconds"] for task in tasks if task["label"].startswith(label)) / epochs, None)


def peer_epoch(bench: Bench, model: Any, loss_of: Any, batches: list[Any]) -> tuple[str, Timed]:
    """In its faster precision. A long epoch is scaled up from its first 10 seconds."""
    optimiser, seconds = torch.optim.AdamW(model.to(bench.device).parameters(), 1e-3, fused=True), {}

    def step(batch: Any) -> None:
        loss = loss_of(batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()

    for name, peer in in_both_precisions(bench, "PyTorch", step).items():
        peer(batches[0])
        times: list[float] = []
        while len(times) < len(batches) and sum(times) < 10:
            times.append(timed(peer, batches[len(times)]).seconds)
        seconds[name] = float(np.mean(times)) * len(batches)
    best = min(seconds, key=seconds.__getitem__)
    return best, Timed(seconds[best], None)


def mining(bench: Bench) -> None:
    """Synthetic sentences: the first words of two titles."""
    name, rng, table = bench.args.text_models.split(",")[-1], np.random.default_rng(0), bench.fresh(".csv")
    starts, count = (
        [" ".join(title.split()[:3]) for title in bench.texts("title", 10**6)],
        int(100_000 * bench.args.size),
    )
    texts = list(dict.fromkeys(f"{starts[a]} {starts[b]}" for a, b in rng.integers(len(starts), size=(2 * count, 2))))[
        :count
    ]
    pd.DataFrame({"text": texts}).to_csv(table, index=False)
    ours = study(bench, "paraphrase", {"table_path": table, "methods": ["untuned"], "text_model": name})
    model, batch = SentenceTransformer(name, device=bench.device), 512 if bench.device == "cuda" else 64
    theirs = timed(partial(util.paraphrase_mining, model, batch_size=batch, top_k=10, max_pairs=10**8), texts)
    bench.compare(f"mining {len(texts)} sentences", ours, "paraphrase_mining", theirs, 2, f"{ours.gigabytes:.2f} GB")
    found = pd.read_csv(ours.answer / "neighbours/untuned.csv")
    cosines = {frozenset((a, b)): cosine for a, b, cosine in found.itertuples(index=False)}
    lowest = pd.concat([found.set_index(side).cosine for side in ["id1", "id2"]]).groupby(level=0).nlargest(10)
    tenth = lowest.groupby(level=0).min().to_dict()
    missed = [cosine - min(tenth[a], tenth[b]) for cosine, a, b in theirs.answer if frozenset((a, b)) not in cosines]
    print(f"  {1 - len(missed) / len(theirs.answer):.2%} of the peer's pairs are among Twinset's")
    bench.check("the most that a missed pair's cosine is above a tenth neighbour's", max(missed, default=0), 0.02)


def size_fit(bench: Bench) -> None:
    """Synthetic purchases, as many as RentTheRunway has."""
    rng, rows, table = np.random.default_rng(0), int(190_000 * bench.args.size), bench.fresh(".csv")
    kinds = {"user_id": rows // 20, "item_id": rows // 30, "size": 20, "height": 20, "weight": 90, "category": 30}
    columns = {name: rng.integers(count, size=rows) for name, count in kinds.items()}
    pd.DataFrame(columns | {"fit": rng.choice(["small", "fit", "large"], rows)}).to_csv(table, index=False)
    settings = {"table_path": table, "methods": ["sfnet"], "network.epochs": 5, "network.patience": 0}
    # The original's network, as the peer has it.
    settings |= {"network.batch_size": 1024, "network.batch_norm": False, "network.embedding_l2": 0}
    ours = epoch_of(study(bench, "size-fit", settings), "train", 5)
    model, rows = networks.FitNet(sum(kinds.values()), [56, 42], 0.1), rows * 8 // 10
    slots, numbers, labels = (
        torch.randint(len(model.embeddings), (rows, 8)),
        torch.randn(rows, 18),
        torch.randint(3, [rows]),
    )
    slots, numbers, labels = (tensor.to(bench.device) for tensor in (slots, numbers, labels))

    def loss_of(batch: Any) -> Any:
        return F.cross_entropy(model(slots[batch].split(4, 1), numbers[batch].split(16, 1))[0], labels[batch])

    batches = list(torch.randperm(rows, device=bench.device).split(1024))
    bench.compare(f"an epoch of sfnet on {rows} purchases", ours, *peer_epoch(bench, model, loss_of, batches), 2)


def graphs(bench: Bench, count: int, nodes: int, edges: int, epochs: int) -> None:
    """Synthetic graphs with 7 features an edge. A hundred different ones repeat."""
    torch.manual_seed(0)
    count, folder = int(count * bench.args.size), bench.fresh()
    kinds = [
        {
            "edge_index": torch.randint(nodes, (2, edges)),
            "edge_attr": torch.randint(4, (edges, 7)) / 4,
            "x": torch.ones(nodes, 1),
            "y": torch.tensor([[number % 6]]),
        }
        for number in range(100)
    ]
    texts = [
        json.dumps({key: value.tolist() for key, value in graph.items()}, separators=(",", ":")) for graph in kinds
    ]
    folder.mkdir()
    for part, size in [("train", count), ("test", 100)]:
        # Gzip members may follow one another, so each graph is compressed once.
        members = [gzip.compress(f",{text}".encode(), 1) for text in texts]
        body = [
            gzip.compress(f"[{texts[0]}".encode()),
            *(members[n % 100] for n in range(1, size)),
            gzip.compress(b"]"),
        ]
        (folder / f"{part}.json.gz").write_bytes(b"".join(body))
    settings = {"data_dir": folder, "methods": ["plain"], "pretraining.epochs": epochs, "fine_tuning.epochs": 1}
    ran, model = study(bench, "graphs", settings), networks.GraphNet(1, 7, 6, 128, 0.1)
    batches = [[kinds[n % 100] for n in batch] for batch in torch.randperm(count * 9 // 10).split(64)]
    work, note = f"an epoch on {count} graphs of {nodes} nodes and {edges} edges", f"{ran.gigabytes:.2f} GB"
    bench.compare(work, epoch_of(ran, "pretraining", epochs), *peer_epoch(bench, model, model.loss, batches), 2, note)


def examples(bench: Bench) -> None:
    """Each study's example from end to end: on a GPU beside the CPU path, and on a CPU twice."""
    text = {"text_model": bench.args.text_models.split(",")[-1]}
    studies: dict[str, dict[str, Any]] = {
        "paraphrase": text | {"cross_encoder_model": bench.args.cross_encoder},
        "value-grouping": text | {"rounds": 2, "ablate": False},
        "size-fit": {},
        "graphs": {"cycles": 2},
    }
    for name, settings in studies.items():
        runs = [
            study(bench, name, settings | {"data_dir": EXAMPLES / name}, device) for device in (bench.device, "cpu")
        ]
        ours, reference = (pd.read_csv(ran.answer / "summary.csv").iloc[:, 3] for ran in runs)
        bench.check(
            f"{name}, in {runs[0].seconds:.1f} s: first metric, off from the CPU path",
            (ours - reference).abs().max(),
            0.05,
        )


PARTS: dict[str, Callable[[Bench], None]] = {
    "mining": mining,
    "size-fit": size_fit,
    "graphs": partial(graphs, count=3500, nodes=30, edges=62, epochs=10),
    "large-graphs": partial(graphs, count=10_000, nodes=250, edges=2500, epochs=1),
    "examples": examples,
}
