#!/bin/bash
# Checks kernelc doctor against a real GPU.
#
#   scripts/gpu/doctor.sh KERNELC [MPIRUN]
#
# KERNELC is a build with cgo, for NVML. It must find nvcc or NVRTC. MPIRUN is
# that of an Open MPI 5 with CUDA support that is off by default, as conda-forge's is.
set -u
kernelc=$(realpath "${1:?usage: $0 KERNELC [MPIRUN]}")
mpirun=${2:-}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export KERNELC_CACHE_DIR=$work/cache OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
failed=0

fail() {
	echo "FAIL: $*"
	failed=1
}

# run STATUS COMMAND... keeps the output for expect.
run() {
	local want=$1
	shift
	echo "== $*"
	timeout 90 "$@" >"$work/out"
	local got=$?
	cat "$work/out"
	[ "$got" = "$want" ] || fail "exit status $got, not $want"
}

expect() {
	for pattern; do
		grep -Eq -- "$pattern" "$work/out" || fail "no line matches: $pattern"
	done
}

smi() { nvidia-smi --query-gpu="$1" --format=csv,noheader | head -n 1; }
arch=sm_$(smi compute_cap | tr -d .)

run 0 env LD_BIND_NOW=1 "$kernelc" doctor
expect "ok +driver +$(smi driver_version), for CUDA" "ok +gpus +[0-9]+ x $(smi name) \($arch, " "ok +launch +the test kernel ran"

run 0 env CUDA_VISIBLE_DEVICES= "$kernelc" doctor
expect "warning +driver" "unset CUDA_VISIBLE_DEVICES" "CUDA shows this process 0"

echo '__global__ void k() {}' >"$work/k.cu"
run 0 env CUDA_VISIBLE_DEVICES="$(smi uuid)" "$kernelc" compile "$work/k.cu" -o "$work/k.cubin" --json
expect "\"arch\":\"$arch\""

if [ -n "$mpirun" ]; then
	run 0 "$mpirun" -n 2 --oversubscribe --mca pml ob1 "$kernelc" doctor --mpi
	expect "matches the launcher" "built in, but switched off" "--mca opal_cuda_support 1" "placement +2 ranks and [1-9]"

	run 0 "$mpirun" -n 2 --oversubscribe --mca opal_cuda_support 1 --mca pml ob1 "$kernelc" doctor --mpi
	expect "ok +mpi cuda .*arrived intact" "ok +differences +none"
fi

[ "$failed" = 0 ] && echo "PASS: doctor"
