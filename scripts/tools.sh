#!/usr/bin/env bash
# Installs the tools that the demo, the tests and the benchmarks run against.
# They come from conda-forge and go into .tools, which needs no root.
#
#   scripts/tools.sh NAME...   the named environments (see packages below)
#   scripts/tools.sh base      nvcc and mpirun, unless they are on the PATH
#   scripts/tools.sh bench     base, and the peers that `make bench` measures
#   scripts/tools.sh all       all that CI's tests need; as root, Debian's packages too
#   scripts/tools.sh campaign  all, and every other supported toolkit
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
	echo "tools.sh: $*" >&2
	exit 1
}

have() { command -v "$1" >/dev/null; }

# packages NAME prints what the environment NAME is made of.
packages() {
	local cuda="cuda-nvrtc-dev cuda-cudart-dev cuda-cuobjdump libnvjitlink-dev cuda-driver-dev"
	case $1 in
	cuda13) echo "cuda-version=13.0 cuda-nvcc-impl=13.0.88 cuda-nvdisasm $cuda" ;;
	cuda12) echo "cuda-version=12.9 cuda-nvcc-impl=12.9.86 $cuda" ;;
	cuda12.[02468] | cuda13.[12])
		local v=${1#cuda}
		echo "cuda-version=$v cuda-nvcc-impl=$v cuda-nvcc-tools=$v cuda-nvrtc=$v cuda-cudart-dev=$v cuda-cccl_linux-64=$v libnvjitlink=$v"
		;;
	nvrtc13.4) echo "cuda-version=13.4 cuda-nvrtc=13.4" ;;
	gcc14) echo "gxx_linux-64=14" ;;
	intelmpi) echo "impi_rt=2021.17" ;;
	mvapich) echo "mvapich=4.1" ;;
	boost) echo "--no-deps libboost-headers=1.91.0" ;;
	eigen) echo "--no-deps eigen=3.4.0" ;;
	openmpi5) echo "openmpi=5.0.11" ;;
	mpich5) echo "mpich=5.0.2" ;;
	cutlass) echo "--no-deps cutlass=4.3.5" ;;
	dist) echo "python=3.12 pip wheel=0.48.0 gcc_impl_linux-64=14.3.0 sysroot_linux-64=2.17 gcc_impl_linux-aarch64=14.3.0 sysroot_linux-aarch64=2.17" ;;
	lint) echo "golangci-lint=2.12.2" ;;
	peers) echo "ccache=4.14 sccache=0.11.0 hyperfine=1.20.0" ;;
	stores) echo "minio-server=2025.01.20.14.49.07 valkey-server=9.1.0" ;;
	pycuda) echo "cuda-version=12.9 pycuda=2025.1.2" ;;
	cupy) echo "cuda-version=13.0 python=3.11 cupy-core=14.0.1 cuda-core=0.6.0 cuda-nvrtc=13.0.88 cuda-cudart-dev" ;;
	*) die "no tool is called $1; choose from base, bench, all, campaign, or the names in packages() of this script" ;;
	esac
}

# instead NAME prints what a user without conda can do in place of installing NAME.
instead() {
	case $1 in
	cuda13) echo ", or put the CUDA toolkit's nvcc on the PATH" ;;
	openmpi5) echo ", or put the mpirun of Open MPI or MPICH on the PATH" ;;
	esac
}

installer() {
	local program
	for program in "${MAMBA_EXE:-micromamba}" micromamba mamba "${CONDA_EXE:-conda}" conda; do
		command -v "$program" && return
	done
	return 1
}

# install NAME creates one environment. Conda's environments cannot be moved
# into place, so a marker beside an unfinished one tells it from a whole one.
install() (
	name=$1
	spec=$(packages "$name")
	mkdir -p "$root/.tools"
	prefix=$(cd "$root/.tools" && pwd -P)/$name
	installed() { [[ -d $prefix/conda-meta && ! -e $prefix.unfinished ]]; }
	installed && return

	conda=$(installer) ||
		die "cannot install $name: install micromamba, mamba or conda$(instead "$name")"
	exec 9>"$prefix.lock"
	flock 9 2>/dev/null || true # Some network file systems have no locks.
	installed && return

	echo "Installing $name into .tools: $spec" >&2
	touch "$prefix.unfinished"
	rm -rf "$prefix"
	# shellcheck disable=SC2086 # The specification is a list of words.
	if ! "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge $spec >"$prefix.log" 2>&1 9>&-; then
		tail -n 30 "$prefix.log" >&2
		die "installing $name failed; the whole output is in $prefix.log"
	fi
	rm "$prefix.unfinished" "$prefix.log"
)

# headers NAME PACKAGE=VERSION adds a package to an environment, without the large
# library that it depends on.
headers() (
	prefix=$(cd "$root/.tools" && pwd -P)/$1
	present() { compgen -G "$prefix/conda-meta/${1/=/-}-*.json" >/dev/null; }
	present "$2" && return
	conda=$(installer) || die "cannot install $2: install micromamba, mamba or conda"
	exec 9>"$prefix.lock"
	flock 9 2>/dev/null || true
	present "$2" && return

	echo "Installing $2 into .tools/$1" >&2
	log=$("$conda" install --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge --no-deps "$2" 2>&1 9>&-) ||
		die "installing $2 failed: $log"
)

# cuda13 is the toolkit that most tests use. Package gpuarray needs cuRAND's headers in it.
cuda13() {
	install cuda13
	headers cuda13 libcurand-dev=10.4.0.35
}

base() {
	have g++ || die "nvcc needs a C++ host compiler: install g++ (Debian: apt-get install g++; Red Hat: dnf install gcc-c++)"
	have nvcc || cuda13
	have mpirun || install openmpi5
}

# debian PACKAGE... installs what is missing if this is root, and otherwise says how.
debian() {
	have dpkg-query || return 0
	local package missing=()
	for package; do
		[[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	if ((EUID != 0)); then
		echo "Some tests or benchmarks will lack a tool without: sudo apt-get install ${missing[*]}" >&2
		return
	fi
	echo "Installing from Debian: ${missing[*]}" >&2
	apt-get -qq update
	DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

(($#)) || die "name what to install: base, bench, all or an environment"
for name; do
	case $name in
	base) base ;;
	cuda13) cuda13 ;;
	bench)
		base
		debian nginx-light
		for name in peers pycuda stores boost eigen cutlass; do install "$name"; done
		;;
	all)
		debian g++ clang openmpi-bin libopenmpi-dev mpich libmpich-dev nginx-light iproute2 strace util-linux
		cuda13
		for name in cuda12 openmpi5 mpich5 intelmpi mvapich cutlass lint peers pycuda cupy stores; do install "$name"; done
		for name in cuda12.0 cuda13.2 nvrtc13.4 gcc14; do install "$name"; done
		;;
	campaign) "${BASH_SOURCE[0]}" all cuda12.2 cuda12.4 cuda12.6 cuda12.8 cuda13.1 eigen dist ;;
	*) install "$name" ;;
	esac
done
