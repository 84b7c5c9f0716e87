"""`twinset embed`, as a whole command into an empty store, beside a loaded peer's encoding alone."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from harness import Bench, Timed, fastest
from PIL import Image
from sentence_transformers import SentenceTransformer

# The share of the rows whose vectors are compared with the peer's in f32, which is slow.
CHECKED = 0.15


def embed(bench: Bench, model: str, cells: list[str], device: str, store: Path | None = None) -> Timed:
    table, out = bench.fresh(".csv"), bench.fresh(".npy")
    pd.DataFrame({"cell": cells}).to_csv(table, index=False)
    flags = ["--column", "cell", "--model", model, "--device", device, "--store", store or bench.fresh(), "--out", out]
    return Timed(bench.run(bench.twinset, "embed", table, *flags).seconds, np.load(out))


def check_vectors(bench: Bench, model: str, cells: list[str], ours: Any, in_f32: Callable[[Any], Any]) -> None:
    some = cells[: max(int(len(cells) * CHECKED), 32)]
    references = {"f32": in_f32(some)}
    if bench.device == "cuda":
        references["the CPU path"] = embed(bench, model, some, "cpu").answer
    for name, reference in references.items():
        cosines = torch.cosine_similarity(torch.from_numpy(ours[: len(some)]), torch.as_tensor(reference))
        bench.check(f"{Path(model).name}: 1 - lowest cosine to {name}", 1 - cosines.min().item(), 0.001)


def on_onnx_runtime(model: Any, name: str) -> Callable[[list[str]], Any]:
    """The transformer's last states; it is spared the pooling."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    path = Path.home() / ".cache/twinset-bench" / name.replace("/", "--") / "model.onnx"
    tokenize = partial(model.tokenizer, padding=True, truncation=True, max_length=model.max_seq_length)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        inputs = dict(tokenize(["one", "two words", "and three more"], return_tensors="pt"))
        shapes = {key: {0: "batch", 1: "length"} for key in inputs}
        torch.onnx.export(model[0].auto_model, (), path, kwargs=inputs, dynamic_shapes=shapes, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)

    def encode(texts: list[str]) -> None:
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), 32):
            session.run([session.get_outputs()[0].name], dict(tokenize(texts[start : start + 32], return_tensors="np")))

    return encode


def seconds_at_peak(bench: Bench, model: Any, texts: list[str]) -> float:
    """Of the layers' matrix products alone. A model that pools by its first token skips most of its last layer."""
    config = model[0].auto_model.config
    width, inner, layers = config.hidden_size, config.intermediate_size, config.num_hidden_layers
    tokens = sum(map(len, model.tokenizer(texts, truncation=True, max_length=model.max_seq_length).input_ids))
    whole_layers = layers - ("cls" in str(model[1].get_config_dict()["pooling_mode"]))
    coarse = (layers - 1) * width * (width + inner)
    fine = layers * 3 * width * width + whole_layers * width * (width + 2 * inner) - coarse
    return float(tokens * (fine / bench.peak["fine"] + coarse / bench.peak["coarse"]))


def texts(bench: Bench) -> None:
    for name in bench.args.text_models.split(","):
        model = SentenceTransformer(name, device=bench.device)
        batch = 512 if bench.device == "cuda" else 32
        peers: dict[str, Any] = {"sentence-transformers f32": partial(model.encode, batch_size=batch)}
        # Without AVX-512 bf16 is emulated, ten times slower; and ONNX Runtime cannot be kept from using it.
        if not bench.args.avx2:
            peers["sentence-transformers bf16"] = partial(deepcopy(model).bfloat16().encode, batch_size=batch)
        if not bench.args.avx2 and bench.device == "cpu":
            peers["ONNX Runtime"] = on_onnx_runtime(model, name)
        for column, rows in [("title", 4000), ("description", 600)]:
            cells = bench.texts(column, bench.rows(rows if model[0].auto_model.config.hidden_size > 384 else 4 * rows))
            ours, note = embed(bench, name, cells, bench.device), ""
            if bench.device == "cpu":
                note = f"{seconds_at_peak(bench, model, cells) / ours.seconds:.0%} of peak"
            bench.compare(f"{Path(name).name}, {len(cells)} {column}s", ours, *fastest(peers, cells), 2, note)
            check_vectors(bench, name, cells, ours.answer, peers["sentence-transformers f32"])


def encode_photos(model: Any, processor: Any, paths: list[str]) -> Any:
    vectors, batch = [], 128 if model.device.type == "cuda" else 16
    for start in range(0, len(paths), batch):
        decoded = [Image.open(path).convert("RGB") for path in paths[start : start + batch]]
        pixels = processor(images=decoded, return_tensors="pt").pixel_values
        with torch.inference_mode():
            outputs = model(pixel_values=pixels.to(model.device, model.dtype))
        vectors.append((outputs.image_embeds if "image_embeds" in outputs else outputs.pooler_output).float().cpu())
    return torch.cat(vectors)


def photos(bench: Bench) -> None:
    folder = next(folder / "images" for folder in bench.tables if (folder / "images").is_dir())
    paths = list({path.read_bytes(): str(path) for path in sorted(folder.iterdir())}.values())[: bench.rows(600)]
    for name in bench.args.image_models.split(","):
        is_clip = "clip" in transformers.AutoConfig.from_pretrained(name).model_type
        kind = transformers.CLIPVisionModelWithProjection if is_clip else transformers.AutoModel
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        peers = {
            f"transformers {label}": partial(
                encode_photos, kind.from_pretrained(name).to(bench.device, dtype), processor
            )
            for label, dtype in [("f32", torch.float32), ("bf16", torch.bfloat16)][: 1 if bench.args.avx2 else 2]
        }
        ours = embed(bench, name, paths, bench.device)
        bench.compare(f"{Path(name).name}, {len(paths)} photos", ours, *fastest(peers, paths), 2)
        check_vectors(bench, name, paths, ours.answer, peers["transformers f32"])


def start(bench: Bench) -> None:
    imports = bench.run(sys.executable, "-c", "import sentence_transformers")
    for name in bench.args.text_models.split(","):
        ours = embed(bench, name, bench.texts("title", 100), bench.device)
        bench.compare(f"{Path(name).name}, 100 titles", ours, "importing sentence-transformers", imports, 1)


def change(bench: Bench) -> None:
    model, store, cells = bench.args.text_models.split(",")[-1], bench.fresh(), bench.texts("title", bench.rows(10_000))
    before = embed(bench, model, cells, bench.device, store)
    cells[::100] = [f"{cell} (new)" for cell in cells[::100]]
    after = embed(bench, model, cells, bench.device, store)
    print(f"{len(cells)} titles: {before.seconds:.2f} s; after 1% have changed {after.seconds:.2f} s")
    bench.check("share of the vectors that changed", (before.answer != after.answer).any(1).mean(), 0.0102)


PARTS = {"embedding": texts, "photos": photos, "start": start, "change": change}
