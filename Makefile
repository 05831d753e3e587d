PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := $(BIN)/uv
RUN := PYTHONPATH=$(CURDIR):$(CURDIR)/tools $(BIN)/python -m

# Tests run in the assembled checkout, under upstream's conftest and settings.
TESTS ?= $(shell find tests -name 'test_*.py' | LC_ALL=C sort)

.PHONY: install demo test lint miniature wheel patches export try-release

install: .venv/.installed
	@$(RUN) vllm_build assemble

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# The checkout holds the compiled kernels, so a deleted one is installed again.
.venv/.installed: pyproject.toml $(wildcard tools/vllm_build/*.py) build/vllm/LICENSE | $(UV)
	$(UV) pip install --python $(BIN)/python --compile-bytecode \
		--reinstall-package vllm --editable . --group dev
	@touch $@

build/vllm/LICENSE:

# Make exports these as they were typed, so a path may hold any character.
demo: install
	@$(RUN) demo $${AUDIO:+--audio "$$AUDIO"} $${MODEL:+--model "$$MODEL"}

test: install
	cd build/vllm && $(RUN) pytest -q -ra --timeout 900 $(TESTS) $(PYTEST_ARGS)

lint: install
	PATH="$(BIN):$$PATH" pre-commit run --all-files --show-diff-on-failure

miniature: install
	$(RUN) demo.training

wheel: | $(UV)
	$(UV) build --python $(BIN)/python --wheel --out-dir dist

patches: .venv/.installed
	$(RUN) vllm_build patches

export: install
	$(RUN) vllm_build export dist/series

try-release: install
	$(RUN) vllm_build try-release $(or $(VERSION),$(error Give VERSION=x.y.z))
