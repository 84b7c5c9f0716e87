#!/bin/bash
# A coordinator, for those who submit their own jobs. It runs until it is cancelled or its time is up.
#
#   export TWINSET_STORE=/shared/twinset
#   sbatch deploy/coordinator.sbatch
#
# Submitting it several times makes a chain, in which each job takes over from the one before.
#SBATCH --job-name=twinset-coordinator
#SBATCH --dependency=singleton
#SBATCH --cpus-per-task=1
#SBATCH --time=1-00
#SBATCH --signal=B:USR2@60
#SBATCH --output=twinset-coordinator-%j.log
#SBATCH --open-mode=append
export TWINSET_LOG="${TWINSET_LOG:-error,twinset=info}"
exec twinset coordinator --store "${TWINSET_STORE:?name the store}"
