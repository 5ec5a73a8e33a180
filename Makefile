# buf and golangci-lint are pinned in modules of their own, so that users do not inherit their requirements.
BUF := go tool -modfile=$(CURDIR)/tools/buf/go.mod buf
LINT = $(shell go tool -modfile=$(CURDIR)/tools/lint/go.mod -n golangci-lint)
GENERATED := '*.pb.go' ':!testdata' ':!interop' ':!examples/wrap' ':!internal/wrap' ':!wrap'
MODULE := github.com/goplugin/goplugin
FUZZTIME ?= 20s

.DEFAULT_GOAL := help
.PHONY: help demo demo-backup test test-sdks test-newest test-portable test-386 test-windows test-on-windows compat interop soak fuzz bench generate generate-all check-generated golden lint lint-workflow lint-sdks vet dist clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: generate ## Generate, build and run the greeter, and crash its plugin
	@echo "==> Building the host and the plugin"
	@go build -o bin/greeter-host ./examples/greeter/host
	@go build -o bin/greeter ./examples/greeter/plugin
	@echo "==> Running bin/greeter-host bin/greeter"
	@bin/greeter-host bin/greeter

demo-backup: ## Run the backup example with its old plugin and its new one
	@go build -o bin/backup/ ./examples/backup/...
	@for plugin in oldplugin newplugin; do \
		echo "==> $$plugin"; mkdir -p bin/backup/data && bin/backup/host bin/backup/$$plugin bin/backup/data || exit; \
	done

test: ## Run the tests, with the race detector
	@echo "==> Testing (the first run builds buf, which takes a few minutes)"
	@$(BUF) --version >/dev/null
	go test -race -timeout 30m ./...

# Go tests cover the runtimes' behaviour in make test, if their languages are installed.
test-sdks: ## Run the unit tests of the TypeScript and Python runtimes, and Python's with its oldest and newest libraries
	npm --prefix sdk/typescript test
	$(MAKE) -C sdk/python test test-oldest test-wheel

# These repeat what other tests check, at a size that is too slow to run more than once.
LARGE := TestGibibyteInConstantMemory|TestThousandHandles|TestLaunchAndCloseCycles
LARGE := $(LARGE)|TestFloodsStayWithinTheBudget|TestBudgetIsGivenBack|TestHugeCallHasNoLastingCost

# go.mod has the oldest versions that work, and interop/go.mod has recent ones.
test-newest: ## Test the runtime with the versions of gRPC, protobuf and golang.org/x in interop/go.mod
	cd interop && go test -timeout 30m -skip '^($(LARGE))$$' $(MODULE) $(MODULE)/internal/blackbox $(MODULE)/internal/runtime/... \
		$(MODULE)/hashicorp

# GOFLAGS carries the tag to the plugins that the tests build. The sandbox is Linux's alone.
test-portable: export GOFLAGS := $(shell go env GOFLAGS) -tags=goplugin_portable
test-portable: ## Run the behaviour and fault tests on Linux, over the code that macOS and the BSDs take
	go test -timeout 30m -skip '^($(LARGE))$$|Sandbox' ./internal/blackbox ./pluginset ./hashicorp
	go test -timeout 30m ./internal/behaviour -run '/^go$$' -skip '//^sandbox$$'

test-386: ## Run the runtime's tests as 32-bit programs, on Linux for amd64
	GOARCH=386 go test -timeout 30m -skip '^($(LARGE))$$' . ./internal/blackbox ./internal/runtime/... ./sandbox ./wrap ./internal/wrap/convert

# One package runs at a time, since plugins take TCP ports in order there, and some tests need a port to stay closed.
WINDOWS := -p 1 . ./internal/blackbox ./goplugintest ./discovery ./sandbox ./internal/cli/... ./internal/runtime/...
# These need the go command, which Wine's prefix lacks.
WINE_SKIP := Example.*|TestInitRefusals

test-windows: ## Run the tests for Windows under Wine, which .ci/install-wine installs
	bash .ci/test-windows -count=1 -timeout 20m -skip '^($(WINE_SKIP)|$(LARGE))$$' $(WINDOWS) ./sdk/python/tests

test-on-windows: ## Run those tests on Windows itself
	go test -timeout 30m $(WINDOWS)

compat: ## Check the API, hosts, plugins and generated code against the latest release
	go test -count=1 -timeout 30m ./internal/tooling/compat -compat

interop: ## Test against go-plugin, OpenTofu, TFLint, Pulumi, an OCI registry and gpg, and the sandbox under QEMU
	cd interop && go test -race -count=1 -timeout 45m ./...

