PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
UV := $(BIN)/uv
RUN := PYTHONPATH=$(CURDIR):$(CURDIR)/tools $(BIN)/python -m
INSTALL := $(UV) pip install --python $(BIN)/python --compile-bytecode

# Files that are named run whole. Otherwise `make test` leaves the slow tests out.
QUICK := $(if $(TESTS),,-m 'not slow_test')
TESTS ?= $(shell find tests -name 'test_*.py' | LC_ALL=C sort)
# Tests run in the assembled checkout, under upstream's conftest and settings.
# They start many processes, and each would compile what has no bytecode.
PYTEST = cd build/vllm && OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
	VLLM_NO_USAGE_STATS=1 $(RUN) pytest -q -ra --timeout 900 -p pytest_suite \
	-n 2 --dist loadgroup --no-loadscope-reorder $(TESTS)

.PHONY: install demo demo-live demo-web test test-all lint miniature miniature-streaming
.PHONY: benchmarks check-model wheel sdist patches export try-release

install: .venv/.installed
	@$(RUN) vllm_build refresh

# Where the user has uv, its index settings may be the only ones that work.
$(UV):
	$(PYTHON) -m venv .venv
	$(if $(shell command -v uv),uv pip install --python $(BIN)/python,$(BIN)/pip install) --quiet uv

# The checkout holds the compiled kernels, so a deleted one is installed again.
.venv/.installed: pyproject.toml $(wildcard tools/vllm_build/*.py) build/vllm/LICENSE | $(UV)
	$(INSTALL) --group build
	$(RUN) vllm_build prepare
	$(INSTALL) --reinstall-package vllm --editable . --group dev
	@touch $@

build/vllm/LICENSE:

# Make exports these as they were typed, so a path may hold any character.
DEMO_FLAGS = $${AUDIO:+--audio "$$AUDIO"} $${MODEL:+--model "$$MODEL"}

demo: install
	@$(RUN) demo $(DEMO_FLAGS)

demo-live: install
	@$(RUN) demo.live $(DEMO_FLAGS)

# The page works on FOLDER. With URL, it uses that server, whose key is in OPENAI_API_KEY.
PAGE_FOLDER = "$${FOLDER:-transcripts}"
PAGE := examples.speech_to_text.vibevoice_asr.web --url "$$URL" $${MODEL:+--model "$$MODEL"}

demo-web: install
	@$(RUN) $(if $(value URL),$(PAGE),demo.web $(DEMO_FLAGS) --folder) $(PAGE_FOLDER)

# AUDIO may also be a folder, and ARGS holds further flags.
check-model: install
	@$(RUN) benchmarks.vibevoice_asr.check_model $(DEMO_FLAGS) $${URL:+--url "$$URL"} $(ARGS)

# ONLY names some of them.
benchmarks: install
	@$(RUN) benchmarks.vibevoice_asr.run_all $(if $(ONLY),--only $(ONLY)) $(ARGS)

test: install
	$(PYTEST) $(QUICK) $(PYTEST_ARGS)

test-all: install
	$(PYTEST) $(PYTEST_ARGS)

lint: install
	PATH="$(BIN):$$PATH" pre-commit run --all-files --show-diff-on-failure

miniature: install
	$(RUN) demo.training

miniature-streaming: install
	$(RUN) demo.training.streaming

wheel: | $(UV)
	$(UV) build --python $(BIN)/python --wheel --out-dir dist

sdist: | $(UV)
	$(UV) build --python $(BIN)/python --sdist --out-dir dist

patches: .venv/.installed
	$(RUN) vllm_build patches

export: install
	$(RUN) vllm_build export dist/series

try-release: install
	$(RUN) vllm_build try-release $(or $(VERSION),$(error Give VERSION=x.y.z))
