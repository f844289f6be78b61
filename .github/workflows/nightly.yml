name: nightly

# Never add pull_request here: it would run a fork's code on the GPU machine.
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

jobs:
  gpu:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 480
    defaults:
      run:
        shell: bash
    env:
      MATRIX: ${{ inputs.matrix || 'nightly' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # Environments and history lie outside the workspace, which each checkout cleans. Keeping
      # the environments means that the stack changes only when someone changes it.
      - name: Set up
        run: |
          keep="$HOME/cudnn-rnn-repro"
          mkdir -p "$keep/tox" "$keep/history" pages
          ln -s "$keep/tox" .tox
          python3 -m venv "$keep/venv"
          "$keep/venv/bin/pip" install --quiet --editable . tox
          "$keep/venv/bin/tox" run --workdir "$keep/tox" -e tensorflow,torch
          echo "$keep/venv/bin" >> "$GITHUB_PATH"
          echo "HISTORY=$keep/history" >> "$GITHUB_ENV"
          echo "TONIGHT=$keep/history/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" >> "$GITHUB_ENV"

      - name: Doctor
        run: repro doctor

      # exec, so that the signal of a cancellation reaches the suite.
      - name: Suite
        if: ${{ !cancelled() && env.TONIGHT }}
        run: >-
          exec repro run -m gpu --matrix="$MATRIX" --framework=tensorflow --framework=torch
          -n auto --results="$TONIGHT" --junitxml=pages/junit.xml

      - name: Report
        if: ${{ always() && env.TONIGHT }}
        run: |
          repro report "$TONIGHT" --history="$HISTORY" --html=pages/report.html --markdown=pages/report.md
          cat pages/report.md >> "$GITHUB_STEP_SUMMARY"

      - name: Compare with the last good night
        if: ${{ !cancelled() && env.TONIGHT }}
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
          name: pages-${{ github.run_attempt }}
          path: pages

      - name: Upload the results
        if: ${{ always() && env.TONIGHT }}
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ github.run_attempt }}
          path: ${{ env.TONIGHT }}

      - name: Prune old logs
        if: ${{ !cancelled() && env.TONIGHT }}
        run: repro prune "$HISTORY" --keep=30
