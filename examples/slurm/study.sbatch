#!/bin/bash
#SBATCH --job-name=skysieve
#SBATCH --cpus-per-task=8
#SBATCH --mem=8G
#SBATCH --time=2:00:00
# Usage: job=$(sbatch --parsable --array=1-20 study.sbatch wmap MAP... -o DIR)
#        sbatch --dependency=afterany:$job study.sbatch wmap MAP... -o DIR
# Each task of the array runs its share of the simulations. The second job runs any that failed
# tasks left, and writes the results.
set -euo pipefail
part=()
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
    first=$SLURM_ARRAY_TASK_MIN
    part=(--part "$((SLURM_ARRAY_TASK_ID - first + 1))/$((SLURM_ARRAY_TASK_MAX - first + 1))")
fi
exec skysieve study "$@" "${part[@]}" --threads "${SLURM_CPUS_PER_TASK:-1}"
