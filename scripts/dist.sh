#!/usr/bin/env bash
# Builds the release archives and wheels: scripts/dist.sh VERSION [DIR]
# It needs scripts/tools.sh dist. The same commit and Go version give the same bytes.
set -euo pipefail
umask 022

version=$1
dist=${2:+$(realpath -m "$2")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
tools=$PWD/.tools/dist/bin
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
[[ $dist ]] || rm -rf "${dist:=$PWD/dist}"
mkdir "$dist"

# sources prints the project's files, in a clone or in an unpacked source archive.
sources() {
	if [[ -e .git ]]; then
		git ls-files -z
	else
		find . \( -path ./.tools -o -path ./bin -o -path ./dist -o -path ./vendor \) -prune -o ! -type d -print0
	fi
}

pack() {
	tar -C "$stage" --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner --mode=u+rw,go=rX -cf - "$1" |
		gzip -n >"$dist/$1.tar.gz"
}

# python_version spells the version as Python must have it: v1.2.0-rc.1-3-gabc is
# 1.2.0rc1+3.gabc, and a commit without a tag is 0+COMMIT.
python_version() {
	local release=0 rest=${version,,}
	if [[ $rest =~ ^v?([0-9]+(\.[0-9]+)+)(-rc\.?([0-9]+))?(.*) ]]; then
		release=${BASH_REMATCH[1]}${BASH_REMATCH[4]:+rc${BASH_REMATCH[4]}} rest=${BASH_REMATCH[5]}
	fi
	rest=$(tr -cs 'a-z0-9\n' . <<<"$rest" | sed -E 's/^\.|\.$//g; s/\b0+([0-9]+)\b/\1/g')
	echo "$release${rest:++$rest}"
}

# wheel DIR MACHINE makes a wheel that installs the programs and the library of an archive's directory.
wheel() {
	local release root=$stage/wheel-$2
	release=$(python_version)
	local data=$root/kernelc-$release.data info=$root/kernelc-$release.dist-info
	mkdir -p "$data/data" "$info/licenses"
	cp -R "$1/bin" "$data/scripts"
	cp -R "$1/lib" "$data/data"
	find "$1/share/doc/kernelc" -maxdepth 1 \( -name 'LICENSE*' -o -name "$notices" \) -exec cp {} "$info/licenses" \;
	{
		printf '%s\n' "Metadata-Version: 2.4" "Name: kernelc" "Version: $release" \
			"Summary: Compile CUDA kernels at run time, once for each job" "Description-Content-Type: text/markdown"
		find "$info/licenses" -type f -printf 'License-File: %f\n' | sort
		echo
		cat README.md
	} >"$info/METADATA"
	printf '%s\n' "Wheel-Version: 1.0" "Generator: kernelc" "Root-Is-Purelib: false" \
		"Tag: py3-none-manylinux_2_17_$2" "Tag: py3-none-manylinux2014_$2" >"$info/WHEEL"
	chmod -R u+rw,go=rX "$root"
	"$tools/python" -I -m wheel pack --dest-dir "$dist" "$root" >/dev/null
}

notices=THIRD-PARTY-NOTICES.txt
export CGO_CFLAGS='-O2 -Wno-deprecated-declarations'
# kernelc needs cgo to pass all signals on to the program that it runs. kernelcd needs no library at all.
build() {
	CGO_ENABLED=1 go build -trimpath -ldflags="-s -w -buildid= -X main.version=$version" -o "$1/" ./cmd/kernelc
	CGO_ENABLED=0 go build -trimpath -ldflags="-s -w -X main.version=$version" -o "$1/" ./cmd/kernelcd
}

CGO_ENABLED=0 go build -o "$stage/host/" ./cmd/kernelc ./scripts/notices ./scripts/standin
for target in amd64:x86_64 arm64:aarch64; do
	arch=${target%:*} machine=${target#*:}
	name=kernelc-$version-linux-$arch
	dir=$stage/$name
	# conda's own specs would make the results search this machine's .tools wherever they are loaded.
	cc=$tools/$machine-conda-linux-gnu-gcc
	"$cc" -dumpspecs >"$stage/specs"
	GOOS=linux GOARCH=$arch CC="'$cc' '-specs=$stage/specs'" build "$dir/bin"
	"$stage/host/standin" "$dir" "$arch" "$cc" -specs="$stage/specs"
	mkdir -p "$dir"/share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/kernelc}
	"$stage/host/kernelc" completion bash >"$dir/share/bash-completion/completions/kernelc"
	"$stage/host/kernelc" completion zsh >"$dir/share/zsh/site-functions/_kernelc"
	"$stage/host/kernelc" completion fish >"$dir/share/fish/vendor_completions.d/kernelc.fish"
	find . -maxdepth 1 \( -name README.md -o -name 'LICENSE*' -o -name docs \) -exec cp -R {} "$dir/share/doc/kernelc" \;
	GOOS=linux GOARCH=$arch CGO_ENABLED=1 "$stage/host/notices" ./cmd/kernelc ./cmd/kernelcd >"$dir/share/doc/kernelc/$notices"
	pack "$name"
	wheel "$dir" "$machine"
done

name=kernelc-$version-src
mkdir "$stage/$name"
sources | tar --null --files-from=- -cf - | tar -C "$stage/$name" -xf -
go mod vendor -o "$stage/$name/vendor"
echo "$version" >"$stage/$name/VERSION"
pack "$name"

cd "$dist"
sha256sum -- *.tar.gz *.whl | tee SHA256SUMS
