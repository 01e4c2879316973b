#!/bin/sh
# Checks that tune rejects planted faults, and measures it beside CuPy. The flags go to bench/tune.
# CuPy's loop is scaled up from 30 variants. With -sample 0 it takes all, and eight minutes more.
# Usage, from the repository's root: scripts/gpu/tune.sh DIR [FLAG...], where DIR is build.sh's.
set -eu
dir=${1:?usage: $0 DIR [FLAG...]}
shift
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT
export KERNELC_CACHE_DIR="$scratch/cache"

timeout 60 "$dir/kernelc" tune testdata/planted.yaml | tee "$scratch/planted"
for line in '1 of 8 variants work' '+0.0% .*MODE=right' 'wrong: 2' 'faulted: 2' 'hung: 1' 'not compiled: 1' 'does not fit: 1'; do
	grep -q "$line" "$scratch/planted" || { echo "$0: expected $line" >&2; exit 1; }
done
KERNELC_REQUIRE_GPU=1 KERNELC_TEST_ROOT="$PWD" timeout 120 "$dir/tune.test" -test.run RealGPU
"$dir/tune" -kernelc "$dir/kernelc" -sample 30 "$@" bench/tune/gemm.yaml bench/tune/stencil.yaml
