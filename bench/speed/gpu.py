"""Checks a CUDA build's models and losses against the CPU path, and times them beside PyTorch. It needs no network.

usage: deploy/cargo-cuda.sh build --release --bins --examples
       python bench/speed/gpu.py [--size N] [flags of bench/speed]
needs: torch sentence-transformers scikit-learn pandas pillow

It runs `bench/speed` on synthetic catalogs, with models that have the real ones' layers and random weights.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
import synthetic
import torch
import transformers as tf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

PARTS = "embedding,photos,contrastive,scoring,tuning,encoder-tuning,mining,size-fit,graphs,large-graphs,examples,study"
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


def tokenizer_of(titles: list[str]) -> Any:
    core, special = Tokenizer(models.WordLevel(unk_token="<unk>")), ["<pad>", "<s>", "</s>", "<unk>"]
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.train_from_iterator(titles, trainers.WordLevelTrainer(special_tokens=special, show_progress=False))
    core.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", pair="<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", model_input_names=inputs, model_max_length=512
    )


def save_models(folder: Path, tokenizer: Any) -> None:
    def save(name: str, *parts: Any) -> str:
        for part in parts:
            part.save_pretrained(folder / name)
        return str(folder / name)

    torch.manual_seed(0)
    for name, shape, rest in [
        ("LaBSE", {}, [Pooling(768, "cls"), Dense(768, 768)]),
        ("MiniLM", MINILM, [Pooling(384, "mean")]),
    ]:
        bare = Transformer(save(f"bare-{name}", tf.BertModel(tf.BertConfig(**shape)), tokenizer), max_seq_length=256)
        SentenceTransformer(modules=[bare, *rest, Normalize()], device="cpu").save(
            str(folder / name), create_model_card=False
        )
    save("cross-encoder", tf.BertForSequenceClassification(tf.BertConfig(num_labels=1, **MINILM)), tokenizer)
    dinov2 = tf.Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14, image_size=518)
    save("DINOv2", tf.Dinov2Model(dinov2), tf.BitImageProcessor(size={"shortest_edge": 256}))
    save("CLIP", tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig()), tf.CLIPImageProcessor())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the number of rows")
    parser.add_argument("--only", default=PARTS, help=PARTS)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        texts = synthetic.with_texts_and_photos(scratch / "texts", int(70_000 * args.size), photos=False)
        photos = synthetic.with_texts_and_photos(scratch / "photos", max(int(3000 * args.size), 180), photos=True)
        save_models(scratch, tokenizer_of(pd.read_csv(texts / "train_split.csv").description.tolist()))
        speed = [sys.executable, str(Path(__file__).parent), "--device", "cuda", "--size", str(args.size)]
        speed += ["--text-models", f"{scratch}/LaBSE,{scratch}/MiniLM", "--cross-encoder", f"{scratch}/cross-encoder"]
        speed += ["--image-models", f"{scratch}/DINOv2,{scratch}/CLIP"]
        others = ",".join(part for part in args.only.split(",") if part != "study")
        runs = [(others, [texts, photos]), ("study" * ("study" in args.only), [photos])]
        codes = [subprocess.call([*speed, "--only", only, *flags, *catalogs]) for only, catalogs in runs if only]
    raise SystemExit(max(codes))


if __name__ == "__main__":
    main()
