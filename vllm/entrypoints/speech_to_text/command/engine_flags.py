# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""The flags of the command's own engine, which take seconds to import."""

import argparse
from dataclasses import fields

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.utils.argparse_utils import FlexibleArgumentParser

_DEFAULTS = {
    "model": None,
    # Unless it is given, the model and the device decide.
    "enforce_eager": None,
    # The processor's cache would fill with audio that never comes again.
    "mm_processor_cache_gb": 0,
    # With no time to clean up, the engine's end prints warnings about leaks.
    "shutdown_timeout": 10,
    "disable_log_stats": True,
    "use_tqdm_on_load": False,
    # The engine's own log would bury the progress and the summary.
    "log_level": "ERROR",
}


def add_engine_flags(parser: FlexibleArgumentParser) -> FlexibleArgumentParser:
    AsyncEngineArgs.add_cli_args(parser).set_defaults(**_DEFAULTS)
    return parser


def get_engine_flags(args: argparse.Namespace) -> list[str]:
    """The flags that were given and that only an engine of the command's own uses."""
    defaults = vars(add_engine_flags(FlexibleArgumentParser()).parse_args([]))
    names = {field.name for field in fields(AsyncEngineArgs)}
    names -= {"model", "seed", "log_level", "logging_config"}
    return [
        f"--{name.replace('_', '-')}"
        for name in sorted(names & defaults.keys())
        if getattr(args, name) != defaults[name]
    ]
