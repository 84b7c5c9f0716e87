#!/usr/bin/env bash
# Readies a shared folder for the workers' vLLM servers, and prints the lines for the study file.
#
#   HF_TOKEN=… deploy/stage-vllm.sh /shared/llm [MODEL]    # on a node with internet: the image and the weights
#   srun --gres=gpu:1 deploy/stage-vllm.sh --check /shared/llm    # on a node with a GPU: does the image see it?
#
# VLLM_IMAGE is what to pull. A step that is done already is not done again.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 1
}

check=
if [ "${1:-}" = --check ]; then
    check=1 && shift
fi
folder=$(realpath -m "${1:?name the folder for the image and the weights}")
model="${2:-google/gemma-4-26b-a4b-it}"
image="$folder/vllm.sif"
command -v apptainer >/dev/null || fail "apptainer is not on the path; try \`module load apptainer\`"

if [ -n "$check" ]; then
    [ -f "$image" ] || fail "there is no $image; run this without --check first"
    # `--nv` succeeds even where there is no GPU, so only a computation on one shows that it works.
    apptainer exec --nv "$image" python3 -c \
        'import torch; torch.ones(8, device="cuda").sum().item(); print("The image sees:", torch.cuda.get_device_name())' ||
        fail "The image cannot use a GPU here. Check that the job has one, and that \`nvidia-smi\` shows a driver for the image's CUDA."
    exit
fi

mkdir -p "$folder"
if [ ! -f "$image" ]; then
    apptainer build --force "$image.part" "${VLLM_IMAGE:-docker://vllm/vllm-openai:v0.36.0}" >&2
    mv "$image.part" "$image"
fi

# The token stays in the environment, where `ps` does not show it. Running in the folder has Apptainer bind it.
cd "$folder"
download='import sys, huggingface_hub as hub
print(hub.snapshot_download(sys.argv[1], cache_dir="hub", allow_patterns=["*.json", "*.safetensors", "*.jinja", "*.model", "*.txt"]))'
weights=$(apptainer exec "$image" python3 -c "$download" "$model" | tail -1) ||
    fail "Cannot download $model. If it is gated, accept its terms on huggingface.co, and set HF_TOKEN to a token of that account."

printf '[llm]\nmodel = "%s"\nweights = "%s"\nimage = "%s"\n' "$model" "$(realpath "$weights")" "$image"
