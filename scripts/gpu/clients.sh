#!/bin/sh
# Checks and measures `kernelc run` with CuPy, cuda.core, PyTorch's jiterator and load_inline, or with the
# named programs of bench/clients. MPIRUN replaces the launcher, and may hold its options.
# Usage, from the repository's root: scripts/gpu/clients.sh DIR [PROGRAM...], where DIR is build.sh's.
set -eu
dir=${1:?usage: $0 DIR [PROGRAM...]}
shift
scratch=$(mktemp -d) && trap 'rm -rf "$scratch"' EXIT

# As an archive has them, so that no pretend node has to build the stand-in for libnvrtc.
mkdir "$scratch/bin"
cp "$dir/kernelc" "$dir/kernelcd" "$scratch/bin"
cp -R "$dir/lib" "$scratch"
# For Open MPI in a container, where the user is root and the cores may be few.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
python3 bench/clients/measure.py "$scratch/bin" "$@"
