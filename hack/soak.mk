SOAK_TIME ?= 20m
# Empty means a new seed, which the run prints.
SEED ?=

.PHONY: soak
soak: ## Inject random faults for SOAK_TIME (20m), chosen by SEED
	@hack/tools.sh kube-apiserver etcd
	SOAK_TIME='$(SOAK_TIME)' SEED='$(SEED)' go test -race -tags soak -count=1 -parallel=2 -timeout=0 -v -run '^Test(Soak|Directory)' ./test/faults
