name: weekly

# What depends on other people's releases, or takes too long for every change.
on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tox:
    strategy:
      fail-fast: false
      matrix:
        env: [newest, weekly]
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for the CUDA builds
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: python -m pip install --quiet tox uv
      - run: tox run -e ${{ matrix.env }}
