#!/usr/bin/env bash
# Sets one node up: a Python environment with Ray and the wheel that the launcher has copied beside this file.
# Usage: install.sh EXTRAS [REQUIREMENT...]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
extras=$1
shift

wheel=$(ls -t "$here"/dist/raysgns-*.whl | sed -n 1p)
[ -x "$here/venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$here/venv"
pip=("$here/venv/bin/python" -m pip install --quiet)
"${pip[@]}" "ray[default]==2.61.0" "${wheel}[$extras]" "$@"
"${pip[@]}" --force-reinstall --no-deps "$wheel" # pip would keep an older build that has the same version

# The launcher runs `ray` and `python` by name, in a shell that has read this file.
line="export PATH=\"$here/venv/bin:\$PATH\""
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
