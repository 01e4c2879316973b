#!/bin/sh
# Runs the tests of launch, gpuarray, gpujob and tune on a real GPU and, beside them, the generated
# kernels under compute-sanitizer. Needs nvcc, gcc, mpirun and compute-sanitizer on the PATH.
# Usage, from the repository's root: scripts/gpu/test.sh DIR, where DIR is build.sh's.
set -u
dir=${1:?usage: $0 DIR}
export KERNELC_REQUIRE_GPU=1 KERNELC_TEST_ROOT="$PWD"
logs=$(mktemp -d) && trap 'rm -rf "$logs"' EXIT
algorithms='^Test(Scans|Sorts|ArgMinAndArgMax|RandomNumbers|BoxCopies|ComplexFunctions)$'

step() {
	log=$(mktemp -p "$logs")
	timeout 240 "$@" >"$log" 2>&1
	status=$?
	report=$(
		echo "== $*"
		[ $status = 0 ] || grep -v -e '^=== ' -e '--- PASS' "$log" | head -n 60
		echo "$(grep -c -e '--- PASS' "$log") passed, $(grep -c -e '--- FAIL' "$log") failed, $(grep -c -e '--- SKIP' "$log") skipped, status $status"
		grep SUMMARY "$log"
	)
	echo "$report"
	[ $status = 0 ] || touch "$logs/failed"
}

# These fill the GPU's memory, so they run alone.
step "$dir/launch.test" -test.v -test.run '^Test/gpu'
step "$dir/gpuarray.test" -test.v -test.run Huge
# This one times kernels.
step "$dir/tune.test" -test.v -test.run RealGPU
step "$dir/gpuarray.test" -test.v -test.run '^Test/gpu' -test.skip "AJobCompiles|Huge|CuRAND|TurnsToNVCC|$algorithms" &
step "$dir/gpuarray.test" -test.v -test.run "$algorithms/gpu" &
step "$dir/gpujob.test" -test.v -test.run '^Test(AJobCompiles|WithoutALauncher|ARankThatFails)/gpu' &
for tool in memcheck racecheck initcheck synccheck; do
	step compute-sanitizer --tool $tool --error-exitcode 1 \
		"$dir/gpuarray.test" -test.v -test.run '(Builtins|EveryAlignment|CustomKernels|OnTheDevice|InAGraph)/gpu' &
	step compute-sanitizer --tool $tool --error-exitcode 1 "$dir/gpuarray.test" -test.v -test.run "$algorithms/gpu" &
done
wait
[ ! -e "$logs/failed" ]
