"""Training and scoring steps, through `bench/steps.rs`. Neither side's time has the loading of its data."""

import json
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from harness import Bench, Timed, fastest, timed
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from torch import nn

BATCH, WIDTH = 16_384, 1280
NAMES = {"0": "hidden.0", "1": "hidden.0.norm", "4": "output"}


def in_both_precisions(bench: Bench, name: str, work: Any) -> dict[str, Any]:
    def autocast(inputs: Any) -> Any:
        with torch.autocast(bench.device, torch.bfloat16, cache_enabled=False):
            return work(inputs)

    return {f"{name} f32": work} | ({} if bench.args.avx2 else {f"{name} bf16": autocast})


def run_step(bench: Bench, *arguments: Any) -> tuple[Timed, dict[str, Any]]:
    """Also gives what a GPU's answer is to be checked against."""
    others = {"the CPU path": bench.step(*arguments, device="cpu").answer} if bench.device == "cuda" else {}
    return bench.step(*arguments, device=bench.device), others


def contrastive(bench: Bench) -> None:
    torch.manual_seed(0)
    rows, steps = int(BATCH * min(bench.args.size, 1)) // 4 * 4, 30 if bench.device == "cuda" else 3
    x = F.normalize(torch.randn(rows // 4, WIDTH).repeat_interleave(4, 0) + torch.randn(rows, WIDTH))
    start = nn.Sequential(nn.Linear(WIDTH, 512), nn.LayerNorm(512), nn.ReLU(), nn.Dropout(0.2), nn.Linear(512, 192))
    features, weights = bench.fresh(".npy"), bench.fresh(".safetensors")
    np.save(features, x.numpy())
    save_file({NAMES[name[0]] + name[1:]: value for name, value in start.state_dict().items()}, weights)
    ours, references = run_step(bench, "contrastive", features, weights, steps)
    x, labels = x.to(bench.device), torch.arange(rows, device=bench.device) // 4

    def train(count: int) -> list[float]:
        model, losses = deepcopy(start).to(bench.device), []
        optimiser = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)
        for _ in range(count):
            z, twins = F.normalize(model(x)), (labels[:, None] == labels).fill_diagonal_(False)
            logits = (z / 0.1 @ z.T).fill_diagonal_(-1e4)
            loss = -((logits.log_softmax(1) * twins).sum(1, dtype=torch.float32) / twins.sum(1)).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return losses

    peers = in_both_precisions(bench, "PyTorch", train)
    # The first step of all warms it up.
    trials = {name: timed(peer, 1).seconds for name, peer in [*peers.items()] * (2 if bench.device == "cuda" else 1)}
    best = min(trials, key=trials.__getitem__)
    theirs = timed(peers[best], steps)
    bench.compare(f"{steps} contrastive steps at batch {rows}", ours, best, theirs, 2, f"{ours.gigabytes:.2f} GB")
    for name, losses in (references | {best: theirs.answer}).items():
        bench.check(f"contrastive loss, off from {name}", np.abs(np.array(ours.answer) / losses - 1).max(), 0.02)


def write_pairs(bench: Bench, rows: int) -> tuple[Any, list[Any]]:
    """Neighbours in the order of the products, of which some match, and pairs at random."""
    table = bench.table_with("title").sort_values("label")
    rng, titles, labels = np.random.default_rng(0), list(table.title), list(table.label)
    firsts = rng.integers(len(table) - 1, size=rows)
    seconds = np.where(rng.random(rows) < 0.5, firsts + 1, rng.integers(len(table), size=rows))
    pairs = [([titles[a], titles[b]], labels[a] == labels[b]) for a, b in zip(firsts, seconds, strict=True)]
    path = bench.fresh(".json")
    path.write_text(json.dumps(pairs))
    return path, pairs


def logits(model: Any, pairs: list[Any]) -> Any:
    batch = 512 if model.device.type == "cuda" else 32
    return model.predict([texts for texts, _ in pairs], batch_size=batch, activation_fn=nn.Identity())


def scoring(bench: Bench) -> None:
    name, (path, pairs) = bench.args.cross_encoder, write_pairs(bench, bench.rows(5000))
    ours, references = run_step(bench, "score", name, path)
    model = CrossEncoder(name, device=bench.device)
    peers = {"sentence-transformers f32": partial(logits, model)}
    if not bench.args.avx2:
        peers["sentence-transformers bf16"] = partial(logits, deepcopy(model).bfloat16())
    bench.compare(f"scoring {len(pairs)} pairs", ours, *fastest(peers, pairs), 2)
    for peer, expected in (references | {"f32": logits(model, pairs[:500])}).items():
        error = np.linalg.norm(np.array(ours.answer[: len(expected)]) - expected) / np.linalg.norm(expected)
        bench.check(f"logits, off from {peer}", error, 0.03)


def fine_tune(model: Any, pairs: list[Any], loss_of: Any) -> float:
    """sentence-transformers' recipe in a bare loop, without its trainer's overhead. Gives the mean loss."""
    steps, total = -(-len(pairs) // 32), 0.0
    optimiser = torch.optim.AdamW(model.train().parameters(), 5e-5, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, -(-steps // 10), steps)
    for first in range(0, len(pairs), 32):
        texts, matches = zip(*pairs[first : first + 32], strict=True)
        loss = loss_of(list(texts), torch.tensor(matches, device=model.device))
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        total += loss.item()
    return total / steps


def tokens(model: Any, texts: list[Any]) -> Any:
    return model.tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt").to(model.device)


def tuning(bench: Bench) -> None:
    name, (path, pairs) = bench.args.cross_encoder, write_pairs(bench, bench.rows(1600))
    ours, references = run_step(bench, "tune", name, path)
    start = CrossEncoder(name, device=bench.device, max_length=128)

    def train(pairs: list[Any]) -> Any:
        encoder = deepcopy(start)

        def loss_of(texts: list[Any], matches: Any) -> Any:
            found = encoder.model(**tokens(encoder, texts)).logits[:, 0].float()
            return F.binary_cross_entropy_with_logits(found, matches.float())

        fine_tune(encoder.model, pairs, loss_of)
        return encoder

    best, theirs = fastest(in_both_precisions(bench, "sentence-transformers", train), pairs)
    bench.compare(f"fine-tuning on {len(pairs)} pairs", ours, best, theirs, 1.5)
    targets = torch.tensor([float(matches) for _, matches in pairs])
    for peer, expected in (references | {best: logits(theirs.answer, pairs)}).items():
        losses = [F.binary_cross_entropy_with_logits(torch.tensor(found), targets) for found in (ours.answer, expected)]
        bench.check(f"loss after tuning, off from {peer}", abs(losses[0] - losses[1]).item(), 0.03)


def encoder_tuning(bench: Bench) -> None:
    name, (path, pairs) = bench.args.text_models.split(",")[-1], write_pairs(bench, bench.rows(1600))
    ours, references = run_step(bench, "tune-encoder", name, path)
    start = SentenceTransformer(name, device=bench.device)

    def train(pairs: list[Any]) -> float:
        model = deepcopy(start)

        def loss_of(texts: list[Any], matches: Any) -> Any:
            vectors = model(dict(tokens(model, [text for pair in texts for text in pair])))[
                "sentence_embedding"
            ].float()
            cosines = F.cosine_similarity(vectors[::2], vectors[1::2])
            return torch.where(matches, 0.93 - cosines, cosines - 0.65).relu().square().mean()

        return fine_tune(model, pairs, loss_of)

    best, theirs = fastest(in_both_precisions(bench, "sentence-transformers", train), pairs)
    bench.compare(f"fine-tuning an encoder on {len(pairs)} pairs", ours, best, theirs, 2)
    for peer, expected in (references | {best: theirs.answer}).items():
        bench.check(f"mean loss, off from {peer}", abs(ours.answer - expected), 0.003)


PARTS = {"contrastive": contrastive, "scoring": scoring, "tuning": tuning, "encoder-tuning": encoder_tuning}
