#!/usr/bin/env bash
# Trains a model, or resumes it if an earlier attempt has begun. So a scheduler can retry this one command.
# Usage: finish.sh MODEL INPUT... [OPTIONS OF raysgns train]
set -euo pipefail
model=$1
shift
echo $$ >"${TMPDIR:-/tmp}/raysgns.pid" # the pod's preStop hook stops the run by it

# `train` would discard a checkpoint, so it needs this very answer. A store that is down gives another.
if answer=$(raysgns info "$model" 2>&1) || [[ $answer != *"There is no model at"* ]]; then
  exec raysgns resume "$model"
fi
exec raysgns train -o "$model" "$@"
