#!/usr/bin/env bash
# Runs the main job on 4 ranks with an empty cache, and checks what it claims.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

ranks=4
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Only the choice of tools is taken from the user's settings.
unset KERNELC_SHARED_DIR KERNELC_REMOTE KERNELC_CACHE_ONLY KERNELC_RECORD KERNELC_MAX_SIZE KERNELC_MAX_ENTRIES
export KERNELC_CONFIG=/dev/null KERNELC_CACHE_DIR=$work/cache
export KERNELC_NVCC=${KERNELC_NVCC:-$(command -v nvcc || echo "$PWD/.tools/cuda13/bin/nvcc")}
mpirun=("$(command -v mpirun || echo "$PWD/.tools/openmpi5/bin/mpirun")" -n "$ranks")
if [[ $("${mpirun[0]}" --version 2>&1) == *@(Open\ MPI|OpenRTE)* ]]; then
	mpirun+=(--oversubscribe)
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	# One node needs no TCP, of which Open MPI complains at length on some networks.
	export OMPI_MCA_btl=${OMPI_MCA_btl:-^tcp}
fi

# step TITLE PROGRAM ARG... runs a program of bin/ on every rank, and keeps its results.
step() {
	printf '\n== %s\n$ mpirun -n %d %s\n' "$1" "$ranks" "${*:2}"
	"${mpirun[@]}" "$PWD/$2" "${@:3}" </dev/null | tee "$work/out"
}

fail() {
	echo "demo: expected $1" >&2
	exit 1
}

expect() { grep -Eq "$1" "$work/out" || fail "$2"; }

echo "Building; the compiler is $KERNELC_NVCC and the launcher ${mpirun[0]}"
go build -o bin/ ./cmd/kernelc ./examples/heat

step "Every rank asks for every kernel, and each is compiled once" bin/kernelc warm --mpi testdata/kernels.yaml
expect "^([0-9]+) kernels: \1 compiled, 0 cached, 0 failed \($ranks ranks" "one compile for each kernel"

step "The second run compiles nothing" bin/kernelc warm --mpi testdata/kernels.yaml
expect " 0 compiled, .* 0 failed" "no compile"

step "A solver gets its kernels at run time: the same bytes on every rank" bin/heat
expect "^compiles: ([0-9]+) for \1 kernels on $ranks ranks" "one compile for each kernel"
awk '/^[0-9]+ / { rows++; id = $2 $3; if (id in sum && sum[id] != $7) differs = 1; sum[id] = $7 } END { exit differs || !rows }' "$work/out" ||
	fail "the same bytes on every rank"

step "Its second run compiles nothing either" bin/heat
expect "^compiles: 0 " "no compile"
