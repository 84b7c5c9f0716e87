"""Checks a CUDA build against the CPU path, and times it beside PyTorch. It needs no network.

usage: python bench/gpu.py TWINSET CATALOG    (needs a GPU, and what the other two scripts need)

The text model has LaBSE's layers with random weights, so its F1 shows only whether the devices agree.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
import transformers as tf
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
SEEDS = "2"


def save_random_model(titles: list[str], folder: str) -> None:
    core, special = Tokenizer(models.BPE(unk_token="<unk>")), ["<pad>", "<s>", "</s>", "<unk>"]
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.train_from_iterator(titles, trainers.BpeTrainer(vocab_size=3000, special_tokens=special, show_progress=False))
    core.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as bare:
        tf.BertModel(tf.BertConfig(vocab_size=3000)).save_pretrained(bare)
        tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>").save_pretrained(bare)
        modules = [Transformer(bare, max_seq_length=256), Pooling(768, "mean"), Dense(768, 768), Normalize()]
        SentenceTransformer(modules=modules, device="cpu").save(folder, create_model_card=False)


def timed(name: str, *command: str | Path) -> None:
    start = time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(f"{name}: {time.perf_counter() - start:.1f} s\n{printed.split('Test accuracy')[0]}", flush=True)


def main() -> None:
    twinset, catalog = (Path(argument).absolute() for argument in sys.argv[1:3])
    with tempfile.TemporaryDirectory() as scratch:
        model, table = f"{scratch}/model", catalog / "train_split.csv"
        save_random_model(pd.read_csv(table).title.tolist(), model)
        embed = ["--model", model, "--rows", "20000", "--device", "cuda"]
        subprocess.run([sys.executable, HERE / "embed.py", twinset, table, *embed], check=True)
        for device in ["cuda", "cpu"]:
            flags = ["--seeds", SEEDS, "--store", f"{scratch}/{device}-store", "--out", f"{scratch}/{device}"]
            timed(f"twinset on {device}", twinset, "run", catalog, "--text-model", model, "--device", device, *flags)
        methods = ["--methods", "random,cosine,projection,attention", "--text-model", model, "--bf16", "--seeds", SEEDS]
        timed("PyTorch on cuda", sys.executable, HERE / "study_peer.py", catalog, *methods)
        on_gpu, on_cpu = (pd.read_csv(f"{scratch}/{device}/summary.csv") for device in ["cuda", "cpu"])
        gap = (on_gpu.f1_mean - on_cpu.f1_mean).groupby(on_gpu.method).mean().abs().max()
        print(f"The devices' mean F1 differs by at most {gap:.4f}")
        if gap > 0.01:
            raise SystemExit("the devices disagree")


if __name__ == "__main__":
    main()
