#!/bin/sh
# Runs the examples on a real GPU: heat under mpirun through both back ends, cold
# and warm. MPIRUN replaces the launcher, and may hold its options. BUNDLE may name
# a bundle of heat's kernels from another toolkit, which heat then runs without compiling.
# Usage, from the repository's root: scripts/gpu/examples.sh DIR, where DIR is build.sh's.
set -eu
dir=${1:?usage: $0 DIR}
KERNELC_CACHE_DIR=$(mktemp -d) && trap 'rm -rf "$KERNELC_CACHE_DIR"' EXIT
export KERNELC_CACHE_DIR

# A run counts only if it says that the numbers were right.
step() {
	echo "== $*"
	out=$(timeout 90 "$@") || { echo "$out"; exit 1; }
	echo "$out"
	echo "$out" | grep -q '^correct'
}

step "$dir/saxpy"
step "$dir/chunks"
step "$dir/cublas"
step "$dir/tma"
step "$dir/transpose"
step "$dir/cg"
# shellcheck disable=SC2086
step ${MPIRUN:-mpirun} -n 4 "$dir/cg"
for backend in nvcc nvcc nvrtc nvrtc; do
	# shellcheck disable=SC2086
	step ${MPIRUN:-mpirun} -n 4 "$dir/heat" -backend $backend
done
if [ -n "${BUNDLE-}" ]; then
	rm -rf "${KERNELC_CACHE_DIR:?}"/*
	"$dir/kernelc" cache import "$BUNDLE"
	# shellcheck disable=SC2086
	step env KERNELC_CACHE_ONLY=1 ${MPIRUN:-mpirun} -n 4 "$dir/heat"
fi
