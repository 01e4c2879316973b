#!/usr/bin/env bash
# Runs every fuzz target in turn: scripts/fuzz.sh DURATION
# `go test -fuzz` takes only one target at a time.
set -euo pipefail

duration=$1
cd "$(dirname "${BASH_SOURCE[0]}")/.."
failed=()
while IFS=': ' read -r file _ target; do
	package=$(dirname "$file")
	echo "== $target in $package"
	go test -run='^$' -fuzz="^$target\$" -fuzztime="$duration" "$package" || failed+=("$package:$target")
done < <(grep -rEo --include='*_test.go' --exclude-dir=vendor --exclude-dir='.?*' '^func Fuzz\w+' . | sort)

if ((${#failed[@]})); then
	echo "fuzz.sh: failed: ${failed[*]}" >&2
	exit 1
fi
