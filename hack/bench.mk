.PHONY: bench bench-chart

BENCH ?= .

# Each of these times its own rounds, so it runs once.
bench: ## Measure rotorca beside the floor, into dist/bench.txt (BENCH=ColdMints)
	@hack/tools.sh kube-apiserver etcd
	@mkdir -p dist
	set -o pipefail; go test -p 1 -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 60m \
		./test/bench ./test/service ./test/webhook ./mtls | tee dist/bench.txt

bench-chart: ## Draw docs/performance.svg from dist/bench.txt
	go run ./hack/benchchart <dist/bench.txt >dist/performance.svg && mv dist/performance.svg docs/
