# Pinned tools go here. Set TOOLS to share one folder between checkouts.
TOOLS ?= $(CURDIR)/.tools
override TOOLS := $(abspath $(TOOLS))
export TOOLS
export PATH := $(TOOLS)/bin:$(PATH)
export KUBEBUILDER_ASSETS := $(TOOLS)/bin

# golangci-lint finds cached results by content, but they hold absolute paths.
# Results from another checkout would escape the exclusions, which go by path.
export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache$(CURDIR)

# Through a shell, so that even an old make finds programs on the PATH above.
SHELL := /usr/bin/env bash

PKGS ?= ./...
TESTFLAGS ?=
FUZZTIME ?= 10s

.DEFAULT_GOAL := help
.PHONY: help tools test lint fuzz

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Install every pinned tool into .tools
	@hack/tools.sh

# The binary is linked once here rather than by each package that runs it.
# Most integration tests wait rather than compute, hence -parallel.
test: ## Run every test with the race detector (PKGS=./ca TESTFLAGS='-run Plan -v')
	@hack/tools.sh kube-apiserver etcd kubectl helm promtool grpcurl java openssl
	@dir=$$(mktemp -d) && trap 'rm -rf "$$dir"' EXIT && set -x && \
		go build -race -buildvcs=false -ldflags=-w -o "$$dir/rotorca" . && \
		ROTORCA_BINARY="$$dir/rotorca" go test -race -count=1 -parallel=8 -timeout=15m $(PKGS) $(TESTFLAGS)

lint: ## Run golangci-lint, which includes go vet, on the code and the tests
	@hack/tools.sh golangci-lint
	golangci-lint run $(PKGS)

fuzz: ## Run each fuzzer for FUZZTIME (10s)
	@set -e; dirs=$$(go list -f '{{.Dir}}' $(PKGS)); while read -r dir; do \
		for name in $$(grep -hos '^func Fuzz[[:alnum:]_]*' "$$dir"/*_test.go | cut -c6-); do \
			echo "$$name"; go test "$$dir" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) </dev/null; \
		done; \
	done <<<"$$dirs"

-include hack/*.mk
