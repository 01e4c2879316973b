# `make demo` and `make test` install what is missing into .tools; see CONTRIBUTING.md.

VERSION ?= $(shell cat VERSION 2>/dev/null || git describe --tags --always --dirty 2>/dev/null)
FUZZTIME ?= 30s

# go-nvml would print two hundred warnings.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

.PHONY: build demo test campaign fuzz lint bench dist clean

build:
	go build -ldflags='-X main.version=$(VERSION)' -o bin/ ./cmd/kernelc ./cmd/kernelcd

demo:
	@scripts/tools.sh base
	@scripts/demo.sh

# With CI set, a test that lacks a tool fails.
test:
	@scripts/tools.sh $(if $(CI),all,base)
	go test -race -timeout=20m ./...

campaign:
	@scripts/tools.sh campaign
	CGO_ENABLED=0 GOARCH=arm64 go vet ./...
	KERNELC_TEST_LONG=1 go test -count=1 -timeout=4h ./...

fuzz:
	scripts/fuzz.sh $(FUZZTIME)

# The linter's cache is keyed by content but holds absolute paths. With one from a checkout
# elsewhere, the rules for paths in .golangci.yml would not match, so each path has its own.
lint:
	@scripts/tools.sh lint
	GOLANGCI_LINT_CACHE="$$PWD/.tools/lint-cache$$PWD" .tools/lint/bin/golangci-lint run ./...
	go vet ./...
	CGO_ENABLED=0 go build -o /dev/null ./cmd/kernelc

bench: build
	@scripts/tools.sh bench
	go run ./bench -kernelc bin/kernelc

dist:
	@scripts/tools.sh dist
	scripts/dist.sh $(or $(VERSION),devel)

clean:
	rm -rf bin dist
