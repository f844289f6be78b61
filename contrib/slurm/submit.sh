#!/bin/bash
# Run a matrix as a Slurm job array, wait, and exit as the gate does: 0 go, 1 no-go, 5 too little.
#
#   SHARDS=4 BOUND=27000 contrib/slurm/submit.sh HISTORY [OPTION OF repro run]...
#
# HISTORY must be on a disk that the nodes share, and `repro` on their PATH. Choose the partition,
# time and memory with sbatch's variables: SBATCH_PARTITION, SBATCH_TIMELIMIT, SBATCH_MEM_PER_NODE.
# TARGET names a file with the gate's question. Without it, that is the matrix given, on the GPU.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
mkdir -p "${1:?give a folder for the results}"
HISTORY=$(realpath "$1")
shift
# Made first, so that last night's run cannot stand in for one that never starts.
TONIGHT=$(mktemp -d "$HISTORY/$(date -u +%Y%m%d-%H%M%S)-XXXX")
chmod go+rx "$TONIGHT"
export HISTORY TONIGHT SHARDS=${SHARDS:-4}

gpus=${GPUS-1}  # GPUS= asks for none
if [ -z "${TARGET:-}" ]; then
  TARGET=$TONIGHT/target.toml
  python3 - ${gpus:+-m gpu --matrix=reported} "$@" > "$TARGET" <<'END'
import argparse, json
parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("-m", dest="tier")
parser.add_argument("--matrix", dest="matrices")
parser.add_argument("--accept", action="append")
for key, value in vars(parser.parse_known_args()[0]).items():
    if value:
        print(key, "=", json.dumps(value, ensure_ascii=False))
END
fi
TARGET=$(realpath -e "$TARGET")
export TARGET
array=$(sbatch --parsable --array="1-$SHARDS" ${gpus:+--gpus="$gpus"} --chdir="$PWD" \
  --output="$TONIGHT/shard-%a.out" "$here/shard.sbatch" "$@")
echo "job array ${array%%;*}; its results go to $TONIGHT"
code=0
sbatch --quiet --wait --dependency="afterany:${array%%;*}" --output="$TONIGHT/gate.out" \
  "$here/gate.sbatch" || code=$?
cat "$TONIGHT/gate.out"
exit "$code"
