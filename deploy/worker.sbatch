#!/bin/bash
# Workers, for those who submit their own jobs. They end ten minutes after the last coordinator.
#
#   export TWINSET_STORE=/shared/twinset
#   sbatch deploy/worker.sbatch
#   TWINSET_IMAGE=twinset-cuda.sif sbatch --array=1-2 --gres=gpu:l40s:2 deploy/worker.sbatch
#SBATCH --job-name=twinset-worker
#SBATCH --nodes=1
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR2@60
#SBATCH --output=twinset-worker-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
export TWINSET_LOG="${TWINSET_LOG:-error,twinset=info}"

IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
worker=(twinset worker --store "${TWINSET_STORE:?name the store}" --slots "$SLURM_CPUS_PER_TASK")
container=(apptainer exec)
if ((${#gpus[@]})); then
    worker+=(--device cuda --processes "${#gpus[@]}") container+=(--nv)
else
    worker+=(--processes 1)
fi
[ -d "$TWINSET_STORE" ] && container+=(--bind "$TWINSET_STORE")

# Without `exec`, the signal ahead of the time limit would stop at this shell.
[ -n "${TWINSET_IMAGE:-}" ] && exec "${container[@]}" "$TWINSET_IMAGE" "${worker[@]}"
exec "${worker[@]}"
