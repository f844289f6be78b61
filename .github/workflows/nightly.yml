name: nightly

# Set these repository variables:
#   REPRO_BOXES     a JSON list with one runner label per machine, such as ["gpu1", "gpu2"]
#   REPRO_TORCH, REPRO_TENSORFLOW
#                   your own interpreters. With neither, `repro setup` installs both, once.
#   REPRO_BOUND     for go, fewer than one failure in so many steps. Empty demands only a pass.
#   REPRO_TARGET    more lines of the gate's target, such as `versions` or `left_out`
#
# Never add pull_request here: it would run a fork's code on the GPU machines.
on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      matrix:
        description: A shipped matrix, or a file in the repository
        default: nightly

permissions:
  contents: read

concurrency:
  group: nightly

defaults:
  run:
    shell: bash

env:
  BOXES: ${{ vars.REPRO_BOXES || '["gpu"]' }}
  BOUND: ${{ vars.REPRO_BOUND }}
  MATRIX: ${{ inputs.matrix || 'nightly' }}

jobs:
  box:
    strategy:
      fail-fast: false
      matrix:
        box: ${{ fromJSON(vars.REPRO_BOXES || '["gpu"]') }}
    runs-on: [self-hosted, linux, "${{ matrix.box }}"]
    timeout-minutes: 480
    env:
      TORCH: ${{ vars.REPRO_TORCH }}
      TENSORFLOW: ${{ vars.REPRO_TENSORFLOW }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # The history lies outside the workspace, which each checkout cleans. Tonight's folder is
      # made first, so that last night cannot stand in for a run that never starts.
      - name: Set up
        run: |
          keep="$HOME/cudnn-rnn-repro"
          tonight="$keep/history/$(date -u +%Y%m%d-%H%M%S)-$GITHUB_RUN_ID"
          mkdir -p "$tonight" pages
          echo "HISTORY=$keep/history" >> "$GITHUB_ENV"
          echo "TONIGHT=$tonight" >> "$GITHUB_ENV"
          echo "$keep/venv/bin" >> "$GITHUB_PATH"
          python3 -m venv "$keep/venv"
          "$keep/venv/bin/pip" install --quiet --editable .
          # Once only, so that the stack changes only when someone changes it.
          if [ -z "$TORCH$TENSORFLOW" ] && [ ! -e "$keep/set-up" ]; then
            "$keep/venv/bin/repro" setup
            touch "$keep/set-up"
          fi

      # exec, so that the signal of a cancellation reaches the suite. The first two matrices are
      # too wide for a bound, and their failures must not keep the third from running.
      - name: Features
        id: features
        run: |
          options=()
          [ -z "$TORCH" ] || options+=(--framework=torch --python="torch=$TORCH")
          [ -z "$TENSORFLOW" ] || options+=(--framework=tensorflow --python="tensorflow=$TENSORFLOW")
          [ -n "$TORCH$TENSORFLOW" ] || options+=(--framework=torch --framework=tensorflow)
          [ ! -e "$HISTORY/../accepted" ] || options+=($(sed 's/^/--accept=/' "$HISTORY/../accepted"))
          printf '%s\n' "${options[@]}" > "$RUNNER_TEMP/options"
          [ ! -e "$HISTORY/../baseline" ] || options+=(--baseline="$HISTORY/../baseline")
          exec repro run -m gpu --matrix=features -n auto "${options[@]}" \
            --results="$TONIGHT" --junitxml=pages/features.xml

      - name: Laws
        if: ${{ !cancelled() && steps.features.outcome != 'skipped' }}
        run: |
          mapfile -t options < "$RUNNER_TEMP/options"
          exec repro run -m gpu --matrix=laws -n auto "${options[@]}" \
            --results="$TONIGHT" --junitxml=pages/laws.xml

      - name: Suite
        if: ${{ !cancelled() && steps.features.outcome != 'skipped' }}
        run: |
          mapfile -t options < "$RUNNER_TEMP/options"
          [ -z "$BOUND" ] || options+=(--bound="$BOUND" --history="$HISTORY" --repeat=1 --budget=7h)
          exec repro run -m gpu --matrix="$MATRIX" -n auto "${options[@]}" \
            --results="$TONIGHT" --junitxml=pages/junit.xml

      # Later nights are then red only for news. Delete the file to start again.
      - name: Accept the known faults of the first night
        if: ${{ !cancelled() && env.TONIGHT }}
        run: |
          [ -e "$HISTORY/../accepted" ] || python - "$TONIGHT" "$HISTORY/../accepted" <<'END'
          import json, pathlib, subprocess, sys
          report = lambda run: json.loads(subprocess.check_output(["repro", "report", run, "--json"]))
          journals = pathlib.Path(sys.argv[1]).glob("*/journal.jsonl")
          made = [each for journal in journals for each in report(journal.parent)["attempts"]]
          faults = {name for each in made for name in each["explained_by"]}
          faults |= {broken["known_fault"] for each in made for broken in each["broken"]} - {None}
          if any(each["outcome"] != "not-run" for each in made):
              pathlib.Path(sys.argv[2]).write_text("".join(f"{name}\n" for name in sorted(faults)))
          END
          [ ! -e "$HISTORY/../accepted" ] || cp "$HISTORY/../accepted" "$TONIGHT"

      - name: Report
        id: report
        if: ${{ always() && env.TONIGHT }}
        run: |
          repro prune "$HISTORY" --keep=30
          repro report "$TONIGHT" --history="$HISTORY" --html=pages/report.html --markdown=pages/report.md
          cat pages/report.md >> "$GITHUB_STEP_SUMMARY"

      - name: Compare with the last good night
        if: ${{ !cancelled() && steps.report.outcome == 'success' }}
        run: |
          code=0
          repro compare "$HISTORY" "$TONIGHT" --last-good \
            --html=pages/comparison.html --markdown=pages/comparison.md || code=$?
          if [ "$code" = 5 ]; then exit 0; fi  # there has been no good night yet
          cat pages/comparison.md >> "$GITHUB_STEP_SUMMARY"
          exit "$code"

      - name: Upload the pages
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: pages-${{ matrix.box }}
          path: pages
          overwrite: true

      # Only if tonight has a run: otherwise the gate must find this machine silent.
      - name: Upload the journals, and tonight's logs
        if: ${{ always() && steps.report.outcome == 'success' }}
        uses: actions/upload-artifact@v4
        with:
          name: box-${{ matrix.box }}
          path: |
            ${{ env.HISTORY }}/**/journal.jsonl
            ${{ env.HISTORY }}/**/disk-full
            ${{ env.TONIGHT }}
          overwrite: true

  # Also after a cancellation, which is how morning.yml ends the wait for an offline runner.
  gate:
    needs: box
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --quiet .
      - name: Merge and gate
        env:
          GH_TOKEN: ${{ github.token }}
          MORE: ${{ vars.REPRO_TARGET }}
        run: |
          mapfile -t boxes < <(jq -r '.[]' <<< "$BOXES")
          for box in "${boxes[@]}"; do
            mkdir -p "fleet/$box"
            gh run download "$GITHUB_RUN_ID" --name "box-$box" --dir "fleet/$box" || echo "$box is silent"
          done
          # The question is stated, so that a machine or a matrix cannot drop out of it.
          accepted=$(find fleet -name accepted -exec cat {} + | jq -Rsc 'split("\n") - [""]')
          target() {
            printf 'tier = "gpu"\nmachines = %s\naccept = %s\nmatrices = %s\n%s\n' \
              "$BOXES" "$accepted" "$(jq -nc '$ARGS.positional' --args "$@")" "$MORE"
          }
          target "$MATRIX" > suite.toml
          target features laws > features.toml
          code=0
          repro report fleet/* --gate --target=suite.toml ${BOUND:+--bound="$BOUND"} \
            --html=fleet.html --markdown=fleet.md || code=$?
          repro report fleet/* --gate --target=features.toml --markdown=features.md ||
            code=$((code == 1 ? 1 : $?))
          cat fleet.md features.md >> "$GITHUB_STEP_SUMMARY" || true
          exit "$code"
      - name: Upload the page
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: fleet
          path: fleet.html
          overwrite: true
