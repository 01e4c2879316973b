#!/bin/sh
# Builds what the other scripts here run, so that the GPU's machine needs no Go. Needs scripts/tools.sh all.
# Usage, from the repository's root: scripts/gpu/build.sh DIR
set -eu
dir=${1:?usage: $0 DIR}
mkdir -p "$dir"
CGO_CFLAGS='-O2 -Wno-deprecated-declarations' go build -ldflags='-s -w' -o "$dir/" ./cmd/kernelc
export CGO_ENABLED=0
go run ./scripts/standin "$dir" "$(go env GOARCH)" gcc
go test -c -ldflags='-s -w' -o "$dir/" ./launch ./gpuarray ./gpujob ./gpumpi ./tune
go build -ldflags='-s -w' -o "$dir/" ./cmd/kernelcd ./bench/algorithms ./bench/gpu ./bench/gpumpi/... ./bench/tune ./examples/...

mpi=$(realpath .tools/openmpi5)
cuda=$(echo .tools/cuda13/targets/*)
gcc -O2 -o "$dir/cuda-aware" bench/gpumpi/native/main.c -I"$mpi/include" -I"$cuda/include" \
	-L"$mpi/lib" -Wl,-rpath,"$mpi/lib" -lmpi -L"$cuda/lib/stubs" -lcuda
