# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Runs Triton kernels, or compiles them, where there is no GPU.

`TRITON_INTERPRET` must be set before Triton is imported, and then holds for the
whole process. These context managers leave other tests' kernels as they were.
"""

import subprocess
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import regex as re
import torch

triton = pytest.importorskip("triton")
interpreter = pytest.importorskip("triton.runtime.interpreter")
tl, jit = triton.language, pytest.importorskip("triton.runtime.jit")


class Builder(interpreter.InterpreterBuilder):
    """The interpreter, with a GPU's BF16 and a record of the memory that it touches.

    The stock one truncates to BF16, and multiplies its bits as integers.
    """

    def __init__(self):
        super().__init__()
        self.loads, self.stores = [], []

    def cast_impl(self, source, dtype):
        if (source.dtype.scalar, dtype.scalar) == (tl.float32, tl.bfloat16):
            bits = torch.tensor(source.data).bfloat16().view(torch.uint16)
            return interpreter.TensorHandle(bits.numpy(), tl.bfloat16)
        if (source.dtype.scalar, dtype.scalar) == (tl.bfloat16, tl.float32):
            values = (source.data.astype(np.uint32) << 16).view(np.float32)
            return interpreter.TensorHandle(values, tl.float32)
        return super().cast_impl(source, dtype)

    def create_dot(self, a, b, *args):
        a, b = self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32)
        return super().create_dot(a, b, *args)

    def create_erf(self, x):
        # The stock one calls Python for each element.
        return interpreter.TensorHandle(torch.tensor(x.data).erf().numpy(), tl.float32)

    def create_masked_load(self, pointers, mask, *args):
        self.loads.append(pointers.data[mask.data])
        return super().create_masked_load(pointers, mask, *args)

    def create_masked_store(self, pointers, value, mask, *args):
        self.stores.append(pointers.data[mask.data])
        return super().create_masked_store(pointers, value, mask, *args)

    def check_memory(self, arguments):
        """Fail on what a GPU would punish, and one program at a time would hide."""
        tensors = [a for a in arguments if isinstance(a, torch.Tensor)]
        loads, stores = np.concatenate(self.loads), np.concatenate(self.stores)
        self.loads, self.stores = [], []

        def inside(addresses, tensor):
            start = tensor.data_ptr()
            return (start <= addresses) & (addresses < start + tensor.nbytes)

        written = [tensor for tensor in tensors if inside(stores, tensor).any()]
        assert not any(inside(loads, t).any() for t in written), "An output is read"
        assert np.diff(np.sort(stores)).all(), "An element is written twice"
        for addresses in (loads, stores):
            known = np.logical_or.reduce([inside(addresses, t) for t in tensors])
            assert known.all(), "An address is outside the arguments"


@contextmanager
def interpreted():
    """Kernels run on the CPU, and fail if their programs could race on a GPU."""
    builder = Builder()

    def run(kernel, *args, **kwargs):
        # Triton's own functions, such as `tl.sum`, see the language by another name.
        language = interpreter._patch_lang(tl.sum.fn)
        try:
            interpreter.InterpretedFunction(kernel.fn).run(*args, **kwargs)
        finally:
            language.restore()
        builder.check_memory([*args, *kwargs.values()])

    with (
        patch.object(interpreter, "interpreter_builder", builder),
        patch.object(interpreter.interpreter_semantic, "builder", builder),
        patch.object(jit.JITFunction, "run", run),
        patch.object(jit.JITFunction, "__call__", lambda f, *a, **k: f.fn(*a, **k)),
    ):
        yield builder


@contextmanager
def compiled_for(capability, build=True):
    """Kernels do not run. Yields what Triton compiles for such a GPU, by its own key.

    Without `build`, only the keys are found, which is quick.
    """
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    device, kernels, launch = object(), {}, jit.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: device,
        get_current_stream=lambda device: None,
        get_current_target=lambda: target,
    )

    def compile_once(kernel, key, *args, compile=jit.JITFunction._do_compile):
        kernels[kernel.__name__, key] = compile(kernel, key, *args) if build else None

    def run(kernel, *args, warmup, **kwargs):
        launch(kernel, *args, warmup=True, **kwargs)

    with (
        patch.object(jit, "driver", SimpleNamespace(active=driver)),
        patch.object(jit.JITFunction, "_do_compile", compile_once),
        patch.object(jit.JITFunction, "run", run),
    ):
        yield kernels


def resources(kernel):
    """A compiled kernel's `REG` registers, and the `STACK` bytes that it spills to."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.check_output(command, text=True)
    return {name: int(value) for name, value in re.findall(r"([A-Z]+):(\d+)", usage)}
