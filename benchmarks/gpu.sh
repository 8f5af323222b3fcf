#!/usr/bin/env bash
# Ten minutes of checks and figures on a GPU, with no network: `benchmarks/gpu.sh --help`.
PYTHONPATH="$(cd "$(dirname "$0")/.." && pwd)${PYTHONPATH:+:$PYTHONPATH}" exec python3 -m benchmarks.stages "$@"
