#!/usr/bin/env bash
# Runs gpumpi's tests, examples and benchmark on a GPU machine that has
# Open MPI 4.1 but neither Go nor a network.
#
#   scripts/gpu/gpumpi.sh pack DIR          where Go and .tools/openmpi5 are
#   scripts/gpu/gpumpi.sh run DIR [STEP...]  in a copy of the repository, with DIR, on the GPU machine
#
# The steps are bench, examples and tests. conda-forge's Open MPI 5 works only
# under the prefix that it was installed in, so "run" unpacks it there.
set -euo pipefail
cd "$(dirname "$0")/../.."

# closure prints the given programs' libraries, as the loader names them.
closure() {
	ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u
}

pack_openmpi() {
	local prefix roots
	prefix=$(realpath .tools/openmpi5)
	roots=("$prefix"/bin/{mpirun,prte,prted,prterun} "$prefix"/lib/libmpi.so.40 "$prefix"/lib/{openmpi,pmix}/*.so)
	{
		{ printf '%s\n' "${roots[@]}"; closure "${roots[@]}"; } | xargs realpath --no-symlinks | grep "^$prefix/" |
			while read -r file; do echo "$file"; realpath "$file"; done
		printf '%s\n' "$prefix"/share/{openmpi,prte,pmix} "$prefix"/etc/*.conf
	} | sort -u | tar --create --absolute-names --exclude=rst --files-from=- | xz -1 >"$dir/openmpi5.tar.xz"
	echo "$prefix" >"$dir/prefix"
}

pack() {
	local stage
	stage=$(mktemp -d)
	[ -f "$dir/prefix" ] || pack_openmpi
	export CGO_ENABLED=0
	go test -c -ldflags='-s -w' -o "$stage/gpumpi.test" ./gpumpi
	go build -ldflags='-s -w' -o "$stage" ./bench/gpumpi ./examples/{sendrecv,allgatherv,ring}
	# Pretend nodes need ip, which GPU images often lack.
	mkdir "$stage/ip.d"
	cp "$(command -v ip)" "$stage/ip.d"
	closure "$(command -v ip)" | grep -v '/libc\.so' | xargs cp -t "$stage/ip.d"
	tar --create --gzip --file "$dir/programs.tar.gz" -C "$stage" .
	rm -r "$stage"
}

# step runs a command with a deadline, and goes on if it fails.
step() {
	echo "== ${*:2}"
	timeout "$@" || { echo "== FAILED with status $?"; status=1; }
}

run() {
	local bin prefix status=0
	bin=$(mktemp -d) prefix=$(cat "$dir/prefix")
	tar --extract --file "$dir/programs.tar.gz" -C "$bin"
	[ -d "$prefix" ] || tar --extract --absolute-names --file "$dir/openmpi5.tar.xz"
	[ -e .tools/openmpi5 ] || { mkdir -p .tools && ln -s "$prefix" .tools/openmpi5; }
	if ! command -v ip >/dev/null; then
		printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s/ip "$@"\n' "$bin/ip.d" "$bin/ip.d" >"$bin/ip"
		chmod +x "$bin/ip"
	fi
	export PATH=$bin:$PATH KERNELC_REQUIRE_GPU=1 KERNELC_TEST_ROOT=$PWD KERNELC_TEST_EXAMPLES=$bin
	export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
	for name in ${*:-bench examples tests}; do
		case $name in
		bench)
			step 30 mpirun -n 2 --bind-to none --mca pml ob1 --mca btl self,vader gpumpi
			step 30 "$prefix/bin/mpirun" -n 2 --bind-to none --mca pml ob1 --mca btl self,sm,smcuda --mca opal_cuda_support 1 gpumpi
			;;
		examples) step 35 gpumpi.test -test.v -test.run 'TestTheExamples/gpu' ;;
		tests) step 75 gpumpi.test -test.v -test.run TestOnAGPU ;;
		*) echo "unknown step $name" >&2; return 2 ;;
		esac
	done
	rm -r "$bin"
	return "$status"
}

case ${1:-} in
pack | run)
	mkdir -p "${2:?name a directory}"
	dir=$(realpath "$2")
	"$1" "${@:3}"
	;;
*) sed -n '2,9s/^# \?//p' "$0" >&2; exit 2 ;;
esac
