#!/bin/bash
#SBATCH --job-name=repro
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --mem=24G
# One shard. submit.sh gives it TONIGHT, HISTORY and SHARDS.
set -euo pipefail
options=(--shard="$SLURM_ARRAY_TASK_ID/$SHARDS" --results="$TONIGHT")
[ -z "${BOUND:-}" ] || options+=(--bound="$BOUND" --history="$HISTORY")

# After a requeue it goes on with its own run, whose failures stay.
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ] && compgen -G "$TONIGHT/*/journal.jsonl" >/dev/null; then
  options+=(--resume)
fi
exec repro run "${options[@]}" "$@"
