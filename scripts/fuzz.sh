#!/usr/bin/env bash
# Runs every fuzz target in turn: scripts/fuzz.sh DURATION
# `go test -fuzz` takes only one target at a time.
set -euo pipefail

duration=$1
cd "$(dirname "${BASH_SOURCE[0]}")/.."
grep -rEo --include='*_test.go' --exclude-dir=vendor --exclude-dir='.?*' '^func Fuzz\w+' . | sort |
	while IFS=': ' read -r file _ target; do
		echo "== $target in $(dirname "$file")"
		go test -run='^$' -fuzz="^$target\$" -fuzztime="$duration" "$(dirname "$file")"
	done
