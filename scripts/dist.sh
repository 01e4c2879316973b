#!/usr/bin/env bash
# Builds the release archives in dist/: scripts/dist.sh VERSION
# The same commit and Go version give the same bytes.
set -euo pipefail

version=$1
cd "$(dirname "${BASH_SOURCE[0]}")/.."
dist=$PWD/dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
rm -rf "$dist"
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
	local epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
	tar -C "$stage" --sort=name --mtime="@$epoch" --owner=0 --group=0 --numeric-owner --mode=u+rw,go=rX -cf - "$1" |
		gzip -n >"$dist/$1.tar.gz"
}

export CGO_ENABLED=0
build() { go build -trimpath -ldflags="-s -w -X main.version=$version" -o "$1/" ./cmd/kernelc ./cmd/kernelcd; }

build "$stage/host"
for arch in amd64 arm64; do
	name=kernelc-$version-linux-$arch
	dir=$stage/$name
	GOOS=linux GOARCH=$arch build "$dir/bin"
	mkdir -p "$dir"/share/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/kernelc}
	"$stage/host/kernelc" completion bash >"$dir/share/bash-completion/completions/kernelc"
	"$stage/host/kernelc" completion zsh >"$dir/share/zsh/site-functions/_kernelc"
	"$stage/host/kernelc" completion fish >"$dir/share/fish/vendor_completions.d/kernelc.fish"
	find . -maxdepth 1 \( -name README.md -o -name 'LICENSE*' -o -name docs \) -exec cp -R {} "$dir/share/doc/kernelc" \;
	pack "$name"
done

name=kernelc-$version-src
mkdir "$stage/$name"
sources | tar --null --files-from=- -cf - | tar -C "$stage/$name" -xf -
go mod vendor -o "$stage/$name/vendor"
echo "$version" >"$stage/$name/VERSION"
pack "$name"

cd "$dist"
sha256sum -- *.tar.gz | tee SHA256SUMS
