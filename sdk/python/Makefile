ROOT := $(abspath ../..)
# The tools are those of .ci/install-python if it has run, and otherwise those on PATH.
BIN := $(if $(wildcard $(ROOT)/.bin/python/bin/python3),$(ROOT)/.bin/python/bin/)
PYTHON ?= $(BIN)python3
# Code from protoc 3.21, which is Debian 12's, loads in every protobuf from 4.21 on. Code from a later one does not.
OLD_PROTOC ?= /usr/bin/protoc
PROTOS := goplugin/v1/handles.proto goplugin/v1/options.proto goplugin/wire/v1/wire.proto
MYPY := $(PYTHON) -m mypy --config-file $(CURDIR)/pyproject.toml --cache-dir $(ROOT)/.bin/mypy-cache
OUT ?= $(ROOT)/dist
VERSION ?= 0.0.0
GENERATED ?= src

.DEFAULT_GOAL := help
.PHONY: help lint format test test-oldest test-wheel generate check-generated wheel

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

lint: ## Run ruff on the repository's Python, and mypy on the package, the examples and the benchmark
	cd $(ROOT) && $(BIN)ruff check --no-cache . && $(BIN)ruff format --no-cache --diff .
	$(MYPY) src/goplugin scripts
	@gen=$$(mktemp -d) && trap 'rm -rf "$$gen"' EXIT && cd $(ROOT) && \
		$(BIN)protoc -I examples/proto/secrets/v1 -I examples/proto -I interop/bench/proto -I proto \
			--python_out="$$gen" --pyi_out="$$gen" \
			--plugin=protoc-gen-goplugin="$$(go tool -n protoc-gen-goplugin)" --goplugin_out="lang=python:$$gen" \
			greet/v1/greet.proto secrets.proto backup/v2/store.proto bench/v1/bench.proto \
			pipeline/v1/pipeline.proto pipeline/v1/record.proto && \
		MYPYPATH="$$gen" $(MYPY) --follow-imports=silent examples/python/*/*.py examples/polyglot/plugins/*/*.py \
			interop/bench/python/*.py

format: ## Format the repository's Python
	cd $(ROOT) && $(BIN)ruff check --no-cache --select I --fix . && $(BIN)ruff format --no-cache .

test: ## Run the unit tests. The behaviour suite, in internal/behaviour, covers the rest
	$(PYTHON) -m pytest -q -p no:cacheprovider

test-oldest: ## Run the behaviour suite and this package's Go tests with Debian's Python and libraries
	cd $(ROOT) && export GOPLUGIN_TEST_PYTHON=/usr/bin/python3 && go test -count=1 ./sdk/python/... && \
		go test -count=1 ./internal/behaviour -run 'TestBehaviour/^python$$'

test-wheel: ## Install the wheel with pip and with uv, from PyPI's newest libraries, and run a plugin on it
	cd $(ROOT) && GOPLUGIN_TEST_PYPI=1 go test -count=1 ./sdk/python/tests -run TestWheel

generate: ## Regenerate the package's messages from proto/
	@$(OLD_PROTOC) --version | grep -q ' 3\.21\.' || { echo "Set OLD_PROTOC to the path of protoc 3.21."; exit 1; }
	$(OLD_PROTOC) -I $(ROOT)/proto --python_out=$(GENERATED) $(PROTOS)
	@# Those calls run only in pure-Python protobuf, which has dropped the method since version 5.
	cd $(GENERATED)/goplugin/v1 && sed '/\.RegisterExtension(/d' options_pb2.py >options.tmp && mv options.tmp options_pb2.py
	$(BIN)protoc -I $(ROOT)/proto --pyi_out=$(GENERATED) $(PROTOS)

check-generated: ## Fail if those messages are stale
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(MAKE) -s generate GENERATED="$$fresh" && \
		for file in $(PROTOS:.proto=_pb2.py) $(PROTOS:.proto=_pb2.pyi); do \
			cmp "src/$$file" "$$fresh/$$file" || { echo "Run make -C sdk/python generate."; exit 1; }; \
		done

wheel: ## Build goplugin-VERSION-py3-none-any.whl in OUT, with no network and no change to the checkout
	@copy=$$(mktemp -d) && trap 'rm -rf "$$copy"' EXIT && cp -R src README.md $(ROOT)/LICENSE "$$copy" && \
		chmod -R u+w "$$copy" && sed 's/^version = .*/version = "$(VERSION)"/' pyproject.toml >"$$copy/pyproject.toml" && \
		$(PYTHON) -m build --wheel --no-isolation --outdir "$(OUT)" "$$copy"
