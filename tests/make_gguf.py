"""Writes SmolLM2-135M-Instruct as a GGUF file, for the test against llama-server.

usage: python tests/make_gguf.py OUT.gguf    (needs gguf and huggingface_hub)
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def describe(writer: Any, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads(fetch("tokenizer.json"))
    numbers, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(numbers, key=numbers.get))
    writer.add_token_types([gguf.TokenType["CONTROL" if at in special else "NORMAL"] for at in range(len(numbers))])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def add_weights(writer: Any, config: dict[str, Any]) -> None:
    file, names = (
        fetch("model.safetensors"),
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]),
    )
    data_start, q8 = 8 + int.from_bytes(file[:8], "little"), gguf.GGMLQuantizationType.Q8_0
    entries = json.loads(file[8:data_start])
    entries.pop("__metadata__", None)
    for stored, entry in entries.items():
        start, end = entry["data_offsets"]
        # NumPy has no bfloat16, which is the upper half of a float.
        halves = np.frombuffer(file[data_start + start : data_start + end], "<u2")
        weights = (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])
        if "q_proj" in stored or "k_proj" in stored:
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves of a head.
            heads = config["num_attention_heads" if "q_proj" in stored else "num_key_value_heads"]
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        name = names.get_name(stored, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        else:
            writer.add_tensor(name, gguf.quants.quantize(weights, q8), raw_dtype=q8)


def main() -> None:
    out, config = Path(sys.argv[1]), json.loads(fetch("config.json"))
    draft = out.with_suffix(".part")
    writer = gguf.GGUFWriter(draft, "llama")
    describe(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    draft.rename(out)


if __name__ == "__main__":
    main()
