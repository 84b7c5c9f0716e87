#!/usr/bin/env bash
# Runs a cargo command with CUDA support, on a machine that need not have a GPU.
#
#   deploy/cargo-cuda.sh build --release
#
# CUDA_COMPUTE_CAP is the GPU to build for: 89, the default, is an L40S, and 90 an H100.
# If CUDA_HOME is not set, micromamba installs a toolkit from conda-forge into the user's cache.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ -z "${CUDA_HOME:-}" ]; then
    toolkit="${XDG_CACHE_HOME:-$HOME/.cache}/twinset-cuda"
    [ -x "$toolkit/bin/nvcc" ] || micromamba create --yes --quiet --prefix "$toolkit" --channel conda-forge \
        cuda-version=13.0 cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-driver-dev cuda-nvrtc-dev \
        libcublas-dev libcurand-dev cuda-cccl
    export PATH="$toolkit/bin:$PATH" CUDA_HOME="$toolkit/targets/x86_64-linux"
fi
# The stubs stand in for the driver while linking.
export LIBRARY_PATH="$CUDA_HOME/lib:$CUDA_HOME/lib/stubs:$CUDA_HOME/lib64:$CUDA_HOME/lib64/stubs${LIBRARY_PATH:+:$LIBRARY_PATH}"
export CUDA_COMPUTE_CAP="${CUDA_COMPUTE_CAP:-89}"
exec cargo "$1" --features cuda "${@:2}"
