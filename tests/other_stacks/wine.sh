#!/usr/bin/env bash
# Run by `tox -e wine`.
set -euo pipefail
# One level down, or Windows Python would take the tox environment for its own.
folder=$1/wine
mkdir -p "$folder"
shift
export WINEPREFIX=$folder/prefix WINEDEBUG=-all
# NumPy needs the real C runtime, and a crash must not wait for a debugger.
export WINEDLLOVERRIDES='ucrtbase=n,b;winedbg.exe=d'

if [ ! -e "$folder/ready" ]; then
    micromamba create -q -y -p "$folder/windows" --platform win-64 -c conda-forge python=3.11
    rm -rf "$folder/windows/lib"  # micromamba's, which to Windows is the same folder as Lib
    python -m pip install -q --target "$folder/windows/Lib/site-packages" --only-binary=:all: \
        --platform win_amd64 --python-version 3.11 . colorama hypothesis
    rm -r "$folder/windows/Lib/site-packages/repro"  # the checkout is what is tested
    wine winecfg -v win10
    touch "$folder/ready"
fi
# Windows Python cannot start on the terminal's own handles.
wine "$folder/windows/python.exe" -m pytest tests/isolation/test_supervisor.py "$@" </dev/null 2>&1 | cat
