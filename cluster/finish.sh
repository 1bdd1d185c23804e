#!/usr/bin/env bash
# `raysgns refresh`, as the entrypoint of a Ray job. Usage: finish.sh MODEL INPUT... [OPTIONS]
set -euo pipefail
echo $$ >"${TMPDIR:-/tmp}/raysgns.pid" # the pod's preStop hook stops the run by it
exec raysgns refresh "$@"
