.DEFAULT_GOAL := help
.PHONY: help build demo lab-up lab-down test contract lint generate golden image dist last-release e2e e2e-arm64 e2e-cluster platforms conformance optimised bench soak fuzz install install-gateway-crds deploy undeploy uninstall

export PATH := $(CURDIR)/target/tools/bin:$(PATH)
CARGO_TARGET_DIR ?= target
EDGEPOD := $(CARGO_TARGET_DIR)/debug/edgepod
LAB := $(CARGO_TARGET_DIR)/debug/examples/lab
FAST_LAB := tests/lab/unprivileged $(CARGO_TARGET_DIR)/fast/examples/lab
FETCH := tests/lab/fetch-tools
PYTHON_TOOLS := target/tools/python/bin
SCRIPTS := .ci/run deploy/generate deploy/install-gateway-crds image/build image/rootfs release/dist release/publish release/sbom tests/conformance/run tests/e2e/run $(wildcard tests/e2e/*.sh) tests/e2e-arm64/run tests/fuzz/instrument tests/fuzz/run tests/e2e-cluster/run $(wildcard tests/e2e-cluster/*.sh) tests/lab/fetch-tools tests/lab/kubeadm-cluster tests/lab/last-release tests/lab/machine.sh tests/lab/node tests/lab/unprivileged tests/platforms/fetch-tools tests/platforms/run $(wildcard tests/platforms/*.sh)
PYTHON := image/oci.py tests/lab/sdk/check.py
PAGE := src/cli/dashboard/page
IMAGE_BUILD ?= release
OWN_ARCH := $(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
# Only the command line sets this, since many shells export an ARCH of their own.
ARCH := $(OWN_ARCH)
ARCHES ?= amd64 arm64
MINUTES ?= 10
SEED ?= 1
NAMESPACE ?= edgepod-system
export IMAGE_BUILD

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 22

build: ## Build edgepod and the lab
	cargo build --locked --workspace --bins --examples

demo: build ## Publish a sample app in the lab; ONCE=1 exits after one request
	@$(FETCH) lab
	@$(LAB) demo $(EDGEPOD) $(if $(ONCE),--once)

lab-up: build ## Start the lab in the background, and write target/lab/env
	@$(FETCH) lab
	@$(LAB) up $(EDGEPOD)

lab-down: ## Stop it
	@[ ! -x $(LAB) ] || $(LAB) down

# The tests mostly wait, so more run at once than a small machine has cores.
test: build ## Unit, golden and integration tests; ARGS are passed to cargo test
	@$(FETCH) lab sdk peers login
	cargo test --locked --workspace --no-run
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} tests/lab/unprivileged cargo test --locked --offline --workspace --no-fail-fast $(ARGS)

# Only the command line sets ZONE, since with one the suite calls Cloudflare itself.
contract: build ## What we assume of Cloudflare, against the stand-in; with ZONE and CONTRACT_API_TOKEN, against Cloudflare
	@$(LAB) contract $(if $(filter command line,$(origin ZONE)),'$(ZONE)')

lint: build ## Formatters, linters, and whether generated files are up to date
	@$(FETCH) lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	shellcheck --external-sources $(SCRIPTS)
	$(PYTHON_TOOLS)/ruff format --no-cache --check $(PYTHON)
	$(PYTHON_TOOLS)/ruff check --no-cache $(PYTHON)
	$(PYTHON_TOOLS)/mypy --strict --cache-dir target/mypy image/oci.py
	test -z "$$(gofmt -l tests/conformance)"
	GOTOOLCHAIN=go1.27.3 go -C tests/conformance vet .
	biome ci --indent-style=space tests/lab/provider/serve.mjs $(PAGE)
	tsc --noEmit --allowJs --checkJs --strict --target es2022 --module es2022 $(PAGE)/app.js
	actionlint .github/workflows/*.yaml
	helm lint --strict --quiet charts/edgepod
	deploy/generate $(EDGEPOD) --check

generate: build ## Write the CRDs and deploy/
	@$(FETCH) lint
	deploy/generate $(EDGEPOD)

golden: ## Rewrite the expected output in tests/golden, and docs/reference.md
	UPDATE_GOLDEN=1 cargo test --locked --workspace --test golden

image: ## Build target/edgepod-image.tar, with no container engine; ARCH=arm64 cross-builds, IMAGE_BUILD=debug skips optimising
ifeq ($(ARCH),$(OWN_ARCH))
	@$(FETCH) image
	image/build $(ARCH) target/tools/bin target/rootfs target/edgepod-image.tar $(IMAGE)
else
	@image/build --check $(ARCH)
	@$(FETCH) image-$(ARCH)
	image/build $(ARCH) target/tools/$(ARCH) target/rootfs-$(ARCH) target/edgepod-image-$(ARCH).tar $(IMAGE)
endif

dist: ## Write a release's files to target/dist; IMAGE=registry/name is the image that they name, ARCHES narrows it
	release/dist '$(or $(IMAGE),localhost/edgepod)' $(ARCHES)

e2e: build image ## As root: the image and the chart on a real kubelet; UPLINK_CUTS lists their seconds
	@$(FETCH) lab node
	tests/e2e/run $(LAB)

e2e-arm64: build ## The arm64 image's programs serve a request under qemu
	$(MAKE) image ARCH=arm64
	@$(FETCH) lab qemu
	tests/e2e-arm64/run $(LAB) target/edgepod-image$(if $(filter arm64,$(OWN_ARCH)),,-arm64).tar

last-release:
	tests/lab/last-release

# The last release is built first, since it leaves its own program where `image` puts today's.
e2e-cluster: build last-release image ## As root: several nodes made by kubeadm, with power cuts; PARTS narrows it
	@$(FETCH) lab node cluster
	tests/e2e-cluster/run $(LAB) $(PARTS)

platforms: build ## Helm 3 and 4, k3s's commands, Flux, Argo CD and the oldest Kubernetes
	@$(FETCH) lab
	tests/platforms/run $(LAB) $(EDGEPOD)

conformance: build image ## As root: the Gateway API's own suite; RUN=proxies, tunnel or warp, and ARGS for the suite, narrow it
	@$(FETCH) lab node conformance
	tests/conformance/run $(LAB) '$(RUN)' $(ARGS)

optimised:
	cargo build --locked --release
	cargo build --locked --profile fast --package edgepod-lab --example lab

bench: optimised ## edgepod against its peers; fails on a miss. ROWS narrows it
	@$(FETCH) lab peers load
	ulimit -n $$(ulimit -H -n) && $(FAST_LAB) bench $(CARGO_TARGET_DIR)/release/edgepod $(ROWS)

soak: optimised ## As root: bad backends and clients, then random faults for MINUTES; SEED repeats a run
	@$(FETCH) lab
	ulimit -n $$(ulimit -H -n) && $(FAST_LAB) strain $(CARGO_TARGET_DIR)/release/edgepod
	$(FAST_LAB) soak $(CARGO_TARGET_DIR)/release/edgepod $(MINUTES) $(SEED)

fuzz: ## Fuzz each of our parsers for SECONDS; needs a C++ compiler
	tests/fuzz/run $(or $(SECONDS),60)

install: ## Apply edgepod's CRDs to the current cluster
	kubectl apply --server-side -f charts/edgepod/files/crds.yaml

install-gateway-crds: ## Apply the pinned Gateway API CRDs to the current cluster
	@$(FETCH) gateway-crds
	deploy/install-gateway-crds target/tools/gateway-crds

deploy: install ## Install the chart in the current cluster; IMG=repository:tag and HELM_ARGS adjust it
	helm upgrade --install edgepod charts/edgepod --namespace $(NAMESPACE) --create-namespace --set crds.enabled=false \
		$(if $(IMG),--set-string image.repository=$(shell echo '$(IMG)' | sed 's/:[^:/]*$$//') --set-string image.tag=$(shell echo '$(IMG)' | sed -n 's/.*:\([^:/]*\)$$/\1/p')) $(HELM_ARGS)

undeploy: ## Uninstall the chart. Nothing is deleted at Cloudflare
	helm uninstall edgepod --namespace $(NAMESPACE) --ignore-not-found --wait

# Their objects have finalizers, so the CRDs would hang, or else their tunnels and records would be left at Cloudflare.
uninstall: ## Delete edgepod's CRDs, after `edgepod uninstall` has released their objects
	@! kubectl get cloudflaretunnels,cloudflareds,dnsrecords,cloudflareloadbalancers,cloudflareaccesspolicies -A -o jsonpath='{..finalizers}' 2>/dev/null | grep -q unmango || \
		{ echo 'Some objects still stand for things at Cloudflare. Run `edgepod uninstall` first.' >&2; exit 1; }
	kubectl delete --ignore-not-found -f charts/edgepod/files/crds.yaml
