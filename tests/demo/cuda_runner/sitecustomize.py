# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""With this folder on `PYTHONPATH`, a CPU server takes the path of a GPU's.

It uses CUDA's model runner with async scheduling. Triton's interpreter runs the
kernels, and only attention is still the CPU's.
"""

import os
from importlib import import_module

os.environ |= {"TRITON_INTERPRET": "1", "TORCHDYNAMO_DISABLE": "1"}

backends = import_module("triton.backends").backends
InterpretedFunction = import_module("triton.runtime.interpreter").InterpretedFunction

# A CPU build uses Triton only if it finds a CPU back end as it is imported.
backends["cpu"] = backends["nvidia"]
import vllm.triton_utils  # noqa: E402, F401

del backends["cpu"]

from vllm.platforms.cpu import CpuPlatform  # noqa: E402
from vllm.v1.core.sched.async_scheduler import AsyncScheduler  # noqa: E402

update_config = CpuPlatform.check_and_update_config
run_kernel = InterpretedFunction.run
make_scheduler = AsyncScheduler.__init__
variants = set()


def keep_async_scheduling(config):
    update_config(config)
    config.scheduler_config.async_scheduling = True
    config.kernel_config.enable_jit_warmup = True


def log_scheduler(scheduler, *args, **kwargs):
    print("Async scheduling is on", flush=True)
    make_scheduler(scheduler, *args, **kwargs)


def log_new_variants(kernel, *args, **kwargs):
    """A GPU compiles a kernel for each choice of types and constants."""
    types = [getattr(arg, "dtype", None) for arg in args]
    constants = {name: value for name, value in kwargs.items() if name.isupper()}
    if (variant := f"{kernel.fn.__name__} {types} {constants}") not in variants:
        variants.add(variant)
        print("A GPU would compile", variant, flush=True)
    return run_kernel(kernel, *args, **kwargs)


CpuPlatform.check_and_update_config = staticmethod(keep_async_scheduling)
AsyncScheduler.__init__ = log_scheduler
InterpretedFunction.run = log_new_variants
