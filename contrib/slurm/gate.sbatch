#!/bin/bash
#SBATCH --job-name=repro-gate
#SBATCH --requeue
#SBATCH --mem=2G
# Merge the shards, and gate. A missing shard is no go.
exec repro report "$TONIGHT" --history="$HISTORY" --gate --target="$TARGET" \
  ${BOUND:+--bound="$BOUND"} --html="$TONIGHT/report.html"
