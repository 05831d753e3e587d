# Upstream's tools, versions and settings, from .venv and the assembled checkout.
# Run them with `make lint`.
exclude: ^(patches|demo/miniature(-streaming)?|tests/.*/jobs/version_1)/
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: tools/in-checkout ruff check --config 'src=[".", "../..", "../../tools"]' --
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: tools/in-checkout ruff format --diff --
        language: system
        types: [python]
        require_serial: true
      - id: typos
        name: typos
        entry: typos --config build/vllm/pyproject.toml
        language: system
        types: [text]
      - id: mypy
        name: mypy
        entry: tools/in-checkout mypy --disallow-untyped-defs --explicit-package-bases --
        language: system
        types: [python]
        exclude: ^tests/
        require_serial: true
      - id: spdx-header
        name: SPDX headers
        entry: python build/vllm/tools/pre_commit/check_spdx_header.py
        language: system
        types: [python]
      - id: forbidden-strings
        name: forbidden imports and calls
        entry: tools/in-checkout python tools/pre_commit/check_forbidden_strings.py --
        language: system
        types: [python]
        require_serial: true
      - id: docstring-style
        name: docstring style
        entry: tools/in-checkout python tools/pre_commit/check_docstring_style.py --
        language: system
        types: [python]
        require_serial: true
      - id: test-tethering
        name: exported tests run in upstream's CI
        entry: tools/in-checkout python tools/pre_commit/check_test_tethering.py --
        language: system
        files: ^tests/.*test_[^/]*\.py$
        exclude: ^tests/(demo|contribution|speech)/
        require_serial: true
      - id: patches
        name: lines that patches add (ruff, typos, mypy)
        entry: env PYTHONPATH=tools python -m vllm_build lint-patches ruff-check ruff-format typos mypy
        language: system
        always_run: true
        pass_filenames: false