soak: ## Load plugins through kills, freezes, SIGTERM, reloads and a stalled logger
	go test -race -count=1 -run '^TestSoak' -v ./internal/blackbox ./pluginset -soak

fuzz: ## Fuzz the parsers, the size estimate and shared memory, for FUZZTIME each
	go test -run '^$$' -fuzz '^FuzzMeasure$$' -fuzztime $(FUZZTIME) ./internal/runtime/memory
	go test -run '^$$' -fuzz '^FuzzParse$$' -fuzztime $(FUZZTIME) ./internal/runtime/handshake
	go test -run '^$$' -fuzz '^FuzzParse$$' -fuzztime $(FUZZTIME) ./internal/runtime/logs
	go test -run '^$$' -fuzz '^FuzzObject$$' -fuzztime $(FUZZTIME) ./internal/runtime/logs
	go test -run '^$$' -fuzz '^FuzzLines$$' -fuzztime $(FUZZTIME) ./internal/runtime/logs
	go test -run '^$$' -fuzz '^FuzzFrame$$' -fuzztime $(FUZZTIME) ./internal/runtime/lane
	go test -run '^$$' -fuzz '^FuzzScribbler$$' -fuzztime $(FUZZTIME) ./internal/runtime/shm
	go test -run '^$$' -fuzz '^FuzzArguments$$' -fuzztime $(FUZZTIME) ./internal/sandbox/supervisor
	go test -run '^$$' -fuzz '^FuzzWalk$$' -fuzztime $(FUZZTIME) ./internal/sandbox/supervisor
	go test -run '^$$' -fuzz '^FuzzAnswer$$' -fuzztime $(FUZZTIME) ./internal/sandbox/egress

bench: ## Measure the runtimes beside go-plugin, Wasm and plain gRPC, and the generator beside protoc-gen-go-grpc
	cd interop && go run ./bench
	go test -run '^$$' -bench Generator -benchtime 5x ./internal/gen

generate: ## Regenerate the committed Go code from the .proto files
	@echo "==> Preparing buf (the first run downloads and builds it, which takes a few minutes)"
	@$(BUF) --version >/dev/null
	@echo "==> Generating Go code from the .proto files"
	@$(BUF) generate

generate-all: generate ## The same, and that of wrapped interfaces, the other runtimes and the interop module
	go generate ./examples/wrap/...
	npm --prefix sdk/typescript run generate
	$(MAKE) -C sdk/python generate
	cd interop && $(BUF) generate
	cd interop/bench && $(BUF) generate

check-generated: ## Fail if the committed generated code is stale
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && mkdir "$$fresh/want" "$$fresh/have" && \
		$(BUF) generate --output "$$fresh/want" && \
		git ls-files --cached --others --exclude-standard -- $(GENERATED) | tar -cf - -T - | tar -xf - -C "$$fresh/have" && \
		diff -r "$$fresh/have" "$$fresh/want" && \
		(cd interop/bench && $(BUF) generate --output "$$fresh/bench" && diff -r gen "$$fresh/bench/gen") || \
		{ echo "The generated code is stale: run make generate-all."; exit 1; }
	npm --prefix sdk/typescript run check-generated
	$(MAKE) -C sdk/python check-generated

golden: ## Rewrite the generator's golden files
	go test ./cmd/protoc-gen-goplugin ./internal/wrap/generate -run TestGolden -update

lint: ## Run golangci-lint on both modules, and buf's linter
	$(LINT) run
	cd interop && $(LINT) run
	$(BUF) lint

lint-workflow: ## Check the workflow for GitHub with actionlint, which .ci/install-actionlint installs
	.bin/actionlint .github/workflows/*.yml

lint-sdks: ## Run ESLint and ruff on the TypeScript and Python, and tsc and mypy on their source
	npm --prefix sdk/typescript run lint
	npm --prefix sdk/typescript run check
	$(MAKE) -C sdk/python lint

PORTS := solaris/amd64 illumos/amd64 freebsd/amd64 netbsd/amd64 openbsd/amd64 linux/386 linux/arm linux/s390x

vet: ## Build and vet for Linux, macOS and Windows, and type-check for the other systems
	@for os in linux darwin windows; do \
		echo "==> $$os"; GOOS=$$os go build ./... && GOOS=$$os go vet ./... || exit; \
	done
	go run ./internal/tooling/ports -targets '$(PORTS)' ./...
	cd interop && go build ./... && go vet ./...

dist: ## Build the release archives, the npm tarball, the wheel, the module's zip and a module proxy in dist/
	go run ./internal/tooling/dist -out dist

clean: ## Remove what the other targets have built
	rm -rf bin dist
