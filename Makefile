PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
BUILD := PYTHONPATH=tools $(BIN)/python -m vllm_build
UV := $(BIN)/uv

.PHONY: install wheel patches export

install: .venv/.installed
	@$(BUILD) assemble

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# The checkout holds the compiled kernels, so a deleted one is installed again.
.venv/.installed: pyproject.toml $(wildcard tools/vllm_build/*.py) build/vllm/LICENSE | $(UV)
	$(UV) pip install --python $(BIN)/python --compile-bytecode \
		--reinstall-package vllm --editable . --group dev
	@touch $@

build/vllm/LICENSE:

wheel: | $(UV)
	$(UV) build --python $(BIN)/python --wheel --out-dir dist

patches: .venv/.installed
	$(BUILD) patches

export: install
	$(BUILD) export dist/series
